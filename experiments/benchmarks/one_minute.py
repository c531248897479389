"""Times `camvid_one_minute`'s training beside 300 steps of the same recipe in PyTorch, which encodes every crop anew.

python -m experiments.benchmarks.one_minute --peer-python PYTHON --config.data.root=CamVid [more overrides]

Ours is timed from its first encoded view to its last step, with a warm compilation cache. PyTorch runs in bfloat16 with
channels last, on random weights, and reads no data. Neither side's start-up or scoring counts.
"""

import argparse
import contextlib
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax

from experiments.benchmarks.__main__ import interpreter, measure
from experiments.benchmarks.rows import PEER_FORMS
from experiments.benchmarks.worker import Job
from semseg_jax import cli
from semseg_jax.training import features
from semseg_jax.training.stage import Stage

PEER_STEPS = 300


@contextlib.contextmanager
def timing() -> Iterator[list[float]]:
    """Collects the seconds of encoding and of the loop, from which validation is taken out."""
    seconds: list[float] = []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = jax.block_until_ready(function(*arguments))
            seconds.append(time.perf_counter() - start)
            return result

        return call

    go_on = Stage.go_on
    with (
        mock.patch.object(features, "encoded", timed(features.encoded)),
        mock.patch.object(Stage, "go_on", timed(lambda *arguments: go_on(*arguments[:-1], None))),
    ):
        yield seconds


def train(overrides: list[str]) -> list[float]:
    jax.clear_caches()  # Only what is on disk stays warm.
    with tempfile.TemporaryDirectory() as folder, timing() as seconds:
        config = Path(__file__).parents[2] / "configs/camvid_one_minute.py"
        if cli.main([f"--config={config}", f"--workdir={folder}", *overrides]):
            sys.exit(1)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", type=interpreter, default=sys.executable, help="a Python that has torch")
    arguments, overrides = parser.parse_known_args()
    train(overrides)  # This fills the cache.
    job = Job("frozen", jax.default_backend(), 0, 11, batch=4, size=224, steps=PEER_STEPS, **PEER_FORMS["bfloat16"])
    peer, (encoding, steps) = measure(arguments.peer_python, "peer", "bfloat16", job), train(overrides)
    if peer is None:
        sys.exit("PyTorch's side failed.")
    ours, theirs = encoding + steps, PEER_STEPS * peer.step_seconds
    print(
        f"Ours: {encoding:.1f} s to encode and {steps:.1f} s of steps. PyTorch: {theirs:.1f} s. {theirs / ours:.2f}x."
    )


if __name__ == "__main__":
    main()
