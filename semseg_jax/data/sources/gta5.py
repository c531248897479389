"""GTA5 (Richter et al.), in its official layout. Its palette masks hold Cityscapes' raw ids as their indices."""

import dataclasses

from semseg_jax.data import images
from semseg_jax.data.examples import FileExample, Source
from semseg_jax.data.masks import Mask
from semseg_jax.data.settings import DataSettings
from semseg_jax.data.sources import cityscapes
from semseg_jax.data.sources.folder import pair_complete_ones
from semseg_jax.data.sources.roots import locate

CLASSES = dataclasses.replace(cityscapes.CLASSES, means=cityscapes.ADAPTATION_MEANS)


class GtaExample(FileExample):
    def mask(self) -> Mask:
        """A few differ in size from their image."""
        mask = super().mask()
        return mask._replace(values=images.resize_labels(mask.values, self.size()))


def open_source(settings: DataSettings) -> Source:
    how_to_get = "Unpack the image and label archives of Playing for Data into one folder"
    root = locate(settings, "labels", ("gta5", "GTA5", "gta", "GTAV"), how_to_get)
    return Source(pair_complete_ones(root / "images", root / "labels", GtaExample), classes=CLASSES)
