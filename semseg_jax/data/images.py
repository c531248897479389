"""Reading and resizing images. Every file is turned upright as its own EXIF tag says."""

import contextlib
import functools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from semseg_jax.data.cache import identity
from semseg_jax.errors import UserError, require

Size = tuple[int, int]  # height, width

MAX_PIXELS = 170_000_000  # just under the size at which Pillow refuses a file
FLIPS = {
    2: 1,
    3: -1,
    4: 0,
    6: 1,
    7: -1,
    8: 0,
}  # EXIF's orientations as OpenCV's flips. From 5 on, a transpose goes first.
BANDS = "Save one or three of its bands, as a grey or an RGB image."

# Between Pillow's warning and its refusal lie real photos.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


class Header(NamedTuple):
    size: Size  # upright
    orientation: int


@contextlib.contextmanager
def opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    too_large = f"{path} has more than {MAX_PIXELS // 10**6} megapixels. Shrink it or cut it into parts."
    try:
        with Image.open(path) as image:
            require(image.width * image.height <= MAX_PIXELS, too_large)
            if isinstance(image, TiffImagePlugin.TiffImageFile):
                _check_tiff(image, path)
            yield image
    except Image.DecompressionBombError as error:
        raise UserError(too_large) from error
    except (OSError, SyntaxError, ValueError, EOFError, cv2.error) as error:
        is_tiff = isinstance(error, Image.UnidentifiedImageError) and path.suffix.lower() in (".tif", ".tiff")
        advice = f"Is it multispectral? {BANDS}" if is_tiff else "Replace it with a JPEG or PNG, or remove it."
        raise UserError(f"{path} cannot be read as an image ({error}). {advice}") from error


def _check_tiff(image: TiffImagePlugin.TiffImageFile, path: Path) -> None:
    """Pillow would read the first page of a volume, and the first three bands of many."""
    extra = image.tag_v2.get(TiffImagePlugin.EXTRASAMPLES, ())
    require(len(extra) < 2 and 0 not in extra, f"{path} is multispectral. {BANDS}")
    if image.is_animated:  # Smaller pages are previews.
        size = image.size
        image.seek(1)
        require(image.size < size, f"{path} has several pages, as a volume does. Save each as a file of its own.")
        image.seek(0)


def header_of(image: Image.Image) -> Header:
    # A TIFF is turned by its decoder. PNG's own `getexif` would decode the whole file.
    orientation = 1 if image.format == "TIFF" else Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    orientation = orientation if orientation in range(1, 9) else 1
    return Header((image.width, image.height) if orientation > 4 else (image.height, image.width), orientation)


def read_header(path: Path) -> Header:
    try:
        return _header(path, identity(path))
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror}). Put it back, or remove the link to it.") from error


@functools.lru_cache(1 << 16)
def _header(path: Path, identity: object) -> Header:
    with opened(path) as image:
        return header_of(image)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    pixels = cv2.transpose(pixels) if orientation > 4 else pixels
    return cv2.flip(pixels, FLIPS[orientation]) if orientation in FLIPS else pixels


def read_image(path: Path, long_side: int = 0) -> np.ndarray:
    """RGB uint8 [H, W, 3], upright, and resized to `long_side` unless that is 0."""
    with opened(path) as image:
        require(
            image.mode not in ("F", "I") or image.format == "PPM",
            f"{path} holds 32-bit or signed values. Save it with 8 or 16 bits.",
        )
        orientation, size = header_of(image).orientation, working_size((image.height, image.width), long_side)
        if (deep := sixteen_bits(image, path)) is not None:
            pixels = _eight_bits(deep[..., :3] if deep.ndim == 3 else deep)
            pixels = pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
        else:
            image.draft(None, size[::-1])  # A large JPEG is shrunk as it is decoded.
            image.load()
            image.info.pop("transparency", None)  # Like an alpha channel, it is not read.
            pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
        return upright(resize_image(pixels, size), orientation)


def sixteen_bits(image: ImageFile.ImageFile, path: Path) -> np.ndarray | None:
    """The grey, RGB or RGBA values of a file that has 16 bits. Of colours, Pillow would keep only the upper byte."""
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return np.asarray(image).astype(np.uint16, copy=False)
    if image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[0][3]):
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        if pixels is None:
            raise ValueError("its data is damaged")
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if pixels.shape[-1] == 3 else cv2.COLOR_BGRA2RGBA)
    return None


def _eight_bits(values: np.ndarray) -> np.ndarray:
    """Cameras fill 10 to 16 of the bits and do not say how many, so the brightest value becomes white."""
    upper, lower = (values >> 8).astype(np.uint8), values.astype(np.uint8)
    if not upper.any():
        return lower
    if not lower.any() or np.array_equal(upper, lower):  # These were stretched from 8 bits.
        return upper
    white = min(int(values.max()), max(2 * float(np.percentile(values[::4, ::4], 99.9)), 255))  # Not a hot pixel's.
    return cv2.convertScaleAbs(values, alpha=255 / white)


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
