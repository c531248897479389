"""The worker for PyTorch's side of a row. Its interpreter needs no JAX."""

import math
import sys
from typing import Any

import torch
from torch.utils import flop_counter

from experiments.benchmarks import worker
from experiments.benchmarks.peer_form import Form
from experiments.benchmarks.worker import Job, Result, Step


def flops_of(step: Step) -> int:
    """The counter knows no fused attention on a CPU, and takes a grouped kernel's gradient for a dense one's."""

    def convolution_backward(gradient: torch.Size, x: torch.Size, kernel: torch.Size, *rest: Any, **_: Any) -> int:
        transposed, wanted = rest[4], rest[7]
        return sum(wanted[:2]) * flop_counter.conv_flop_count(x, kernel, gradient, transposed)

    def attention(queries: torch.Size, *_: Any, **__: Any) -> int:
        return 4 * math.prod(queries) * queries[-2]

    aten = torch.ops.aten
    formulas = {
        aten.convolution_backward: convolution_backward,
        aten._scaled_dot_product_flash_attention_for_cpu: attention,
        aten._scaled_dot_product_flash_attention_for_cpu_backward: lambda *args, **_: 2 * attention(*args),
    }
    counter = flop_counter.FlopCounterMode(display=False, custom_mapping=formulas)
    with torch.compiler.set_stance("force_eager"), counter:
        step()
    return counter.get_total_flops()


def main(job: Job) -> None:
    def product_of(side: int) -> Step:
        torch.set_float32_matmul_precision("high" if on_gpu else "highest")  # TF32, as cuDNN's convolutions and JAX use
        form = Form(job)
        matrix = torch.rand(side, side, dtype=getattr(torch, job.precision), device=form.device)
        return lambda: (matrix @ matrix, form.wait())

    on_gpu = job.device == "gpu"
    if on_gpu and not torch.cuda.is_available():
        sys.exit(f"JAX runs on a GPU, but PyTorch {torch.__version__} sees none. Give another --peer-python.")
    torch.manual_seed(0)
    step = worker.step_of("peer", job)
    figures, flops = worker.measured(step, job, torch.cuda.max_memory_allocated), 0
    if job.counting:
        flops = flops_of(worker.step_of("peer", job._replace(function="predict_folder")) if job.is_command else step)
    form = "channels last, " * job.channels_last + ("torch.compile" if job.compiled else "eager")
    hardware, rate = torch.cuda.get_device_name() if on_gpu else "", worker.product_rate(product_of, job)
    worker.send(Result(job.precision, form, f"PyTorch {torch.__version__}", hardware, *figures, rate, flops))


if __name__ == "__main__":
    main(worker.received_job())
