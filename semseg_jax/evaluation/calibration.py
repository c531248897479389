"""How well confidence matches accuracy, from histograms, so that memory does not grow with the number of pixels."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

ECE_BINS = 15
BINS = 200 * ECE_BINS  # Fine enough to place a threshold.


class Calibration:
    def __init__(self) -> None:
        self._sums = np.zeros((3, BINS))  # of pixels, of correct pixels and of confidence

    def add(self, confidence: np.ndarray, correct: np.ndarray) -> None:
        bins = np.minimum((confidence * BINS).astype(np.int64), BINS - 1)
        self._sums += [np.bincount(bins, weights, BINS) for weights in (None, correct, confidence)]

    @property
    def pixels(self) -> int:
        return int(self._sums[0].sum())

    def reliability(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The share of pixels, the accuracy and the mean confidence in each of the 15 bins that is not empty."""
        coarse = self._sums.reshape(3, ECE_BINS, -1).sum(-1)
        pixels, correct, confidence = coarse[:, coarse[0] > 0]
        return pixels / self.pixels, correct / pixels, confidence / pixels

    def ece(self) -> float | None:
        """The expected calibration error, in percent."""
        share, accuracy, confidence = self.reliability()
        return float(100 * share @ np.abs(accuracy - confidence)) if self.pixels else None

    def accuracy(self, most_confident: int | None = None) -> float | None:
        """In percent: of all pixels, or of so many of the most confident, as a plain threshold would keep."""
        count = self.pixels if most_confident is None else most_confident
        pixels, correct = np.pad(self._sums[:2, ::-1], ((0, 0), (1, 0))).cumsum(1)
        return float(100 * np.interp(count, pixels, correct) / count) if count else None


def plot_reliability(calibrations: Mapping[str, Calibration], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((5, 6), dpi=100, layout="constrained")
    curves, shares = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    curves.plot((0, 1), (0, 1), ":", color="grey", label="perfectly calibrated")
    for name, calibration in calibrations.items():
        if calibration.pixels:
            share, accuracy, confidence = calibration.reliability()
            curves.plot(confidence, accuracy, "o-", label=f"{name}: ECE {calibration.ece():.1f}%")
            shares.plot(confidence, share, "o-")
    curves.set(ylabel="accuracy", title="Reliability on the validation set")
    curves.legend()
    shares.set(xlabel="confidence", ylabel="share of pixels")
    figure.savefig(path)
