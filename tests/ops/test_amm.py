import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import semseg_jax
from semseg_jax.ops.optimizers import Optimizer

START, CURVATURE = np.array([1.0, -2.0, 0.5, 3.0]), np.array([1.0, 0.01, 10.0, 0.0])


def gradient(theta, t, xp):
    return CURVATURE * theta + 0.3 * xp.sin(t + xp.arange(4))


def transcribed(rate, damped, clip=np.inf, w=0.9):
    theta, m, v, d = START, 0, 0, 0
    for t in range(1, 101):
        g = gradient(theta, t, np).clip(-clip, clip)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        p = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        d = w * d + (1 - w if damped else 1) * rate(t - 1) * p
        theta = theta - d
    return theta


def stepped(optimizer):
    @jax.jit
    def step(params, state, t):
        updates, state = optimizer.update({"w": gradient(params["w"], t, jnp)}, state, params)
        return optax.apply_updates(params, updates), state

    params = {"w": jnp.asarray(START, jnp.float32)}
    state = optimizer.init(params)
    for t in range(1, 101):
        params, state = step(params, state, t)
    return params["w"]


def falling(step):
    return 2e-3 * (1 - step / 120)


def test_the_default_is_undamped():
    np.testing.assert_allclose(
        stepped(semseg_jax.amm(learning_rate=1e-3)), transcribed(lambda t: 1e-3, False), atol=2e-5
    )


@pytest.mark.parametrize("damped", [False, True])
def test_with_a_schedule_inside_a_chain(damped):
    optimizer = optax.chain(optax.clip(0.5), semseg_jax.amm(falling, damped=damped))
    assert isinstance(semseg_jax.amm(falling), optax.GradientTransformation)
    np.testing.assert_allclose(stepped(optimizer), transcribed(falling, damped, clip=0.5), atol=2e-5)


@pytest.mark.parametrize("name", ["amm", "amm_damped"])
def test_chosen_in_a_config(name):
    optimizer = Optimizer(name, 1e-3, amm_momentum=0.7, schedule="constant").build(100)
    np.testing.assert_allclose(stepped(optimizer), transcribed(lambda t: 1e-3, name != "amm", w=0.7), atol=2e-5)
