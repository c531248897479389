"""The data sets that `data.name` can name. Each is a function from the data settings to a `Source`."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from semseg_jax.console import warn
from semseg_jax.data import lists
from semseg_jax.data.examples import Example, Source
from semseg_jax.data.settings import DataSettings
from semseg_jax.data.sources import ade20k, camvid, cityscapes, coco_stuff, drawn, folder, gta5, synthia, tfds, voc
from semseg_jax.data.sources.roots import root_of
from semseg_jax.errors import choose

SOURCES: dict[str, Callable[[DataSettings], Source]] = {
    "voc": voc.open_source,
    "cityscapes": cityscapes.open_source,
    "gta5": gta5.open_source,
    "synthia": synthia.open_source,
    "ade20k": ade20k.open_source,
    "coco_stuff": coco_stuff.open_source,
    "camvid": camvid.open_source,
    "scenes": drawn.open_source,
    "folder": folder.open_source,
    "tfds:NAME": tfds.open_source,
}


def open_source(settings: DataSettings) -> Source:
    name = "tfds:NAME" if settings.name.startswith("tfds:") else settings.name
    if settings.root and name in ("scenes", "folder"):
        warn(f"{name} does not read a root ({root_of(settings)}). For a data set there, set its name too.")
    source = choose("data.name", name, SOURCES)(settings)
    extra, synthetic = folder.extra_images(settings, source), folder.synthetic_pairs(settings)
    return _narrowed(dataclasses.replace(source, extra=extra, synthetic=synthetic), settings)


def _narrowed(source: Source, settings: DataSettings) -> Source:
    """A list for `val` or `test` may name any image with a mask, which is then no training image."""

    def listed(split: str, candidates: Sequence[Example], kind: str) -> list[Example]:
        path, named = getattr(settings, f"{split}_list"), {example.name: example for example in candidates}
        if not path:
            return list(getattr(source, split))
        names = lists.select(Path(path), f"data.{split}_list", list(named), kind)
        return [example for name, example in named.items() if name in names]

    masked = [example for example in source.train if example.has_mask]
    val = listed("val", [*masked, *source.test, *source.val], "images with masks")  # Of one name, the split's own wins.
    test = listed("test", [*masked, *source.val, *source.test], "images with masks")
    scored = {id(example) for example in val + test}
    train = [example for example in listed("train", source.train, "training images") if id(example) not in scored]
    return dataclasses.replace(source, train=train, val=val, test=test)
