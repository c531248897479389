import numpy as np
import pytest

from semseg_jax.ops.fourier import restyle


def pictures(seed, size, low, high):
    return np.random.default_rng(seed).integers(low, high, (2, *size, 3), np.uint8), np.ones((2, *size), bool)


@pytest.mark.parametrize(("size", "band", "reach"), [((40, 61), 0.01, 0), ((40, 61), 0.06, 2), ((101, 128), 0.01, 1)])
def test_against_whole_transforms(size, band, reach):
    (images, valid), (styles, _) = pictures(0, size, 90, 200), pictures(1, size, 0, 120)
    own, other = (np.fft.fft2(x, axes=(1, 2)) for x in (images, styles))
    rows, columns = (np.abs(np.fft.fftfreq(side, 1 / side)).round() <= reach for side in size)
    amplitude = np.where((rows[:, None] & columns)[..., None], np.abs(other), np.abs(own))
    expected = np.fft.ifft2(amplitude * np.exp(1j * np.angle(own)), axes=(1, 2)).real.clip(0, 255)
    np.testing.assert_allclose(restyle(images, valid, styles, valid, band), expected, atol=0.01)


def test_a_style_of_another_size_and_padding():
    (images, valid), (styles, valid_styles) = pictures(0, (32, 48), 100, 200), pictures(1, (20, 30), 60, 61)
    valid[:, 20:], valid_styles[:, :, 10:], styles[:, :, 10:] = False, False, 255
    restyled = np.asarray(restyle(images, valid, styles, valid_styles, 0.01))
    np.testing.assert_allclose(restyled[:, :20].mean((1, 2)), 60, atol=0.01)
    np.testing.assert_array_equal(restyled[:, 20:], images[:, 20:])
