"""Times our training steps and PyTorch's in turn, each in its own process, on one GPU or else the CPU."""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from experiments.benchmarks.rows import CONVOLUTIONS, PEER_FORMS, ROWS, TIMED_STEPS, Row
from experiments.benchmarks.table import Section, markdown
from experiments.benchmarks.worker import Job, Result
from semseg_jax.cli import HUGE_PAGES

ROOT = Path(__file__).resolve().parents[2]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def interpreter(text: str) -> str:
    path = shutil.which(os.path.expanduser(text))
    if path is None:
        raise argparse.ArgumentTypeError(f"there is no program {text}")
    return os.path.abspath(path)  # Following the link would leave its virtual environment.


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m experiments.benchmarks", description=__doc__)
    add = parser.add_argument
    add("--peer-python", type=interpreter, default=sys.executable, metavar="PATH", help="a Python that has torch")
    add("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    add("--forms", nargs="*", choices=PEER_FORMS, default=list(PEER_FORMS), help="PyTorch's; give none for ours alone")
    add("--precisions", nargs="+", choices=["fastest", "float32", "bfloat16"], default=["fastest"], help="ours")
    add("--convolutions", nargs="+", choices=["plain", "products"], help="ours; both on a GPU, products on a CPU")
    add("--depth", type=int, choices=[50, 101], default=101, help="of the ResNet")
    add("--batch", type=positive, help="images in each stream; by default the row's own for this device")
    add("--size", type=positive, help="the side of the crop; by default the row's own")
    add("--steps", type=positive, help="timed after the warm-up; 3 on a CPU, 10 on a GPU")
    add("--output", type=Path, metavar="FILE.md", help="also write the table here")
    arguments = parser.parse_args()
    if arguments.forms and last_line(arguments.peer_python, "-c", "import torch; print(torch.__version__)") is None:
        parser.error(f"{arguments.peer_python} cannot import torch. Give --peer-python, or --forms with no value.")
    return arguments


def last_line(*command: str, huge_pages: bool = False) -> str | None:
    """What the command printed last, or None if it failed. It gets one GPU at most, and no compiled code."""
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {
            "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0],
            "JAX_ENABLE_COMPILATION_CACHE": "false",
            "TORCHINDUCTOR_CACHE_DIR": empty,
            "GLIBC_TUNABLES": HUGE_PAGES["GLIBC_TUNABLES"] if huge_pages else "",
        }
        done = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)
    return None if done.returncode else done.stdout.strip().rpartition("\n")[2]


def measure(python: str, module: str, name: str, job: Job) -> Result | None:
    """A failure, such as running out of memory, does not cost the other measurements."""
    print(f"{job.function}, {module}, {name}:", end=" ", file=sys.stderr, flush=True)
    line = last_line(
        python, "-m", f"experiments.benchmarks.{module}", json.dumps(job._asdict()), huge_pages=job.huge_pages
    )
    print(line or "failed", file=sys.stderr)
    return Result(**json.loads(line)) if line else None


def measure_row(row: Row, device: str, steps: int, arguments: argparse.Namespace) -> Section:
    batch, size = arguments.batch or row.batch[device], arguments.size or row.size
    job = Job(row.function, device, arguments.depth, row.classes, batch, size, steps)
    section = Section(row.describe(job), {}, {})
    convolutions = arguments.convolutions or CONVOLUTIONS[device]
    for precision, convolution in itertools.product(arguments.precisions, convolutions):
        name, ours = f"{precision}, {convolution}", job._replace(precision=precision, convolution=convolution)
        section.ours[name] = measure(sys.executable, "ours", name, ours)
    for name in arguments.forms:
        section.peers[name] = measure(arguments.peer_python, "peer", name, job._replace(**PEER_FORMS[name]))
    return section


def main() -> int:
    arguments = parse()
    # Asked in another process, because JAX would hold on to most of the GPU's memory in this one.
    device = last_line(sys.executable, "-c", "import jax; print(jax.default_backend())")
    if device not in TIMED_STEPS:
        sys.exit(f"The benchmark needs JAX on a CPU or a GPU, and found {device or 'no working JAX'}.")
    steps = arguments.steps or TIMED_STEPS[device]
    sections = [measure_row(ROWS[name], device, steps, arguments) for name in arguments.rows]
    text = markdown(sections, device, steps)
    print(text, end="")
    if arguments.output:
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
        arguments.output.write_text(text, encoding="utf-8")
    return 0 if all(all(section.results) for section in sections) else 1


if __name__ == "__main__":
    sys.exit(main())
