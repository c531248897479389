"""Compares what a written file computes with what we do.

The close comparison is at the working size, where nothing is resized. On the photo itself it has to be loose: OpenCV
rounds up to an eighth of the resized pixels to the other level, and that tips a network's near ties.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from semseg_jax.data.images import resize_image
from semseg_jax.export.core import Core

# An RGB image, uint8 [H, W, 3] -> labels and confidence, each [H, W].
Runner = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Agreement(NamedTuple):
    photo_share: float  # of the pixels that have the class which `predict` gives them
    working_share: float
    error: float  # the largest in the confidence, at the working size

    def reaches(self, limits: "Agreement") -> bool:
        shares = self.photo_share >= limits.photo_share and self.working_share >= limits.working_share
        return shares and self.error <= limits.error

    def __str__(self) -> str:
        return (
            f"predict's class at {self.photo_share:.2%} of the pixels; at the working size at "
            f"{self.working_share:.2%}, with the confidence within {self.error:.0e}"
        )


LIMITS = Agreement(photo_share=0.95, working_share=0.999, error=2e-3)


def compare(run: Runner, core: Core, photo: np.ndarray, mask: np.ndarray) -> Agreement:
    """`mask` is what `predict` makes of the photo."""
    working = resize_image(photo, core.size)
    labels, confidence = run(working)
    planes = np.asarray(jax.jit(core.probabilities)(core.model.variables, working.astype(np.float32)))
    return Agreement(
        photo_share=float(np.mean(run(photo)[0] == mask)),
        working_share=float(np.mean(labels == core.model.predict(working))),
        error=float(np.abs(confidence - planes.max(0)).max()),
    )
