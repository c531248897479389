"""Paper D's separation of easy from hard pixels: a spatial prior, and a threshold for each class."""

import dataclasses
from collections.abc import Iterable

import cv2
import numpy as np

from semseg_jax.data.crops import Fields
from semseg_jax.data.images import resize_labels
from semseg_jax.state import IGNORE

GRID = (256, 512)  # The prior's cells, over an image of any shape. Each is 2x2 of the paper's pixels.
LEAST_PRIOR = 1e-6  # Where the source never has a class, confidence still ranks its pixels. At 0 all would tie.

# Scores are binned by their log odds. A rare class's are tiny, and without a prior a common one's are nearly 1.
BINS, LOWEST, HIGHEST = 1 << 13, -28.0, 18.0


def spatial_prior(labels: Iterable[np.ndarray], classes: int, kernel: int) -> np.ndarray:
    """F [C, *GRID]: each class's share of the labels at each position, under a Gaussian of `kernel` at 1024x512."""
    cells = np.arange(GRID[0] * GRID[1])
    counts = np.zeros((classes + 1, cells.size), np.int32)  # The last row takes the ignored pixels.
    for label in labels:
        counts[np.minimum(resize_labels(label, GRID).ravel(), classes), cells] += 1
    known = counts[:classes].reshape(classes, *GRID).astype(np.float32)
    taps, sigma = kernel // 2 | 1, (0.15 * (kernel - 3) + 0.8) / 2  # OpenCV's sigma for that kernel: 10.7 for 69
    return np.stack([cv2.GaussianBlur(share, (taps, taps), sigma) for share in known / np.maximum(known.sum(0), 1)])


def scores(prediction: Fields, prior: np.ndarray | None) -> np.ndarray:
    """r = c F(h, w, y) [H, W], for each pixel's `top` class y and its `confidence` c."""
    top, confidence = prediction["top"], prediction["confidence"]
    if prior is None:
        return confidence
    rows, columns = (
        (2 * np.arange(side) + 1) * cells // (2 * side) for side, cells in zip(top.shape, GRID, strict=True)
    )
    return np.asarray(confidence * np.maximum(prior[top, rows[:, None], columns], LEAST_PRIOR))


def class_thresholds(predictions: Iterable[Fields], prior: np.ndarray | None, classes: int, alpha: float) -> np.ndarray:
    """t [C]: the (1 - alpha) quantile of r over the pixels predicted as each class, rounded down to a bin's edge."""
    histograms, step = np.zeros(classes * BINS, np.int64), (HIGHEST - LOWEST) / BINS
    for prediction in predictions:
        r = np.clip(scores(prediction, prior).astype(np.float64), 1e-30, 1 - 1e-12)
        bins = np.clip((np.log(r / (1 - r)) - LOWEST) / step, 0, BINS - 1).astype(np.int64)
        histograms += np.bincount((bins + BINS * prediction["top"].astype(np.int64)).ravel(), minlength=len(histograms))
    up_to = histograms.reshape(classes, BINS).cumsum(1)
    first_easy = (up_to < (1 - alpha) * up_to[:, -1:]).sum(1)
    return np.where(first_easy > 0, 1 / (1 + np.exp(-LOWEST - step * first_easy)), 0)


@dataclasses.dataclass(frozen=True)
class Separation:
    prior: np.ndarray | None
    thresholds: np.ndarray
    always_easy: float = 0.0  # a confidence that suffices by itself; 0 is off

    def __call__(self, prediction: Fields) -> Fields:
        """Adds `label`, which hard pixels lack, and `level`: an easy pixel's confidence in 255ths, else 0."""
        top, confidence = prediction["top"], prediction["confidence"]
        easy = scores(prediction, self.prior) >= self.thresholds[top]
        if self.always_easy:
            easy |= confidence >= self.always_easy
        level = np.rint(255 * confidence * easy).astype(np.uint8)
        return {**prediction, "label": np.where(easy, top, np.uint8(IGNORE)), "level": level}
