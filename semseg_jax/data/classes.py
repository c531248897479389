"""The classes of a data set, and the mapping between its masks' own values and class indices."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from semseg_jax.errors import UserError, require, some
from semseg_jax.state import IGNORE

Color = tuple[int, ...]
MAX_CLASSES = 255


def voc_color(index: int) -> Color:
    """PASCAL VOC's palette, which deals the index's bits out to red, green and blue from the top down."""
    return tuple(sum((index >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(3)) for channel in range(3))


@dataclasses.dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    colors: tuple[Color, ...]
    values: tuple[int, ...]  # each class's value in mask files
    ignore: tuple[int, ...] = (IGNORE,)
    grey: bool = False  # whether masks are written as grey levels, without a palette
    means: tuple[tuple[str, ...], ...] = ()  # sets of names, each of which gets an mIoU of its own

    def __post_init__(self) -> None:
        require(
            2 <= len(self) <= MAX_CLASSES,
            f"Training needs from 2 to {MAX_CLASSES} classes, and the data has {len(self)}: {some(self.names)}. "
            "Check the masks, data.classes and data.ignore.",
        )

    @classmethod
    def indexed(cls, names: Sequence[str], colors: Sequence[Color], ignore: tuple[int, ...] = (IGNORE,)) -> "Classes":
        return cls(tuple(names), tuple(colors), tuple(range(len(names))), ignore)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Classes":
        flat = {key: tuple(content[key]) for key in ("names", "values", "ignore")}
        colors, means = (tuple(map(tuple, content[key])) for key in ("colors", "means"))
        return cls(colors=colors, means=means, grey=content["grey"], **flat)

    def __len__(self) -> int:
        return len(self.names)

    def ignoring(self, values: Sequence[int]) -> "Classes":
        kept = [index for index, value in enumerate(self.values) if value not in values]
        return dataclasses.replace(
            self,
            names=tuple(self.names[index] for index in kept),
            colors=tuple(self.colors[index] for index in kept),
            values=tuple(self.values[index] for index in kept),
            ignore=tuple(sorted({*self.ignore, *values})),
        )

    @functools.cached_property
    def _table(self) -> np.ndarray:
        table = np.full(1 << 16, -1, np.int16)
        table[list(self.ignore)] = IGNORE
        table[list(self.values)] = np.arange(len(self))
        return table

    def encode(self, mask: np.ndarray, origin: str) -> np.ndarray:
        """A mask's own values -> uint8 class indices, with IGNORE where no class counts."""
        labels: np.ndarray = self._table.take(mask)
        if labels.min() < 0:
            raise UserError(
                f"{origin} holds the value {some(np.unique(mask[labels < 0]).tolist())}, which is not among the "
                f"{len(self)} classes (values {some(self.values, 24)}). Correct the mask; or, when training, "
                "name more classes in data.classes or list the value in data.ignore."
            )
        return labels.astype(np.uint8)

    def to_image(self, labels: np.ndarray) -> Image.Image:
        """Class indices -> a mask in the data set's own values."""
        # Ignored pixels get 255 where that is no class, since a folder's masks are read so.
        blank = IGNORE if IGNORE in self.ignore or not self.ignore else self.ignore[0]
        highest = max(*self.values, blank if blank > IGNORE and IGNORE in labels else 0)
        values = np.array([*self.values, blank]).astype(np.min_scalar_type(highest))
        image = Image.fromarray(values.take(labels, mode="clip"))
        if not self.grey and values.dtype == np.uint8:
            palette = np.zeros((256, 3), np.uint8)
            palette[IGNORE] = voc_color(IGNORE)
            palette[list(self.values)] = self.colors
            image.putpalette(palette.tobytes())
        return image

    def colorize(self, labels: np.ndarray) -> np.ndarray:
        """Class indices [H, W] -> RGB [H, W, 3]. Ignored pixels are cream, as in VOC."""
        palette = np.full((256, 3), voc_color(IGNORE), np.uint8)
        palette[: len(self)] = self.colors
        return palette.take(labels, axis=0)


def check_same_names(named: Mapping[str, Sequence[str]], advice: str) -> None:
    """Of two lists of classes, under the words for their owners. Letter case does not count."""
    (first, these), (second, those) = named.items()
    both = "".join(f"  {owner} has {len(names)}: {some(names, 24)}\n" for owner, names in named.items())
    for number, (this, that) in enumerate(itertools.zip_longest(these, those, fillvalue=""), 1):
        require(
            this.casefold() == that.casefold(),
            f"The classes of {first} and {second} disagree: number {number} is {this or 'missing'} in one and "
            f"{that or 'missing'} in the other.\n{both}{advice}",
        )
