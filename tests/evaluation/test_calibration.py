import numpy as np
import pytest

from semseg_jax.evaluation.calibration import Calibration


def test_by_hand():
    calibration = Calibration()
    calibration.add(np.array([0.95, 1.0, 0.5]), np.array([True, True, True]))
    calibration.add(np.array([0.96, 0.52]), np.array([False, True]))
    # The top bin holds 3 of 5 pixels, with accuracy 2/3 and confidence 0.97. The other has 1 and 0.51.
    assert calibration.ece() == pytest.approx(100 * (0.6 * (0.97 - 2 / 3) + 0.4 * 0.49))
    assert [calibration.accuracy(count) for count in (1, 2, 3, None)] == pytest.approx([100, 50, 200 / 3, 80])


def test_the_plain_threshold_equals_sorting():
    rng, calibration = np.random.default_rng(0), Calibration()
    confidence = rng.beta(5, 1, 100_000)
    correct = rng.random(len(confidence)) < confidence
    calibration.add(confidence, correct)
    assert calibration.accuracy(60_000) == pytest.approx(
        100 * correct[np.argsort(-confidence)[:60_000]].mean(), abs=0.01
    )


def test_no_pixels():
    assert (Calibration().ece(), Calibration().accuracy()) == (None, None)
