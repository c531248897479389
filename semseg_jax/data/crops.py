"""The geometric augmentation: one scale, crop and flip, applied to all of an example's per-pixel fields."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from semseg_jax.data.settings import DataSettings
from semseg_jax.state import IGNORE

Fields = dict[str, np.ndarray]

MEAN_COLOR = (124, 116, 104)  # ImageNet's, which normalises to zero
FILL = {"image": MEAN_COLOR, "label": IGNORE}  # what padding holds; 0 in any other field


def random_crop(fields: Mapping[str, np.ndarray], settings: DataSettings, rng: np.random.Generator) -> Fields:
    """Fields [H, W, ...] -> [*crop_size, ...], with one more, `valid`, that is False on padding.

    Only the pixels of the crop are computed, so the cost does not grow with the image or the scale.
    """
    scale, size = rng.uniform(*settings.scale_range), fields["image"].shape[:2]
    scaled = [max(round(side * scale), 1) for side in size]
    kept = [min(side, crop) for side, crop in zip(scaled, settings.crop_size, strict=True)]
    top, left = _corner(fields, scaled, kept, settings.focus, rng)
    step_y, step_x = size[0] / scaled[0], size[1] / scaled[1]
    flip = rng.random() < 0.5 and settings.flip
    first_column = left + (kept[1] - 1 if flip else 0)
    to_source = np.array(
        [
            [-step_x if flip else step_x, 0, (first_column + 0.5) * step_x - 0.5],
            [0, step_y, (top + 0.5) * step_y - 0.5],
        ]
    )

    def crop(name: str, field: np.ndarray) -> np.ndarray:
        flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_LINEAR if name == "image" else cv2.INTER_NEAREST)
        part = cv2.warpAffine(field, to_source, (kept[1], kept[0]), flags=flags, borderMode=cv2.BORDER_REPLICATE)
        return part.reshape(*kept, *field.shape[2:])

    cropped = {name: crop(name, field) for name, field in fields.items()}
    return padded_to(cropped | {"valid": np.ones(kept, bool)}, settings.crop_size)


def crop_on_grid(fields: Mapping[str, np.ndarray], settings: DataSettings, rng: np.random.Generator) -> Fields:
    """A crop of whole cells of the field `features`, with the pixels that they cover. The size is rounded up."""
    grid = fields["features"].shape[:2]
    cell = len(fields["image"]) // grid[0]
    rows, columns = (-(-side // cell) for side in settings.crop_size)
    top, left = _corner(fields, grid, (rows, columns), settings.focus, rng)

    def crop(name: str, field: np.ndarray) -> Fields:
        k = len(field) // grid[0]
        part = np.array(field[k * top :, k * left :][: k * rows, : k * columns])  # A copy lets a mapped file close.
        return padded_to({name: part}, (k * rows, k * columns))

    return {name: crop(name, field)[name] for name, field in fields.items()}


def _corner(
    fields: Mapping[str, np.ndarray], whole: Sequence[int], part: Sequence[int], focus: float, rng: np.random.Generator
) -> list[int]:
    """Where `part` lies in `whole`: anywhere or, with the chance `focus`, over a class drawn for its rarity."""
    room = [max(side - kept, 0) for side, kept in zip(whole, part, strict=True)]
    if focus and "label" in fields and rng.random() < focus:
        step = max(max(fields["label"].shape) // 128, 1)
        labels = fields["label"][rng.integers(step) :: step, rng.integers(step) :: step]
        areas = np.bincount(labels.ravel(), minlength=256)[:IGNORE]
        if areas.any():
            chances = np.where(areas > 0, np.maximum(areas, 16) ** -0.5, 0)
            places = np.argwhere(labels == rng.choice(IGNORE, p=chances / chances.sum()))
            starts = (rng.choice(places) + 0.5) / labels.shape * whole - rng.uniform(0.1, 0.9, 2) * part
            return [int(start) for start in np.clip(starts.round(), 0, room)]
    return [int(rng.integers(most + 1)) for most in room]


def padded_to(fields: Mapping[str, np.ndarray], size: tuple[int, int]) -> Fields:
    """Below and to the right."""

    def pad(name: str, field: np.ndarray) -> np.ndarray:
        padded = np.empty((*size, *field.shape[2:]), field.dtype)
        padded[0] = FILL.get(name, 0)
        padded[1:] = padded[0]  # Row by row is many times quicker than colour by colour.
        padded[: field.shape[0], : field.shape[1]] = field
        return padded

    return {name: field if field.shape[:2] == size else pad(name, field) for name, field in fields.items()}
