import jax
import jax.numpy as jnp
import numpy as np
import pytest

from semseg_jax.ops.optimizers import Optimizer

PARAMS = {
    "backbone": {"conv": {"kernel": jnp.array(2.0)}, "norm": {"scale": jnp.array(2.0)}},
    "head": {"bias": jnp.array(2.0)},
}


def first_step(**settings):
    """The change to the backbone's kernel, its norm's scale and the head's bias, under a gradient of 3."""
    optimizer = Optimizer(learning_rate=0.1, **settings).build(10)
    updates, _ = optimizer.update(jax.tree.map(lambda x: x + 1, PARAMS), optimizer.init(PARAMS), PARAMS)
    return pytest.approx(np.array(jax.tree.leaves(updates)), rel=1e-4)


def test_groups_and_weight_decay():
    assert first_step(weight_decay=0.5, head_multiplier=10.0, freeze_norms=True) == [-0.4, 0, -4]
    assert first_step(name="adam", weight_decay=0.5) == [-0.1] * 3
    assert first_step(name="adamw", weight_decay=0.5) == [-0.2] * 3


def test_frozen_weights_do_not_count_in_the_clipped_norm():
    assert first_step(clip_norm=2**0.5, freeze_norms=True) == [-0.1, 0, -0.1]


def test_schedules():
    assert Optimizer(learning_rate=2.0).rate(100)(75) == pytest.approx(2 * 0.25**0.9)
    rate = Optimizer(learning_rate=2.0, schedule="cosine", warmup=0.2).rate(10)
    assert [rate(step) for step in (0, 1, 2, 6)] == pytest.approx([1, 2, 2, 1])


def test_a_warm_up_of_one_step_still_rises():
    assert Optimizer(learning_rate=2.0, warmup=0.1).rate(10)(0) == pytest.approx(2)
