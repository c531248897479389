"""A stage's records: metrics.jsonl, TensorBoard events, pictures and the lines on the screen, from one process."""

import datetime
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from tensorboardX import SummaryWriter

from semseg_jax import hosts
from semseg_jax.console import say
from semseg_jax.evaluation import pictures
from semseg_jax.storage import atomic


class Log:
    def __init__(self, workdir: Path, stage: str, start: int, steps: int) -> None:
        """Drops what an earlier process logged after step `start`: those steps are about to be taken again."""
        self._workdir, self._stage, self._steps = workdir, stage, steps
        self._path, self._events = workdir / "metrics.jsonl", None
        if not hosts.is_first():
            return
        lines = self._path.read_text().splitlines(keepends=True) if self._path.exists() else []
        records = [(line, json.loads(line)) for line in lines if line.endswith("}\n")]
        with atomic(self._path) as partial:
            partial.write_text("".join(line for line, r in records if r["stage"] != stage or r["step"] <= start))
        self._events = SummaryWriter(str(workdir / "tensorboard" / stage), purge_step=start + 1)

    def write(self, step: int, step_seconds: float, metrics: Mapping[str, float]) -> None:
        if not self._events:
            return
        values = {"step_seconds": step_seconds, **metrics}
        with self._path.open("a") as file:
            file.write(json.dumps({"stage": self._stage, "step": step, **values}) + "\n")
        for name, value in values.items():
            self._events.add_scalar(name, value, step)
        left = datetime.timedelta(seconds=round(step_seconds * (self._steps - step)))
        shown = "  ".join(f"{name.removeprefix('loss_')} {value:.3f}" for name, value in metrics.items())
        say(f"{self._stage} {step}/{self._steps}  {shown}  ({step_seconds:.2f} s a step, {left} left)")

    def picture(self, step: int, ending: str, picture: np.ndarray) -> None:
        if not self._events:
            return
        pictures.save(picture, self._workdir / "pictures" / f"{self._stage}_{step:06d}{ending}.png")
        self._events.add_image(f"validation{ending}", picture, step, dataformats="HWC")

    def close(self) -> None:
        if self._events:
            self._events.close()
