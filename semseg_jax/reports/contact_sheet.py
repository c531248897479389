"""One picture of labelled images under their masks, as they were read. A wrong pairing or rotation shows at once."""

import importlib.resources
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from semseg_jax.data.classes import Classes
from semseg_jax.data.dataset import Dataset
from semseg_jax.data.examples import Example, read_ahead
from semseg_jax.data.images import resize_image, resize_labels, working_size
from semseg_jax.data.streams import labeled_fields
from semseg_jax.evaluation import pictures

COLUMNS, ROWS = 6, 4
SIDE, LINE, GAP = 256, 20, 8  # in pixels: of a tile, of a line of text, and between tiles


def write(dataset: Dataset, long_side: int, path: Path) -> None:
    """Its images come from all along the labelled ones."""
    labeled, classes = dataset["labeled"], dataset.classes
    shown = [labeled[i] for i in np.unique(np.linspace(0, len(labeled) - 1, COLUMNS * ROWS).round().astype(int))]

    def tile(example: Example) -> np.ndarray:
        fields = labeled_fields(example, long_side, classes)
        size = working_size(fields["label"].shape, SIDE)
        return pictures.overlay(resize_image(fields["image"], size), resize_labels(fields["label"], size), classes)

    pictures.save(_laid_out(list(read_ahead(tile, shown)), [e.name for e in shown], classes), path, compress_level=1)


def _laid_out(tiles: Sequence[np.ndarray], names: Sequence[str], classes: Classes) -> np.ndarray:
    pitch, legend = max(map(len, tiles)) + LINE + GAP, -(-len(classes) // COLUMNS) * LINE + 2 * GAP
    sheet = Image.new("RGB", (GAP + COLUMNS * (SIDE + GAP), legend + -(-len(tiles) // COLUMNS) * pitch), "white")
    pen = ImageDraw.Draw(sheet)
    # Pillow's own font has only Latin letters.
    font = ImageFont.truetype(str(importlib.resources.files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"), 13)

    def place(index: int, top: int, height: int) -> tuple[int, int]:
        return GAP + index % COLUMNS * (SIDE + GAP), top + index // COLUMNS * height

    def caption(x: int, y: int, text: str) -> None:
        text = " ".join(text.encode(errors="replace").decode().split())
        pen.text((x, y), text if len(text) <= 30 else f"…{text[-29:]}", "black", font)

    for index, (name, color) in enumerate(zip(classes.names, classes.colors, strict=True)):
        x, y = place(index, GAP, LINE)
        pen.rectangle((x, y, x + 14, y + 14), color, "grey")
        caption(x + LINE, y, name)
    for index, (tile, name) in enumerate(zip(tiles, names, strict=True)):
        x, y = place(index, legend, pitch)
        caption(x, y, name)
        sheet.paste(Image.fromarray(tile), (x, y + LINE))
    return np.asarray(sheet)
