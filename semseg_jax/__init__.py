"""Semantic segmentation from few labels, in JAX and Flax."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from semseg_jax.evaluation.model import Model

__version__ = "0.1.0"
__all__ = ["__version__", "load"]


def load(path: str | os.PathLike[str]) -> "Model":
    """Opens a trained model, from a work directory or from the `model` folder in it."""
    from semseg_jax.evaluation.model import Model  # JAX is not imported until it is needed.

    return Model.load(path)
