"""Compares what a written file computes with what we do."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from semseg_jax.data.images import resize_image
from semseg_jax.export.core import Core

# An RGB image, uint8 [H, W, 3] -> labels and confidence, each [H, W].
Runner = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

# OpenCV resizes uint8 in fixed point, so some pixels are a level off the file's, and near ties fall either way.
LEAST_SHARE = 0.995
LARGEST_ERROR = 1e-3


class Agreement(NamedTuple):
    share: float  # of the photo's pixels that have the class which `predict` gives them
    error: float  # the mean in the confidence
    classes: int  # in the mask

    @property
    def passes(self) -> bool:
        return self.share >= LEAST_SHARE and self.error <= LARGEST_ERROR

    def __str__(self) -> str:
        return (
            f"{self.share:.3%} of the pixels have the class that predict gives them, "
            f"and the confidence is off by {self.error:.1e} on average"
        )


def compare(run: Runner, core: Core, photo: np.ndarray) -> Agreement:
    expected, (labels, confidence) = core.model.predict(photo), run(photo)
    error = np.abs(confidence - _confidence(core, photo)).mean()
    return Agreement(float(np.mean(labels == expected)), float(error), len(np.unique(expected)))


def _confidence(core: Core, photo: np.ndarray) -> np.ndarray:
    """By the layers' usual forms, and OpenCV's resizing in float32."""
    working = resize_image(photo.astype(np.float32), core.size).round()
    planes = np.asarray(jax.jit(core.probabilities)(core.model.variables, working))
    return functools.reduce(np.maximum, (resize_image(plane, core.photo_size) for plane in planes))
