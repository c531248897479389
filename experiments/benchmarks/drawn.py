"""Writes what a row reads into its folder: JPEGs and palette PNGs like VOC's, and our model with random weights."""

from pathlib import Path

import cv2
import jax
import numpy as np
from PIL import Image

from experiments.benchmarks import worker
from experiments.benchmarks.architectures import NARROW_PYRAMID, deeplab
from experiments.benchmarks.worker import Job
from semseg_jax.data import scenes
from semseg_jax.data.sources.voc import CLASSES
from semseg_jax.evaluation.model import Model
from semseg_jax.evaluation.predictor import PredictSettings


def write_pairs(folder: Path, count: int, side: int) -> None:
    """At 4:3, with every fourth upright. The grain makes a JPEG of side 500 about as large as VOC's, at 100 kB."""
    for name in ("images", "masks"):
        (folder / name).mkdir()
    for index in range(count):
        scene, size = scenes.draw(index, "day"), (side, 3 * side // 4)[:: -1 if index % 4 == 3 else 1]
        grain = np.random.default_rng(index).integers(0, 32, (*size[::-1], 1), np.uint8).repeat(3, -1)
        photo = cv2.add(cv2.resize(scene.image, size, interpolation=cv2.INTER_CUBIC), grain)
        Image.fromarray(photo).save(folder / f"images/{index:05}.jpg", quality=94)
        mask = Image.fromarray(cv2.resize(scene.label, size, interpolation=cv2.INTER_NEAREST_EXACT))
        mask.putpalette(np.array(CLASSES.colors, np.uint8).tobytes())
        mask.save(folder / f"masks/{index:05}.png")


def write_model(job: Job) -> None:
    """Once for each precision, under its name."""
    architecture = deeplab(job.depth) if job.function == "evaluate" else NARROW_PYRAMID
    variables = architecture.build(len(CLASSES)).initial_variables(jax.random.key(0))
    for precision in ("float32", "bfloat16"):
        Model(architecture, CLASSES, variables, PredictSettings(), 0, precision).saved().write(
            Path(job.folder, precision)
        )


def main(job: Job) -> None:
    write_pairs(Path(job.folder), job.batch, worker.VOC_SIDE if job.function == "inputs" else job.size)
    if job.function != "inputs":
        write_model(job)


if __name__ == "__main__":
    main(worker.received_job())
