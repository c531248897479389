"""Semantic segmentation from few labels, in JAX and Flax."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import optax

    from semseg_jax.evaluation.model import Model
    from semseg_jax.evaluation.synthesizer import Synthesizer

__version__ = "0.1.0"
__all__ = ["__version__", "amm", "load", "load_synthesizer"]


def load(path: str | os.PathLike[str]) -> "Model":
    """Opens a trained model, from a work directory or from the `model` folder in it."""
    from semseg_jax.evaluation.model import Model  # JAX is not imported until it is needed.

    return Model.load(path)


def load_synthesizer(path: str | os.PathLike[str]) -> "Synthesizer":
    """Opens a trained generator, likewise."""
    from semseg_jax.evaluation.synthesizer import Synthesizer

    return Synthesizer.load(path)


def amm(
    learning_rate: "optax.ScalarOrSchedule",
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    momentum: float = 0.9,
    damped: bool = False,
) -> "optax.GradientTransformation":
    """Adam with momentum (paper E): d = momentum d + learning_rate p, where p is Adam's direction and d the step.

    Under a steady gradient its step grows to 1 / (1 - momentum) times Adam's. `damped` scales p by 1 - momentum, which
    leaves the two steps of one size.
    """
    import optax

    smooth = optax.ema(momentum, debias=False) if damped else optax.trace(momentum)
    return optax.chain(optax.scale_by_adam(b1, b2, eps), optax.scale_by_learning_rate(learning_rate), smooth)
