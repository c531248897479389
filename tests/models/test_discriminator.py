import jax
import jax.numpy as jnp
import numpy as np
import pytest

from semseg_jax.models.discriminator import Discriminator

MAPS = jax.nn.softmax(5 * np.random.default_rng(0).standard_normal((2, 40, 64, 3), np.float32))


def test_has_the_published_number_of_weights():
    variables = jax.eval_shape(lambda: Discriminator().initial_variables(jax.random.key(0), 21))
    assert sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) == 2_783_169


@pytest.fixture(scope="module")
def converged():
    """Kernels far from norm 1, and their vectors after many steps of one power iteration each."""
    net = Discriminator(4, spectral_norm=True)
    variables = net.initial_variables(jax.random.key(0), 3)
    params, collections = jax.tree.map(lambda x: 7 * x, variables["params"]), {"spectral": variables["spectral"]}
    judge = jax.jit(net.judge)
    for _ in range(1000):
        _, collections = judge(params, collections, MAPS)
    return net, params, collections


def by_svd(params):
    def normalized(layer):
        matrix = layer["kernel"].reshape(-1, layer["kernel"].shape[-1])
        return {**layer, "kernel": layer["kernel"] / jnp.linalg.svd(matrix, compute_uv=False)[0]}

    return Discriminator(4).judge({name: normalized(layer) for name, layer in params.items()}, {}, MAPS)[0]


def test_kernels_are_divided_by_their_largest_singular_value(converged):
    net, params, collections = converged
    logits, updated = net.judge(params, collections, MAPS)
    assert set(updated) == {"spectral"}
    np.testing.assert_allclose(logits, by_svd(params), atol=1e-3 * np.abs(logits).max())


def test_the_gradient_flows_through_the_singular_value(converged):
    net, params, collections = converged
    ours = jax.jit(jax.grad(lambda p: net.judge(p, collections, MAPS)[0].sum()))(params)
    exact = jax.jit(jax.grad(lambda p: by_svd(p).sum()))(params)
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(exact), strict=True):
        np.testing.assert_allclose(a, b, atol=5e-3 * np.abs(b).max())
