import numpy as np

from semseg_jax.ops.resize import FeatureMap, resize
from tests.ops.comparing import draw


def test_resize_aligns_corners():
    x = np.array([[0.0, 3.0], [6.0, 9.0]], np.float32)[None, :, :, None]
    np.testing.assert_allclose(resize(x, (3, 4))[0, :, :, 0], [[0, 1, 2, 3], [3, 4, 5, 6], [6, 7, 8, 9]], atol=1e-6)


def test_sampling_is_aligned_corners_at_a_multiple_of_the_stride_plus_one():
    x = draw(2, 5, 6, 3)
    np.testing.assert_allclose(FeatureMap(x, 8).sampled((33, 41)), resize(x, (33, 41)), atol=1e-6)


def test_sampling_shifts_nothing_at_other_sizes():
    centres = (1.5 + 4 * np.arange(4, dtype=np.float32)).reshape(1, 1, 4, 1)
    sampled = FeatureMap(centres, 4, (0, 1.5)).sampled((1, 16))
    np.testing.assert_allclose(sampled.ravel(), np.clip(np.arange(16), 1.5, 13.5), atol=1e-6)
