"""A user's own folders of images and masks."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from semseg_jax.console import warn
from semseg_jax.data import files
from semseg_jax.data.examples import FileExample, Source
from semseg_jax.data.pairing import Pairs, match, pair
from semseg_jax.data.settings import DataSettings
from semseg_jax.errors import require, some


def open_source(settings: DataSettings) -> Source:
    """With no masks at all, the folder can still be a target."""
    require(settings.images, "Say where your images are: --config.data.images=FOLDER")
    require(
        bool(settings.val_images) == bool(settings.val_masks),
        "Give both data.val_images and data.val_masks, or neither.",
    )
    others = _folders(settings)
    if settings.masks:
        train, faults = match(Path(settings.images), Path(settings.masks), ("data.images", "data.masks"), others)
    else:
        train, faults = Pairs(unlabeled(Path(settings.images), "data.images", others), [])
    train = with_instances(train, settings.instances, "data.instances")
    if not settings.val_images:
        return Source(train, faults=faults)
    keys = "data.val_images", "data.val_masks"
    val, more = match(Path(settings.val_images), Path(settings.val_masks), keys, others)
    if settings.val_images != settings.images:
        more += [f"{e.image_path} has no mask in data.val_masks. Add one, or remove it." for e in val if not e.has_mask]
    val = with_instances(val, settings.val_instances, "data.val_instances")
    return Source(train, [example for example in val if example.has_mask], faults=faults + more)


def unlabeled(folder: Path, key: str, outside: Sequence[Path]) -> list[FileExample]:
    return [
        FileExample(name, path) for path, name in files.names(files.find_images(folder, key, outside), folder).items()
    ]


def extra_images(settings: DataSettings, source: Source) -> list[FileExample]:
    """`data.unlabeled`, which any data set may have. The data set's own masks may lie within it."""
    if not settings.unlabeled:
        return []
    examples = source.keyed("train", "val", "test").values()
    masks = {e.mask_path for e in examples if isinstance(e, FileExample) and e.mask_path}
    folders = {path.parent for path in masks if path.suffix.lower() != ".json"}
    found = unlabeled(Path(settings.unlabeled), "data.unlabeled", [*_folders(settings), *folders])
    return [example for example in found if example.image_path not in masks]


def synthetic_pairs(settings: DataSettings) -> list[FileExample]:
    """`data.synthetic`, which any data set may have."""
    root, key = Path(settings.synthetic), "data.synthetic"
    return [e for e in pair(root / "images", root / "masks", (key, key)) if e.has_mask] if settings.synthetic else []


def with_instances(examples: list[FileExample], folder: Path | str | None, key: str) -> list[FileExample]:
    """Gives each example that has a mask the instance map of its name in `folder`."""
    if not folder:
        return examples
    found = {name: path for name, (_, path) in files.by_name(Path(folder), key, ()).items()}
    bare = [example.name for example in examples if example.has_mask and files.folded(example.name) not in found]
    require(not bare, f"{key}: {folder} has no instance map for {some(bare, 3)}. Each mask needs one, of its name.")
    return [dataclasses.replace(example, instances_path=found.get(files.folded(example.name))) for example in examples]


def pair_complete_ones(images: Path, masks: Path, kind: type[FileExample]) -> list[FileExample]:
    """For a data set whose copies often lack a few files."""
    found_images, found_masks = files.by_name(images, "data.root", ()), files.by_name(masks, "data.root", ())
    pairs = [kind(*found_images[key], found_masks[key][1]) for key in found_images if key in found_masks]
    require(pairs, f"data.root: no image in {images} has a mask in {masks}. Unpack both archives of each part.")
    lone = sorted(found_images.keys() ^ found_masks.keys())
    if lone:
        warn(f"{len(lone)} files under {images.parent} have no partner, and are left out: {some(lone, 3)}.")
    return pairs


def _folders(settings: DataSettings) -> list[Path]:
    """One of these may lie inside another, and is then no part of it."""
    folders = (settings.images, settings.masks, settings.val_images, settings.val_masks, settings.unlabeled)
    return [
        Path(folder) for folder in (*folders, settings.instances, settings.val_instances, settings.synthetic) if folder
    ]
