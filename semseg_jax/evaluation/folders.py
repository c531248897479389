"""Predicting a folder of images into masks and overlays."""

import collections
import contextlib
import zlib
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from semseg_jax.console import track, warn
from semseg_jax.data.examples import read_ahead
from semseg_jax.data.images import PREDICTION_RECORD, find_images, read_image
from semseg_jax.errors import UserError, require
from semseg_jax.evaluation.model import Model
from semseg_jax.evaluation.pictures import overlay
from semseg_jax.storage import atomic, read_json, write_json

CHECKSUM = "semseg-jax checksum"  # a text chunk in each predicted mask


def predict_folder(model: Model, images: Path, output: Path) -> tuple[int, int]:
    """Returns how many images were predicted, and how many were skipped."""
    folders = [output / "masks", output / "overlays"]
    require(images.exists(), f"--images: there is no file or folder {images}. Check the path.")
    require(
        not any(images.resolve().is_relative_to(folder.resolve()) for folder in folders),
        f"--images={images} lies where the results would be written. Choose another --output.",
    )
    paths = [images] if images.is_file() else find_images(images, "--images", outside=folders)
    names = _output_names(paths, images.parent if images.is_file() else images)
    claim(output / PREDICTION_RECORD, {"model": model.digest()}, folders)

    def read(path: Path) -> tuple[Path, np.ndarray | None]:
        try:
            return path, read_image(path)
        except UserError as error:
            warn(f"skipped: {error}")
            return path, None

    def write(result: tuple[Path, np.ndarray, np.ndarray]) -> bool:
        path, image, labels = result
        mask_path, mask, notes = folders[0] / f"{names[path]}.png", model.classes.to_image(labels), PngInfo()
        if mask_path.exists() and not _is_untouched(mask_path, image):
            warn(f"skipped: {mask_path} was edited, or belongs to another image than {path}. Remove it to replace it.")
            return False
        notes.add_text(CHECKSUM, _checksum(mask, image))
        with atomic(mask_path) as partial:
            mask.save(partial, compress_level=3, pnginfo=notes)
        with atomic(folders[1] / f"{names[path]}.jpg") as partial:
            Image.fromarray(overlay(image, labels, model.classes)).save(partial, quality=90)
        return True

    decoded = track(read_ahead(read, paths), "Predicting", len(paths))
    results = ((path, image, model.predict(image)) for path, image in decoded if image is not None)
    written = sum(read_ahead(write, results))
    return written, len(paths) - written


def _checksum(mask: Image.Image, image: np.ndarray) -> str:
    return str(zlib.crc32(mask.tobytes(), zlib.crc32(image.data)))


def _is_untouched(path: Path, image: np.ndarray) -> bool:
    """People correct predicted masks to use them as labels. That work must survive another `predict`."""
    with contextlib.suppress(OSError), Image.open(path) as mask:
        return mask.info.get(CHECKSUM) == _checksum(mask, image)
    return False


def _output_names(paths: list[Path], root: Path) -> dict[Path, str]:
    """Relative paths without their endings, except where a.jpg and a.png would then share a name."""
    stems = {path: path.relative_to(root).with_suffix("").as_posix() for path in paths}
    uses = collections.Counter(stem.casefold() for stem in stems.values())
    return {path: stem + path.suffix * (uses[stem.casefold()] > 1) for path, stem in stems.items()}


def claim(record: Path, mark: object, folders: list[Path]) -> None:
    """Only this model's own results are ever overwritten: OUTPUT/masks might hold the user's labels."""
    for folder in folders:
        require(
            not (folder.exists() and any(folder.iterdir())) or (record.exists() and read_json(record) == mark),
            f"{folder} holds files that this model, with these settings, did not write. Choose another --output.",
        )
    write_json(record, mark)
