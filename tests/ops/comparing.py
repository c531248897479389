"""Comparing a fast form with the plain one, in values and gradients."""

import jax
import numpy as np


def draw(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def value_and_gradients(function, *inputs):
    def both(*inputs):
        y, backward = jax.vjp(function, *inputs)
        return y, *backward(draw(y.size).reshape(y.shape).astype(y.dtype))

    return jax.jit(both)(*inputs)


def assert_close(ours, theirs, tolerance):
    for a, b in zip(ours, theirs, strict=True):
        assert a.shape == b.shape
        np.testing.assert_allclose(np.asarray(a, np.float32), b, atol=tolerance * np.abs(b).max())
