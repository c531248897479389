"""Convolutions that double a map's size, computed at the small size: one 2x2 convolution gives all four phases.

XLA's transposed convolution multiplies the zeros that it puts between the pixels, and its gradients are slower still.
"""

import jax
import jax.numpy as jnp
import numpy as np

from semseg_jax.ops.convolution import convolve

# Doubling a row by repetition and then applying taps (a, b, c) is a transposed convolution with (a, a + b, b + c, c).
_REPEATED = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 1], [0, 0, 1]], np.float32)


def convolve_transposed(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """x [B, H, W, C] and kernel [4, 4, C, O] -> [B, 2 H, 2 W, O], as `lax.conv_transpose` at stride 2."""
    (batch, height, width, inputs), outputs = x.shape, kernel.shape[-1]
    phases = kernel.reshape(2, 2, 2, 2, inputs, outputs)[:, ::-1, :, ::-1].transpose(0, 2, 4, 1, 3, 5)
    y = convolve(x, phases.reshape(2, 2, inputs, -1), padding=((1, 1), (1, 1)))
    y = y.reshape(batch, height + 1, width + 1, 2, -1).swapaxes(2, 3)
    return y.reshape(batch, 2 * height + 2, 2 * width + 2, outputs)[:, 1:-1, 1:-1]


def convolve_doubled(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """A 3x3 convolution of x at twice its size (nearest neighbour), in four ninths of the products."""
    return convolve_transposed(x, jnp.einsum("ui,vj,ijco->uvco", _REPEATED, _REPEATED, kernel, precision="highest"))
