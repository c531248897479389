"""Activations whose gradients are read off their outputs.

The next layer keeps that output for its own gradient anyway. `jax.nn`'s forms keep the input as well, which is a
quarter of a ResNet's training memory.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def relu(x: jax.Array, leak: float = 0.0) -> jax.Array:
    return jnp.maximum(x, leak * x if leak else 0)


@relu.defjvp
def _relu_tangent(leak: float, x: Sequence[jax.Array], dx: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
    # Without the barrier XLA keeps the input after all, and applies the activation again wherever it is read.
    y = jax.lax.optimization_barrier(relu(x[0], leak))
    return y, jnp.where(y > 0, dx[0], leak * dx[0] if leak else 0)
