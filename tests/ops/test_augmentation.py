import colorsys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage

from semseg_jax.ops import colors, mixing

KEY = jax.random.key(0)
IMAGES = np.random.default_rng(0).integers(0, 256, (2, 9, 15, 3)).astype(np.float32)


@pytest.mark.parametrize("turn", [0.0, 0.2, -0.25])
def test_hue_turns_as_in_hsv(turn):
    def turned(pixel):
        hue, saturation, value = colorsys.rgb_to_hsv(*pixel)
        return colorsys.hsv_to_rgb((hue + turn) % 1, saturation, value)

    images = np.concatenate([IMAGES, IMAGES[..., :1].repeat(3, -1)])
    np.testing.assert_allclose(
        colors.jittered(images, 1, 1, 1, turn), np.apply_along_axis(turned, -1, images), atol=1e-2
    )


def test_brightness_contrast_and_saturation():
    grey = (IMAGES @ [0.299, 0.587, 0.114])[..., None]
    expected = [(1.5 * IMAGES).clip(0, 255), (IMAGES + grey.mean((1, 2), keepdims=True)) / 2, (IMAGES + grey) / 2]
    for factors, wanted in zip([(1.5, 1, 1), (1, 0.5, 1), (1, 1, 0.5)], expected, strict=True):
        np.testing.assert_allclose(colors.jittered(IMAGES, *factors, 0), wanted, atol=1e-2)


def test_blur_against_scipy():
    found = colors.blurred(IMAGES, jnp.array([0.01, 1.7]).reshape(2, 1, 1, 1))
    np.testing.assert_allclose(found[0], IMAGES[0], atol=1e-4)
    np.testing.assert_allclose(
        found[1], scipy.ndimage.gaussian_filter(IMAGES[1], 1.7, mode="nearest", radius=6, axes=(0, 1)), atol=1e-3
    )


@pytest.mark.parametrize("probabilities", [(0.8, 0, 0), (0, 0.2, 0), (0, 0, 0.5)])
def test_each_change_has_its_probability(probabilities):
    changed = (
        np.abs(colors.strong_colors(KEY, IMAGES[:1].repeat(400, 0), *probabilities) - IMAGES[0]).max((1, 2, 3)) > 0.1
    )
    assert changed.mean() == pytest.approx(sum(probabilities), abs=0.08)


def numbered(batch, height, width):
    """Every field of image i holds i."""
    index = np.arange(batch)[:, None, None] + np.zeros((height, width), np.uint8)
    return {"image": np.stack([index] * 3, -1), "label": index, "confidence": index / 1, "valid": index % 2 == 1}


@pytest.mark.parametrize("cell", [None, 14])
def test_cutmix_moves_all_fields_together(cell):
    fields = numbered(200, 84, 112)
    if cell:
        fields["features"] = fields["image"][:, ::cell, ::cell]
    mixed = jax.device_get(mixing.cutmix(KEY, fields, 0.5))
    source = mixed["label"]
    assert (mixed["image"] == source[..., None]).all()
    assert (mixed["confidence"] == source).all()
    assert (mixed["valid"] == source % 2).all()
    if cell:
        assert (mixed["features"].repeat(cell, 1).repeat(cell, 2) == mixed["image"]).all()
    boxes = source != fields["label"]
    areas = boxes.mean((1, 2))[boxes.any((1, 2))]
    assert (boxes == (boxes.any(1, keepdims=True) & boxes.any(2, keepdims=True))).all()
    assert (len(areas), areas.mean()) == (pytest.approx(100, abs=20), pytest.approx(0.21, abs=0.03))
    assert 0.015 < areas.min() < areas.max() < 0.55


def test_half_of_the_classes():
    labels = np.array([[[0, 0, 2, 5, 255, 7, 7, 9]], [[3, 3, 3, 3, 255, 255, 3, 3]]] * 50, np.uint8)
    masks = np.asarray(mixing.half_of_the_classes(KEY, labels, 10))
    chosen = [frozenset(label[mask].tolist()) for label, mask in zip(labels, masks, strict=True)]
    assert all(
        (np.isin(label, list(own)) == mask).all() for label, own, mask in zip(labels, chosen, masks, strict=True)
    )
    assert ({len(own) for own in chosen[::2]}, set(chosen[1::2])) == ({3}, {frozenset([3])})
    assert frozenset.union(*chosen[::2]) == {0, 2, 5, 7, 9}


def test_hidden_blocks():
    mask = np.asarray(mixing.random_blocks(KEY, (50, 40, 70), 16, 0.7))
    assert mask.mean() == pytest.approx(0.7, abs=0.05)
    assert (mask == mask[:, ::16, ::16].repeat(16, 1).repeat(16, 2)[:, :40, :70]).all()
