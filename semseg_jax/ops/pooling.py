"""Max-pooling as comparisons of slices. On a CPU, `reduce_window` and its gradient take fifty times as long."""

import functools

import jax
import jax.numpy as jnp
from jax import lax


def max_pool(x: jax.Array) -> jax.Array:
    """ResNet's pool of [B, H, W, C]: 3x3, stride 2, padding 1."""
    for axis in (2, 1):
        count = (x.shape[axis] + 1) // 2
        pads = [(1, 2 * count + 1 - side) if index == axis else (0, 0) for index, side in enumerate(x.shape)]
        pairs = jnp.pad(x, pads, constant_values=-jnp.inf).reshape(*x.shape[:axis], count + 1, 2, *x.shape[axis + 1 :])
        even, odd = jnp.unstack(pairs, axis=axis + 1)
        window = [lax.slice_in_dim(y, start, start + count, axis=axis) for y, start in ((even, 0), (odd, 0), (even, 1))]
        x = functools.reduce(lambda best, other: jnp.where(other > best, other, best), window)
    return x
