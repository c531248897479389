import unicodedata

import numpy as np
import pytest

from semseg_jax.data.pairing import match
from tests.data.encoded import assert_labelling, labelling, load, photos, turned, write
from tests.fixtures import save, scene


def matched(root, images, masks, folders=("images", "masks")):
    for folder, names in zip(folders, (images, masks), strict=True):
        for name in names:
            (root / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (root / folder / name).touch()
    examples, faults = match(root / folders[0], root / folders[1], ("data.images", "data.masks"))
    return {e.name: e.mask_path and e.mask_path.relative_to(root / folders[1]).as_posix() for e in examples}, faults


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("IMG 1.JPG", "img 1.png"),
        ("a.b.jpeg", "a.b_mask.PNG"),
        ("a.jpg", "a - Mask.png"),
        ("a.jpg", "mask_a.png"),
        ("a.jpg", "a.jpg.png"),
        ("a.jpg", "a_segmentation.png"),
        ("7_sat.jpg", "7_mask.png"),
        ("image_7.jpg", "label_7.png"),
        ("Image0.jpg", "Mask0.png"),
        ("img_0_rgb.jpg", "img_0_mask.png"),
        ("other_L.jpg", "other_L_mask.png"),
        ("label_0.jpg", "label_0_mask.png"),
        ("train_images/a.jpg", "train_masks/a.png"),
        ("face_mask.jpg", "face_mask.png"),
        ("Straße/猫.jpg", "STRASSE/猫_L.png"),
        (unicodedata.normalize("NFD", "café.jpg"), "café.png"),
        ("deep/er/a.jpg", "a.png"),
        ("day/images/a.jpg", "day/labels/a.png"),
    ],
)
def test_a_mask_finds_its_image(tmp_path, image, mask):
    found = matched(tmp_path, [image, "other.jpg", "._a.jpg", "Thumbs.db"], [mask, ".DS_Store", "__MACOSX/a.png"])
    assert found == ({unicodedata.normalize("NFC", image.rpartition(".")[0]): mask, "other": None}, [])


def test_one_stem_in_several_folders_and_with_several_endings(tmp_path):
    found = matched(tmp_path, ["x/1.jpg", "y/1.jpg", "1.jpg", "2.jpg", "2.png"], ["y/1_mask.png", "1.png", "2.jpg.png"])
    assert found == ({"1": "1.png", "x/1": None, "y/1": "y/1_mask.png", "2.jpg": "2.jpg.png", "2.png": None}, [])


def test_masks_among_the_images(tmp_path):
    images, masks = ["p/1.tif", "p/2.tif", "q/images/1.jpg", "gas_mask.jpg"], ["p/1_mask.jpg", "q/masks/1.png"]
    found = matched(tmp_path, images, masks, ("all", "all"))
    assert found == ({"p/1": masks[0], "p/2": None, "q/images/1": masks[1], "gas_mask": None}, [])


@pytest.mark.parametrize(
    ("images", "masks", "message"),
    [
        (["x/1.jpg", "y/1.jpg"], ["1.png"], "fits"),
        (["1.jpg", "1.png"], ["1.png"], "fits"),
        (["y/1.jpg", "1.jpg"], ["x/1.png"], "has no image for"),
        (["1.jpg"], ["1.png", "1_mask.png"], "several masks"),
    ],
)
def test_a_mask_is_never_guessed_onto_an_image(tmp_path, images, masks, message):
    assert [message in fault for fault in matched(tmp_path, images, masks)[1]] == [True]


def test_a_mask_is_upright_with_or_without_a_tag_of_its_own(tmp_path):
    write(tmp_path, ["indices"])
    for seed, orientation in enumerate((6, 8, 3, 5)):
        turned(tmp_path / f"images/{seed}.png", scene(seed)[0], orientation)
    turned(tmp_path / "masks/1.png", labelling(1), 8)
    assert_labelling(load(tmp_path))


def test_a_mask_that_was_drawn_on_the_stored_pixels_is_turned_with_its_photo(tmp_path):
    write(tmp_path, ["indices"])
    turned(tmp_path / "images/0.png", scene(0)[0], 6), save(tmp_path / "masks/0.png", np.rot90(labelling(0)))
    assert_labelling(load(tmp_path))
    turned(tmp_path / "images/1.png", scene(1)[0], 3)  # Its size cannot tell which way this one's mask lies.
    assert "1.png may or may not follow" in load(tmp_path).findings.faults[0]
    turned(tmp_path / "images/1.png", scene(1)[0], 6), turned(tmp_path / "masks/1.png", np.rot90(labelling(1), -1), 6)
    assert "1.png is 43x64" in load(tmp_path).findings.faults[0]  # Its pixels are upright, under the photo's tag.
    photos(tmp_path)
    assert "0.png is 43x64" in load(tmp_path).findings.faults[0]
