"""The convolution of a one-hot map, without the map: each tap looks up one row of the kernel."""

import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from semseg_jax.ops.convolution import convolve, even_padding, uses_products


def convolve_dense(labels: jax.Array, kernel: jax.Array, stride: int, dtype: str) -> jax.Array:
    return convolve(jax.nn.one_hot(labels, kernel.shape[2], dtype=dtype), kernel, stride)


def _rows_by_tap(labels: jax.Array, kernel: jax.Array, stride: int) -> list[jax.Array]:
    """For each tap, the class [B, H', W'] that it lies on. Outside the map that is C."""
    k, classes = kernel.shape[1:3]
    padded = jnp.pad(labels.astype(jnp.int32), ((0, 0), *even_padding(k, 1)), constant_values=classes)
    height, width = (side - k + 1 for side in padded.shape[1:])
    return [
        padded[:, i : i + height : stride, j : j + width : stride] for i, j in itertools.product(range(k), repeat=2)
    ]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def convolve_one_hot(labels: jax.Array, kernel: jax.Array, stride: int, dtype: str) -> jax.Array:
    """labels [B, H, W] below C, and kernel [k, k, C, O] -> what `convolve_dense` gives."""
    tables = jnp.pad(kernel.reshape(-1, *kernel.shape[2:]), ((0, 0), (0, 1), (0, 0)))
    taps = zip(tables, _rows_by_tap(labels, kernel, stride), strict=True)
    return functools.reduce(jnp.add, (table.at[rows].get(mode="clip") for table, rows in taps)).astype(dtype)


def _forward(labels: jax.Array, kernel: jax.Array, stride: int, dtype: str) -> tuple[jax.Array, Sequence[jax.Array]]:
    return convolve_one_hot(labels, kernel, stride, dtype), (labels, kernel)


def _backward(stride: int, dtype: str, saved: Sequence[jax.Array], dy: jax.Array) -> tuple[None, jax.Array]:
    labels, kernel = saved
    if not uses_products():  # On a GPU, thousands of threads would add to the same few rows, in no fixed order.
        return None, jax.vjp(lambda kernel: convolve_dense(labels, kernel, stride, dtype), kernel)[1](dy)[0]
    wide = dy.reshape(-1, dy.shape[-1]).astype(kernel.dtype)
    sums = [jax.ops.segment_sum(wide, rows.ravel(), kernel.shape[2]) for rows in _rows_by_tap(labels, kernel, stride)]
    return None, jnp.stack(sums).reshape(kernel.shape)


convolve_one_hot.defvjp(_forward, _backward)
