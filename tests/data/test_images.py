import numpy as np
import pytest
from PIL import Image

from semseg_jax.data import images
from semseg_jax.errors import UserError
from tests.fixtures import save, scene

IMAGE, LABEL = scene(0)


@pytest.mark.parametrize("ending", ["png", "tif", "jpg", "webp"])
def test_exif_rotation_is_applied(tmp_path, ending):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = save(tmp_path / f"a.{ending}", np.rot90(IMAGE), exif=exif, quality=100)
    assert images.read_size(path) == (43, 64)
    assert np.abs(images.read_image(path) - IMAGE.astype(int)).mean() < 5
    assert images.read_image(path, long_side=32).shape == (22, 32, 3)


def test_sixteen_bit_images_are_scaled_not_clipped(tmp_path):
    grey = IMAGE[..., 0]
    np.testing.assert_array_equal(images.read_image(save(tmp_path / "a.png", grey * np.uint16(257)))[..., 2], grey)


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "LA"])
def test_masks_keep_their_values(tmp_path, mode):
    Image.fromarray(LABEL).convert(mode).save(tmp_path / "a.png")
    np.testing.assert_array_equal(images.read_mask(tmp_path / "a.png")[0], LABEL)


def test_masks_that_cannot_be_read_rightly_are_refused(tmp_path):
    alpha_only = np.dstack([np.zeros_like(IMAGE), 255 * (LABEL > 0).astype(np.uint8)])
    for path, message in [
        (save(tmp_path / "a.png", IMAGE), "colour mask"),
        (save(tmp_path / "a.jpg", LABEL), "JPEG"),
        (save(tmp_path / "b.png", alpha_only), "transparen"),
        (save(tmp_path / "a.tif", LABEL / np.float32(4)), "whole numbers"),
    ]:
        with pytest.raises(UserError, match=message):
            images.read_mask(path)


def test_a_truncated_file_is_found_by_the_check(tmp_path):
    path = save(tmp_path / "a.jpg", IMAGE)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(UserError, match=r"a\.jpg cannot be read"):
        images.read_size(path)


def test_images_that_would_be_misread_are_refused(tmp_path):
    stack = save(tmp_path / "a.tif", IMAGE, save_all=True, append_images=[Image.fromarray(IMAGE)])
    for path, message in ((stack, "several pages"), (save(tmp_path / "a.png", IMAGE[..., 0] * np.uint16(16)), "12 of")):
        for read in (images.read_size, images.read_image):
            with pytest.raises(UserError, match=message):
                read(path)


def test_too_many_pixels_are_refused(tmp_path):
    Image.new("1", (15_000, 15_000)).save(tmp_path / "a.png")
    with pytest.raises(UserError, match="more than 170 megapixels"):
        images.read_image(tmp_path / "a.png")


def test_litter_and_link_loops_are_passed_over(tmp_path):
    for name in ("a.PNG", "b/c.jpg", "._a.png", ".thumbs/a.png", "__MACOSX/a.png"):
        save(tmp_path / name, IMAGE, format="PNG")
    (tmp_path / "b/loop").symlink_to(tmp_path)
    assert images.find_images(tmp_path, "key") == [tmp_path / "a.PNG", tmp_path / "b/c.jpg"]


@pytest.mark.full
def test_every_kind_of_png_loads(real_data):
    paths = sorted((real_data / "samples/pngsuite/png").glob("*.png"))
    assert len(paths) == 161
    for path in paths:
        assert images.read_image(path).shape == (*images.read_size(path), 3)
