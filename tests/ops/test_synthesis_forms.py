"""The fast forms that the generators use, against XLA's plain ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from semseg_jax.ops.convolution import convolve_plainly, even_padding
from semseg_jax.ops.one_hot import convolve_one_hot
from semseg_jax.ops.transposed import convolve_doubled, convolve_transposed


def normal(*shape):
    return jnp.asarray(np.random.default_rng(sum(shape)).normal(size=shape), jnp.float32)


def assert_same(fast, plain, *inputs):
    (found, fast_backward), (expected, plain_backward) = (
        jax.vjp(jax.jit(fast), *inputs),
        jax.vjp(jax.jit(plain), *inputs),
    )
    dy = normal(*expected.shape)
    for a, b in zip((found, *fast_backward(dy)), (expected, *plain_backward(dy)), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)


@pytest.fixture(params=["products", "plain"], autouse=True)
def form(request, monkeypatch):
    monkeypatch.setenv("SEMSEG_JAX_CONVOLUTION", request.param)


@pytest.mark.parametrize(("inputs", "outputs"), [(2, 3), (9, 1)])
def test_doubling(inputs, outputs):
    x = normal(2, 3, 5, inputs)
    assert_same(
        lambda x, kernel: convolve_transposed(x, kernel),
        lambda x, kernel: lax.conv_transpose(x, kernel, (2, 2), "SAME"),
        *(x, normal(4, 4, inputs, outputs)),
    )
    assert_same(
        lambda x, kernel: convolve_doubled(x, kernel),
        lambda x, kernel: convolve_plainly(x.repeat(2, 1).repeat(2, 2), kernel, 1, 1, even_padding(3, 1)),
        *(x, normal(3, 3, inputs, outputs)),
    )


@pytest.mark.parametrize(("k", "stride"), [(3, 1), (4, 2)])
def test_one_hot(k, stride):
    labels = np.random.default_rng(0).integers(0, 256, (2, 6, 10), np.uint8)
    labels[0, :3] = 255
    assert_same(
        lambda kernel: convolve_one_hot(labels, kernel, stride, "float32"),
        lambda kernel: convolve_plainly(jnp.eye(256)[labels], kernel, stride, 1, even_padding(k, 1)),
        normal(k, k, 256, 4),
    )
