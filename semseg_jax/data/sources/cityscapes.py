"""Cityscapes (Cordts et al.), in its official layout and raw label ids."""

from pathlib import Path

from semseg_jax.data.classes import Classes
from semseg_jax.data.examples import Example, FileExample, Source
from semseg_jax.data.files import find_images
from semseg_jax.data.settings import DataSettings
from semseg_jax.data.sources.roots import locate
from semseg_jax.errors import require

_NAMES, _VALUES, _COLORS = zip(
    ("road", 7, (128, 64, 128)),
    ("sidewalk", 8, (244, 35, 232)),
    ("building", 11, (70, 70, 70)),
    ("wall", 12, (102, 102, 156)),
    ("fence", 13, (190, 153, 153)),
    ("pole", 17, (153, 153, 153)),
    ("traffic light", 19, (250, 170, 30)),
    ("traffic sign", 20, (220, 220, 0)),
    ("vegetation", 21, (107, 142, 35)),
    ("terrain", 22, (152, 251, 152)),
    ("sky", 23, (70, 130, 180)),
    ("person", 24, (220, 20, 60)),
    ("rider", 25, (255, 0, 0)),
    ("car", 26, (0, 0, 142)),
    ("truck", 27, (0, 0, 70)),
    ("bus", 28, (0, 60, 100)),
    ("train", 31, (0, 80, 100)),
    ("motorcycle", 32, (0, 0, 230)),
    ("bicycle", 33, (119, 11, 32)),
    strict=True,
)
CLASSES = Classes(_NAMES, _COLORS, _VALUES, ignore=tuple(value for value in [*range(35), 255] if value not in _VALUES))

# Work on domain adaptation also averages over the classes that SYNTHIA shows, and over those that it shows well.
_NAMES_16 = tuple(name for name in _NAMES if name not in ("terrain", "truck", "train"))
ADAPTATION_MEANS = (_NAMES, _NAMES_16, tuple(name for name in _NAMES_16 if name not in ("wall", "fence", "pole")))


def open_source(settings: DataSettings) -> Source:
    how_to_get = "Unpack leftImg8bit_trainvaltest.zip and gtFine_trainvaltest.zip from www.cityscapes-dataset.com"
    root = locate(settings, "leftImg8bit", ("cityscapes", "Cityscapes"), how_to_get)
    return Source(_examples(root, "train"), _examples(root, "val"), classes=CLASSES)


def _examples(root: Path, split: str) -> list[Example]:
    examples: list[Example] = []
    for image in find_images(root / "leftImg8bit" / split, "data.root"):
        name = image.stem.removesuffix("_leftImg8bit")
        mask = root / "gtFine" / split / image.parent.name / f"{name}_gtFine_labelIds.png"
        require(mask.exists(), f"{image} has no mask {mask}. Unpack gtFine_trainvaltest.zip into {root}.")
        instances = mask.with_name(f"{name}_gtFine_instanceIds.png")
        examples.append(FileExample(name, image, mask, instances if instances.exists() else None))
    return examples
