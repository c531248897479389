"""One pass over the files before training, which finds what would go wrong later."""

import dataclasses
import zlib
from collections.abc import Sequence

import numpy as np

from semseg_jax.console import track
from semseg_jax.data.classes import Classes, Color
from semseg_jax.data.examples import Example, read_ahead
from semseg_jax.data.images import Size
from semseg_jax.errors import require


@dataclasses.dataclass(frozen=True)
class MaskSummary:
    origin: str
    values: np.ndarray  # the distinct values
    pixels: np.ndarray  # of each
    colors: dict[int, Color]  # of each, if the file has a palette
    size: Size


def summarize(example: Example) -> MaskSummary:
    (mask, palette), size = example.mask(), example.size()
    require(
        mask.shape == size,
        f"{example.describe_mask()} is {mask.shape[1]}x{mask.shape[0]}, but its image is {size[1]}x{size[0]} "
        "(after any EXIF rotation). Save the mask at the image's size.",
    )
    counts = np.bincount(mask.ravel())
    values = np.flatnonzero(counts)
    colors = {int(value): tuple(palette[3 * value : 3 * value + 3]) for value in values if 3 * value < len(palette)}
    return MaskSummary(example.describe_mask(), values, counts[values], colors, size)


def summarize_all(examples: Sequence[Example]) -> list[MaskSummary]:
    return list(track(read_ahead(summarize, examples), "Checking masks", len(examples)))


def check_images(examples: Sequence[Example]) -> None:
    list(track(read_ahead(lambda example: example.size(), examples), "Checking images", len(examples)))


def class_pixels(summaries: Sequence[MaskSummary], classes: Classes) -> tuple[int, ...]:
    """How many pixels each class has. A value outside the classes is an error."""
    totals = np.zeros(256, np.int64)
    for summary in summaries:
        np.add.at(totals, classes.encode(summary.values, summary.origin), summary.pixels)
    return tuple(totals[: len(classes)].tolist())


def check_instances(examples: Sequence[Example]) -> list[int | None]:
    """A checksum of each one's instance map, where it has one."""

    def checksum(example: Example) -> int | None:
        if (instances := example.instances()) is None:
            return None
        height, width = example.mask()[0].shape
        require(
            instances.shape == (height, width),
            f"{example.describe_mask()} is {width}x{height}, but its instance map is "
            f"{instances.shape[1]}x{instances.shape[0]}. Save both at one size.",
        )
        return zlib.crc32(instances.tobytes())

    return list(track(read_ahead(checksum, examples), "Checking instance maps", len(examples)))
