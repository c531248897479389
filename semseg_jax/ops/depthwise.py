"""Depthwise convolution. On a CPU, XLA's grouped form takes a hundred times as long as a sum of shifted copies."""

import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from semseg_jax.ops.convolution import Padding, convolve_plainly, even_padding, uses_products


def convolve_depthwise(
    x: jax.Array, kernel: jax.Array, stride: int = 1, dilation: int = 1, padding: Padding | None = None
) -> jax.Array:
    """x [B, H, W, C] and kernel [k, k, 1, C] -> [B, H', W', C], in x's dtype."""
    padding = padding or even_padding(len(kernel), dilation)
    if not uses_products():
        return convolve_plainly(x, kernel, stride, dilation, padding)
    return _apply(x, kernel[:, :, 0], stride, dilation, padding)


def _padded(x: jax.Array, padding: Sequence[tuple[int, int]]) -> jax.Array:
    # Behind the barrier it is computed once. Otherwise XLA computes x again, and tests the bounds, for every tap.
    padded: jax.Array = lax.optimization_barrier(
        lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *((*pair, 0) for pair in padding), (0, 0, 0)])
    )
    return padded


def _sum_of_shifts(x: jax.Array, kernel: jax.Array, stride: int, dilation: int, padding: Padding) -> jax.Array:
    x, reach = _padded(x, padding), dilation * (len(kernel) - 1)
    batch, height, width, channels = x.shape
    terms = []
    for i, j in itertools.product(range(len(kernel)), repeat=2):
        top, left = i * dilation, j * dilation
        end = (batch, top + height - reach, left + width - reach, channels)
        terms.append(lax.slice(x, (0, top, left, 0), end, (1, stride, stride, 1)) * kernel[i, j])
    return functools.reduce(jnp.add, terms).astype(x.dtype)


_apply = jax.custom_vjp(_sum_of_shifts, nondiff_argnums=(2, 3, 4))


def _forward(
    x: jax.Array, kernel: jax.Array, stride: int, dilation: int, padding: Padding
) -> tuple[jax.Array, Sequence[jax.Array]]:
    return _sum_of_shifts(x, kernel, stride, dilation, padding), (_padded(x, padding), kernel)


def _backward(
    stride: int, dilation: int, padding: Padding, saved: Sequence[jax.Array], dy: jax.Array
) -> tuple[jax.Array, jax.Array]:
    padded, kernel = saved
    reach, (batch, height, width, channels) = dilation * (len(kernel) - 1), dy.shape
    # The input's gradient is the mirrored kernel applied to dy, with zeros where the stride skipped.
    spread = jnp.pad(dy[:, :, None, :, None], ((0, 0), (0, 0), (0, stride - 1), (0, 0), (0, stride - 1), (0, 0)))
    spread = spread.reshape(batch, height * stride, width * stride, channels)
    rows, columns = (
        (reach - before, side - after - spread_side)
        for (before, after), side, spread_side in zip(padding, padded.shape[1:3], spread.shape[1:3], strict=True)
    )
    dx = _sum_of_shifts(spread, kernel[::-1, ::-1], 1, dilation, (rows, columns))
    return dx, _kernel_gradient(padded, dy, kernel, stride, dilation)


def _kernel_gradient(padded: jax.Array, dy: jax.Array, kernel: jax.Array, stride: int, dilation: int) -> jax.Array:
    """Adds up one row of dy at a time, so that the sums stay in the cache. A reduction per tap is four times slower."""
    k, (batch, height, width, channels) = len(kernel), dy.shape

    def add_row(index: jax.Array, sums: list[jax.Array]) -> list[jax.Array]:
        image, row = lax.div(index, height), lax.rem(index, height)
        rows = lax.dynamic_slice(padded, (image, row * stride, 0, 0), (1, dilation * (k - 1) + 1, *padded.shape[2:]))
        weights = lax.dynamic_slice(dy, (image, row, 0, 0), (1, 1, width, channels))[0].astype(kernel.dtype)
        return [
            total + rows[0, ::dilation, j * dilation : j * dilation + (width - 1) * stride + 1 : stride] * weights
            for j, total in enumerate(sums)
        ]

    sums = lax.fori_loop(0, batch * height, add_row, [jnp.zeros((k, width, channels), kernel.dtype)] * k)
    return jnp.stack(sums, axis=1).sum(2)


_apply.defvjp(_forward, _backward)
