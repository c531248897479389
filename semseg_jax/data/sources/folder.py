"""A user's own folders of images and masks."""

import dataclasses
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from semseg_jax.console import warn
from semseg_jax.data.examples import FileExample, Source
from semseg_jax.data.images import find_images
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
        train = pair(Path(settings.images), Path(settings.masks), ("data.images", "data.masks"), outside=others)
    else:
        train = [FileExample(*found) for found in by_name(Path(settings.images), "data.images", others).values()]
    train = with_instances(train, settings.instances, "data.instances")
    if not settings.val_images:
        return Source(train)
    keys, shared = ("data.val_images", "data.val_masks"), settings.val_images == settings.images
    val = pair(Path(settings.val_images), Path(settings.val_masks), keys, complete=not shared, outside=others)
    val = with_instances(val, settings.val_instances, "data.val_instances")
    return Source(train, [example for example in val if example.has_mask])


def extra_images(settings: DataSettings, source: Source) -> list[FileExample]:
    """`data.unlabeled`, which any data set may have. The data set's own masks may lie within it."""
    if not settings.unlabeled:
        return []
    examples = source.keyed("train", "val", "test").values()
    masks = {e.mask_path.parent for e in examples if isinstance(e, FileExample) and e.mask_path}
    found = by_name(Path(settings.unlabeled), "data.unlabeled", [*_folders(settings), *masks])
    return [FileExample(name, path) for name, path in found.values()]


def synthetic_pairs(settings: DataSettings) -> list[FileExample]:
    """`data.synthetic`, which any data set may have."""
    root, key = Path(settings.synthetic), "data.synthetic"
    return [e for e in pair(root / "images", root / "masks", (key, key)) if e.has_mask] if settings.synthetic else []


def with_instances(examples: list[FileExample], folder: Path | str | None, key: str) -> list[FileExample]:
    """Gives each example that has a mask the instance map of its name in `folder`."""
    if not folder:
        return examples
    found = {name: path for name, (_, path) in by_name(Path(folder), key, ()).items()}
    bare = [example.name for example in examples if example.has_mask and example.name.casefold() not in found]
    require(not bare, f"{key}: {folder} has no instance map for {some(bare, 3)}. Each mask needs one, of its name.")
    return [dataclasses.replace(example, instances_path=found.get(example.name.casefold())) for example in examples]


def pair(
    images: Path, masks: Path, keys: tuple[str, str], complete: bool = False, outside: Sequence[Path] = ()
) -> list[FileExample]:
    """Matches masks to images by their paths without the ending. With `complete`, every image must have a mask."""
    require(
        images.resolve() != masks.resolve(), f"{keys[0]} and {keys[1]} are both {images}. Give each its own folder."
    )
    outside = [images, masks, *outside]
    found_images, found_masks = by_name(images, keys[0], outside), by_name(masks, keys[1], outside)
    strays = [path for name, (_, path) in found_masks.items() if name not in found_images]
    require(
        not strays,
        f"{keys[1]}: {images} has no image for {some(strays, 3)}. A mask needs the name and subfolder of its image, "
        "with any ending. Rename these masks or remove them.",
    )
    bare = [path for name, (_, path) in found_images.items() if name not in found_masks]
    require(
        not (complete and bare), f"{keys[1]}: {masks} has no mask for {some(bare, 3)}. Add them, or remove the images."
    )
    return [
        FileExample(name, path, found_masks[key][1] if key in found_masks else None)
        for key, (name, path) in found_images.items()
    ]


def pair_complete_ones(images: Path, masks: Path, kind: type[FileExample]) -> list[FileExample]:
    """For a data set whose copies often lack a few files."""
    found_images, found_masks = by_name(images, "data.root", ()), by_name(masks, "data.root", ())
    pairs = [kind(*found_images[key], found_masks[key][1]) for key in found_images if key in found_masks]
    require(pairs, f"data.root: no image in {images} has a mask in {masks}. Unpack both archives of each part.")
    lone = sorted(found_images.keys() ^ found_masks.keys())
    if lone:
        warn(f"{len(lone)} files under {images.parent} have no partner, and are left out: {some(lone, 3)}.")
    return pairs


def by_name(folder: Path, key: str, outside: Sequence[Path]) -> dict[str, tuple[str, Path]]:
    """Each file's name and path, under a key that is the same in any letter case or Unicode form."""
    found: dict[str, tuple[str, Path]] = {}
    for path in find_images(folder, key, outside):
        name = unicodedata.normalize("NFC", path.relative_to(folder).with_suffix("").as_posix())
        _, first = found.setdefault(name.casefold(), (name, path))
        require(first == path, f"{key}: {first} and {path} have the same name. Rename one or remove it.")
    return found


def _folders(settings: DataSettings) -> list[Path]:
    """One of these may lie inside another, and is then no part of it."""
    folders = (settings.images, settings.masks, settings.val_images, settings.val_masks, settings.unlabeled)
    return [
        Path(folder) for folder in (*folders, settings.instances, settings.val_instances, settings.synthetic) if folder
    ]
