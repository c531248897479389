"""The data sets that `data.name` can name. Each is a function from the data settings to a `Source`."""

import dataclasses
from collections.abc import Callable

from semseg_jax.console import warn
from semseg_jax.data.examples import Source
from semseg_jax.data.settings import DataSettings
from semseg_jax.data.sources import camvid, cityscapes, drawn, folder, tfds, voc
from semseg_jax.data.sources.roots import root_of
from semseg_jax.errors import choose

SOURCES: dict[str, Callable[[DataSettings], Source]] = {
    "voc": voc.open_source,
    "cityscapes": cityscapes.open_source,
    "camvid": camvid.open_source,
    "scenes": drawn.open_source,
    "folder": folder.open_source,
    "tfds:NAME": tfds.open_source,
}


def open_source(settings: DataSettings) -> Source:
    name = "tfds:NAME" if settings.name.startswith("tfds:") else settings.name
    if settings.root and name in ("scenes", "folder"):
        warn(
            f"data.name={name} does not read data.root ({root_of(settings)}). For a data set there, set data.name too."
        )
    source = choose("data.name", name, SOURCES)(settings)
    return dataclasses.replace(source, extra=folder.extra_images(settings, source))
