from math import exp

import numpy as np
import pytest

from semseg_jax.data.rare_classes import chances
from semseg_jax.data.settings import DataSettings
from semseg_jax.data.streams import Stream, batches


def test_a_class_is_drawn_and_then_an_image_that_shows_it():
    """Image 2's speck of class 1 does not count, but class 2 is never more than a speck. Class 3 is absent."""
    areas = np.array([[1.0, 0, 0, 0], [0.7, 0.3, 0, 0], [0.9, 0.001, 0.001, 0]])
    of_class = np.array([exp((1 - frequency) / 0.5) for frequency in (0.8, 0.15, 0.05)])
    common, rare, rarest = of_class / of_class.sum()
    assert chances(areas, np.array([80, 15, 5, 0]), 0.5) == pytest.approx(
        [common / 3, common / 3 + rare, common / 3 + rarest]
    )
    assert chances(areas, np.array([80, 15, 5, 0]), 1e-4) == pytest.approx([0, 0, 1])


def test_a_stream_follows_its_chances():
    def read(index):
        return {"image": np.full((16, 16, 3), index, np.uint8)}

    stream = Stream(3, read, DataSettings(crop_size=(16, 16), scale_range=(1, 1)), chances=np.array([0.2, 0, 0.6]))
    drawn = np.concatenate(
        [batch["a"]["image"][:, 0, 0, 0] for batch in batches({"a": stream}, {"a": 0}, 100, range(4))]
    )
    assert np.bincount(drawn) / 400 == pytest.approx([0.25, 0, 0.75], abs=0.06)
