"""Finding, reading and resizing image and mask files."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from semseg_jax.errors import UserError, require

Size = tuple[int, int]  # height, width

# Pillow cannot read HEIC. It is listed so that such photos are reported, not passed over in silence.
SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".avif",
    ".ppm",
    ".pgm",
    ".heic",
)
PREDICTION_RECORD = "prediction.json"
SYNTHESIS_RECORD = "synthesis.json"
# What we wrote, by the file that lies beside it.
OUR_FOLDERS = {
    PREDICTION_RECORD: ("masks", "overlays"),
    SYNTHESIS_RECORD: ("images", "masks"),
    "run.json": ("pictures",),
}
LITTER = ("__MACOSX", "@eaDir")
MAX_PIXELS = 170_000_000  # just under the size at which Pillow refuses a file

# Between Pillow's warning and its refusal lie real photos.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


def find_images(folder: Path, key: str, outside: Sequence[Path] = ()) -> list[Path]:
    """The image files at any depth, sorted, except hidden ones, our own output and the folders `outside`."""
    require(folder.is_dir(), f"{key}: there is no folder {folder}. Check the path.")
    seen = {path.resolve() for path in outside} - {folder.resolve()}
    found = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        ours = [name for record, names in OUR_FOLDERS.items() if record in files for name in names]
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in (*LITTER, *ours))
        found += [Path(parent, name) for name in files if name.lower().endswith(SUFFIXES) and not name.startswith(".")]
    require(found, f"{key}: {folder} holds no images. Give a folder of JPEG, PNG, TIFF, BMP or WebP files.")
    return sorted(found)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = f"{path} has more than {MAX_PIXELS // 10**6} megapixels. Shrink it or cut it into parts."
    try:
        with Image.open(path) as image:
            require(image.width * image.height <= MAX_PIXELS, too_large)
            is_stack = image.format == "TIFF" and getattr(image, "is_animated", False)
            require(not is_stack, f"{path} has several pages. Save each as a file of its own.")
            yield image
    except Image.DecompressionBombError as error:
        raise UserError(too_large) from error
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(
            f"{path} cannot be read as an image ({error}). Replace it with a JPEG or PNG, or remove it."
        ) from error


def _upright_size(image: Image.Image) -> Size:
    # A TIFF reports its upright size by itself.
    turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
    return (image.width, image.height) if turned else (image.height, image.width)


def read_size(path: Path) -> Size:
    """Decodes the file too, as cheaply as its format allows, so that a damaged one is an error."""
    with _opened(path) as image:
        size = _upright_size(image)
        image.draft(None, (1, 1))
        _eight_bits(image, path).load()
        return size


def header_size(path: Path) -> Size:
    """Decodes nothing, so it is for files that no EXIF tag turns."""
    with _opened(path) as image:
        return image.height, image.width


def read_image(path: Path, long_side: int = 0) -> np.ndarray:
    """RGB uint8 [H, W, 3], turned as its EXIF tag says, and resized to `long_side` unless that is 0."""
    with _opened(path) as image:
        size = working_size(_upright_size(image), long_side)
        if long_side:
            image.draft(None, (min(size), min(size)))  # A large JPEG is shrunk as it is decoded.
        ImageOps.exif_transpose(image, in_place=True)
        image = _eight_bits(image, path)
        image.info.pop("transparency", None)  # Like an alpha channel, it is not read.
        return resize_image(np.asarray(image if image.mode == "RGB" else image.convert("RGB")), size)


def _eight_bits(image: Image.Image, path: Path) -> Image.Image:
    require(image.mode not in ("F", "I"), f"{path} holds 32-bit values. Save it with 8 or 16 bits a channel.")
    if not image.mode.startswith("I;16"):
        return image
    values = np.asarray(image)  # Pillow's own conversion would clip them, not scale them.
    require(
        not 0 < values.max() < 4096,
        f"{path} uses at most 12 of its 16 bits, so it would be read as nearly black. "
        "Scale all the images to the full range by one factor, or save them with 8 bits.",
    )
    return Image.fromarray((values >> 8).astype(np.uint8))


def read_mask(path: Path) -> tuple[np.ndarray, list[int]]:
    """The file's own values [H, W], as uint8 or uint16, and its palette if it has one."""
    with _opened(path) as image:
        require(image.format != "JPEG", f"{path} is a JPEG, which alters a mask's values. Export the masks as PNG.")
        ImageOps.exif_transpose(image, in_place=True)
        values, palette = np.asarray(image.convert("L") if image.mode == "1" else image), image.getpalette() or []
    if values.ndim == 3:
        colors = values[..., : 3 if values.shape[-1] > 2 else 1]
        require(
            (colors == colors[..., :1]).all(),
            f"{path} is a colour mask. Save masks with one value per class: as grey or palette PNGs.",
        )
        require(
            values.shape[-1] == 3 or (values[..., -1] == 255).all() or (values[..., -1] == values[..., 0]).all(),
            f"{path} has transparent pixels, whose class is unclear. Save the mask without transparency.",
        )
        values = values[..., 0]
    return as_mask(values, str(path)), palette


def as_mask(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    narrow = values.astype(np.uint16)
    require((narrow == values).all(), f"{name}: a mask's values must be whole numbers from 0 to 65535.")
    return narrow


def working_size(size: Sequence[int], long_side: int) -> Size:
    return scaled_size(size, long_side / max(size) if long_side else 1.0)


def scaled_size(size: Sequence[int], scale: float) -> Size:
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def resize_image(image: np.ndarray, size: Size) -> np.ndarray:
    if image.shape[:2] == size:
        return image
    return cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA if size[0] < len(image) else cv2.INTER_LINEAR)


def resize_labels(labels: np.ndarray, size: Size) -> np.ndarray:
    return labels if labels.shape == size else cv2.resize(labels, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
