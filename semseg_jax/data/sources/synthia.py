"""SYNTHIA-RAND-CITYSCAPES (Ros et al.), in its official layout and raw ids, under Cityscapes' class names."""

import dataclasses

import cv2
import numpy as np

from semseg_jax.data.examples import FileExample, Source
from semseg_jax.data.masks import Mask
from semseg_jax.data.settings import DataSettings
from semseg_jax.data.sources import cityscapes
from semseg_jax.data.sources.folder import pair_complete_ones
from semseg_jax.data.sources.roots import locate
from semseg_jax.errors import UserError

CLASSES = dataclasses.replace(
    cityscapes.CLASSES,
    values=(3, 4, 2, 21, 5, 7, 15, 9, 6, 16, 1, 10, 17, 8, 18, 19, 20, 12, 11),
    ignore=(0, 13, 14, 22, 255),
    means=cityscapes.ADAPTATION_MEANS,
)


class SynthiaExample(FileExample):
    def mask(self) -> Mask:
        """The red channel of a 16-bit RGB file. Pillow would keep only its upper byte, which is 0."""
        assert self.mask_path is not None
        content = np.fromfile(self.mask_path, np.uint8)
        blue_green_red = cv2.imdecode(content, cv2.IMREAD_UNCHANGED) if content.size else None
        if blue_green_red is None or blue_green_red.ndim != 3 or blue_green_red.dtype != np.uint16:
            raise UserError(f"{self.mask_path} is not one of SYNTHIA's 16-bit RGB labels. Unpack GT/LABELS again.")
        return Mask(np.ascontiguousarray(blue_green_red[..., 2]))


def open_source(settings: DataSettings) -> Source:
    places = ("synthia", "SYNTHIA", "RAND_CITYSCAPES", "synthia/RAND_CITYSCAPES", "SYNTHIA/RAND_CITYSCAPES")
    root = locate(settings, "RGB", places, "Unpack SYNTHIA-RAND-CITYSCAPES from synthia-dataset.net")
    return Source(pair_complete_ones(root / "RGB", root / "GT/LABELS", SynthiaExample), classes=CLASSES)
