"""The measurements as Markdown."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from experiments.benchmarks.worker import WARM_UP_STEPS, Result


class Section(NamedTuple):
    """One row's results by name. A worker that failed has None."""

    title: str
    ours: dict[str, Result | None]
    peers: dict[str, Result | None]

    @property
    def results(self) -> list[Result | None]:
        return [*self.ours.values(), *self.peers.values()]


def markdown(sections: Sequence[Section], device: str, steps: int) -> str:
    results = [result for section in sections for result in section.results if result]
    hardware = _distinct([*(result.hardware for result in results), _processor()])
    memory = "what the framework's allocator had in use on the GPU" if device == "gpu" else "the process's resident set"
    notes = [
        f"- Hardware: {hardware}.",
        f"- Versions: {_distinct(result.versions for result in results)}.",
        f"- Seconds per step: the median of {steps}, after {WARM_UP_STEPS} warm-up steps, with random weights.",
        "- The first step includes compilation, with no cache.",
        f"- Peak memory: {memory}, in GB of 10^9 bytes.",
        "- Ours and PyTorch's bfloat16 forms run with huge pages; its published form runs as it comes.",
        "- A speed-up is PyTorch's seconds per step divided by ours.",
    ]
    return "\n\n".join([*map(_table, sections), "\n".join(notes)]) + "\n"


def _table(section: Section) -> str:
    header = ["Implementation", "Seconds per step", "Seconds to first step", "Peak GB"]
    header += [f"Speed-up over {name}" for name in section.peers]
    lines = [header, ["---", *["---:"] * (len(header) - 1)]]
    for name, result in section.ours.items():
        cells = _cells(f"semseg-jax ({result.form if result else name})", result)
        lines.append(cells + [_speed_up(result, peer) for peer in section.peers.values()])
    for name, result in section.peers.items():
        cells = _cells(f"PyTorch, {name}" + (f" ({result.form})" if result else ""), result)
        lines.append(cells + [""] * len(section.peers))
    return "\n".join([f"### {section.title}", "", *(f"| {' | '.join(line)} |" for line in lines)])


def _cells(label: str, result: Result | None) -> list[str]:
    if result is None:
        return [label, "failed", "", ""]
    return [label, f"{result.step_seconds:.3f}", f"{result.first_seconds:.1f}", f"{result.peak_bytes / 1e9:.1f}"]


def _speed_up(ours: Result | None, peer: Result | None) -> str:
    return f"{peer.step_seconds / ours.step_seconds:.2f}x" if ours and peer else ""


def _distinct(texts: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, texts)))


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{cores} cores of {named[1] if named else platform.machine()}"
