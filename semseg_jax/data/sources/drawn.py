"""`scenes`, the embedded data set. Like the drawing itself, its seeds are frozen."""

import dataclasses

import numpy as np

from semseg_jax.data import images, scenes
from semseg_jax.data.classes import Classes
from semseg_jax.data.examples import Example, Source
from semseg_jax.data.masks import Mask
from semseg_jax.data.settings import DataSettings
from semseg_jax.errors import choose

CLASSES = Classes.indexed(scenes.NAMES, scenes.COLORS)
SEEDS = {"train": range(512), "val": range(10_000, 10_064), "test": range(20_000, 20_128)}


@dataclasses.dataclass(frozen=True)
class DrawnExample(Example):
    name: str
    seed: int
    look: str = dataclasses.field(compare=False)  # In another look it has the same labels, so it counts as a copy.

    def image(self, long_side: int = 0) -> np.ndarray:
        return images.resize_image(scenes.draw(self.seed, self.look).image, images.working_size(scenes.SIZE, long_side))

    def mask(self) -> Mask:
        return Mask(scenes.draw(self.seed, self.look).label)

    def instances(self) -> np.ndarray:
        return scenes.draw(self.seed, self.look).instances

    def size(self) -> images.Size:
        return scenes.SIZE


def open_source(settings: DataSettings) -> Source:
    look = settings.look or "day"
    choose("data.look", look, scenes.LOOKS)

    def examples(split: str) -> list[Example]:
        return [DrawnExample(f"scene_{seed:05d}", seed, look) for seed in SEEDS[split]]

    return Source(examples("train"), examples("val"), examples("test"), classes=CLASSES)
