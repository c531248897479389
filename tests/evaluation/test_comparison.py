from pathlib import Path

import numpy as np
import pytest

from semseg_jax.errors import UserError
from semseg_jax.evaluation.comparison import ScoredRun, difference


def run(hits, ids=None, names="ab"):
    """Each image has both classes, with a union of 100 pixels."""
    images = [
        {
            "name": f"photo{id}",
            "id": id,
            "classes": [0, 1],
            "intersections": [hit, hit],
            "unions": [100, 100],
            "truths": [9, 9],
        }
        for hit, id in zip(hits, ids or range(len(hits)), strict=True)
    ]
    return ScoredRun(Path("run"), {"miou": np.mean(hits), "per_class_iou": dict.fromkeys(names)}, images)


def test_pairing_finds_a_small_steady_gain_among_very_different_images():
    hits = np.arange(10, 90, 4)
    assert difference(run(hits + 1), run(hits)) == (pytest.approx(1), pytest.approx(1), pytest.approx(1), "better")
    assert difference(run(hits), run(hits + 1)).verdict == "worse"
    assert difference(run(hits), run(hits)).verdict == "cannot tell"


def test_the_interval_is_that_of_the_mean_difference():
    gains = np.resize([-9, 11], 64)  # Their mean is 1, and its standard error 10 / 8.
    found = difference(run(50 + gains), run([50] * 64))
    assert found == (
        pytest.approx(1),
        pytest.approx(1 - 2.52, abs=0.3),
        pytest.approx(1 + 2.52, abs=0.3),
        "cannot tell",
    )


def test_a_few_images_tell_nothing():
    assert difference(run([90] * 4), run([10] * 4)).verdict == "cannot tell"


def test_runs_on_other_images_or_classes_are_refused():
    with pytest.raises(UserError, match=r"different images.*photo2, photo7"):
        difference(run([1, 2, 3], ids=[0, 1, 7]), run([1, 2, 3]))
    with pytest.raises(UserError, match="disagree"):
        difference(run([1, 2], names="ac"), run([1, 2]))


def test_equal_runs_are_seldom_told_apart_even_on_a_few_images():
    random = np.random.default_rng(0)
    verdicts = [difference(*(run(random.integers(40, 60, 6)) for _ in range(2))).verdict for _ in range(200)]
    assert verdicts.count("cannot tell") >= 183


def test_a_stray_pixel_of_a_class_that_no_mask_shows_decides_nothing():
    better, worse = run([60] * 8, names="abc"), run([50] * 8, names="abc")
    better.images[0].update(classes=[0, 1, 2], intersections=[60, 60, 0], unions=[100, 100, 1], truths=[9, 9, 0])
    assert difference(better, worse)[::3] == (pytest.approx(10), "better")
