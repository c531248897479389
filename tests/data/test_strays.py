"""Stray values never become classes, and a rare class is never dropped."""

import cv2
import numpy as np
import pytest
from PIL import Image

from semseg_jax.data import scenes
from semseg_jax.errors import UserError
from tests.data.encoded import COLORS, labelling, load, photos, read
from tests.fixtures import save

GREYS = np.uint8([0, 128, 255])
SOFTENINGS = {
    "halved": lambda mask: cv2.resize(mask, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA),
    "lanczos": lambda mask: np.asarray(Image.fromarray(mask).resize((150, 100), Image.Resampling.LANCZOS)),
    "blurred": lambda mask: cv2.GaussianBlur(mask, (0, 0), 1.2),
}


def street(seed):
    """Other, sky and road, with thin poles across the sky."""
    label = scenes.draw(seed, "day").label
    return (label == 0) + 2 * (label == 3)


def folder(root, masks, ending="png", **options):
    for seed, mask in enumerate(masks):
        save(root / f"images/{seed}.png", cv2.resize(scenes.draw(seed, "day").image, mask.shape[1::-1]))
        save(root / f"masks/{seed}.{ending}", mask, **options)


def first_keys(dataset):
    return [keys[0] for keys in dataset.classes.keys]


@pytest.mark.parametrize("soften", SOFTENINGS)
@pytest.mark.parametrize("shades", [GREYS, GREYS[[0, 2, 0]], COLORS], ids=["levels", "binary", "colors"])
def test_soft_edges_are_ignored_and_reported(tmp_path, soften, shades):
    masks = [SOFTENINGS[soften](shades[street(seed)]) for seed in range(6)]
    folder(tmp_path, masks)
    dataset = load(tmp_path)
    assert first_keys(dataset) == (sorted(set(shades)) if shades.ndim == 1 else ["#000000", "#ff0000", "#1ec85a"])
    exact = (masks[1].reshape(*masks[1].shape[:2], 1, -1) == shades.reshape(3, -1)).all(-1).any(-1)
    np.testing.assert_array_equal(read(dataset)["1"] != 255, exact)
    assert "stray values" in dataset.findings.notes[0]


def test_jpeg_masks_are_read_if_they_are_grey_levels(tmp_path):
    truths = [street(seed) == 2 for seed in range(6)]
    folder(tmp_path, [255 * truth.astype(np.uint8) for truth in truths], "jpg", quality=85)
    labels = read(load(tmp_path))["1"]
    assert (labels == truths[1]).mean() > 0.9
    assert (labels == truths[1])[labels != 255].all()
    folder(tmp_path, [street(seed).astype(np.uint8) for seed in range(6)], "jpg")
    with pytest.raises(UserError, match="JPEG"):
        load(tmp_path)


def with_patch(root, shades, value, patch, soften=lambda mask: mask):
    photos(root)
    for seed in range(6):
        mask = soften(shades[labelling(seed)])
        if seed == 3:
            mask[patch] = value
        save(root / f"masks/{seed}.png", mask)
    return load(root)


@pytest.mark.parametrize(
    ("shades", "value", "patch"),
    [
        (GREYS, 1, np.s_[0, 0]),
        (GREYS, 77, np.s_[40:42, 0:2]),
        (GREYS, 254, np.s_[36:42, 0:6]),
        (GREYS, 130, np.s_[40, 0:30]),
        (COLORS, (0, 0, 255), np.s_[0, 0:3]),
        (COLORS, (250, 2, 0), np.s_[36:42, 0:6]),
    ],
)
def test_a_slip_of_the_brush_is_ignored_and_reported(tmp_path, shades, value, patch):
    dataset = with_patch(tmp_path, shades, value, patch)
    expected = labelling(3)
    expected[patch] = 255
    np.testing.assert_array_equal(read(dataset)["3"], expected)
    assert "3.png" in dataset.findings.notes[0]


@pytest.mark.parametrize("soften", [lambda mask: mask, lambda mask: cv2.blur(mask, (3, 3))], ids=["crisp", "soft"])
@pytest.mark.parametrize("patch", [np.s_[38:41, 2:5], np.s_[41, 2:22]], ids=["dot", "line"])
@pytest.mark.parametrize(("shades", "value"), [(GREYS, 200), (COLORS, (0, 0, 255))])
def test_a_rare_class_is_kept(tmp_path, shades, value, patch, soften):
    dataset = with_patch(tmp_path, shades, value, patch, soften)
    assert len(dataset.classes) == 4
    assert (read(dataset)["3"][patch] < 4).all()


def test_one_pixel_of_an_index_is_a_class(tmp_path):
    assert with_patch(tmp_path, np.uint8([0, 1, 2]), 3, np.s_[0, 0]).classes.values == (0, 1, 2, 3)


@pytest.mark.parametrize("shades", [GREYS[[0, 2]], COLORS[:2]], ids=["grey", "colors"])
def test_an_antialiased_crack_is_a_class_though_it_is_nowhere_solid(tmp_path, shades):
    def crack(seed):
        large = cv2.line(np.zeros((400, 400), np.uint8), (0, 10 * seed), (399, 170), 1, 7)
        return cv2.resize(shades[large], (100, 100), interpolation=cv2.INTER_AREA)

    folder(tmp_path, list(map(crack, range(6))))
    assert first_keys(load(tmp_path)) == ([0, 255] if shades.ndim == 1 else ["#000000", "#ff0000"])


def test_a_line_of_one_value_between_two_classes_is_ambiguous(tmp_path):
    def outlined(seed):
        inside = labelling(seed, 2)
        return GREYS[inside + cv2.dilate(inside, np.ones((3, 3)))]

    folder(tmp_path, list(map(outlined, range(6))))
    with pytest.raises(UserError, match=r"128 occurs only as a thin line.*data\.ignore.*data\.classes"):
        load(tmp_path)
    assert load(tmp_path, classes="out,edge,in").classes.values == (0, 128, 255)
    assert load(tmp_path, classes="out,in").classes.values == load(tmp_path, ignore=(128,)).classes.values == (0, 255)


def test_a_whole_object_in_a_near_shade_never_turns_white_into_ignored_pixels(tmp_path):
    folder(tmp_path, [labelling(seed, 2) * np.uint8(255 - (seed == 3)) for seed in range(6)])
    with pytest.raises(UserError, match=r"255 looks like a class"):
        load(tmp_path)
    np.testing.assert_array_equal(read(load(tmp_path, classes="a=0,b=255|254"))["3"], labelling(3, 2))


def test_an_antialiased_drawing_that_was_reduced_to_a_palette(tmp_path):
    mask = SOFTENINGS["halved"](COLORS[:2][cv2.circle(np.zeros((86, 128), np.uint8), (60, 40), 30, 1, -1)])
    folder(tmp_path, [mask] * 3, "gif")
    assert first_keys(load(tmp_path)) == ["#000000", "#ff0000"]


def test_a_crisp_line_that_touches_a_soft_edge_is_a_class(tmp_path):
    mask = SOFTENINGS["halved"](cv2.circle(np.zeros((400, 400), np.uint8), (60, 200), 20, 255, -1))
    mask[100, 40:] = 90
    folder(tmp_path, [mask] * 3)
    assert first_keys(load(tmp_path)) == [0, 90, 255]
