"""Selection, the losses and their normalisation, by hand."""

import dataclasses
from math import log
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from semseg_jax.errors import UserError
from semseg_jax.evaluation.uncertainty import Estimate
from semseg_jax.methods.spns import Spns
from semseg_jax.ops.losses import LabelLoss

SEGMENTER = SimpleNamespace(training_logits=lambda params, collections, images, key: (params * jnp.log(images), {}))
METHOD = Spns(SEGMENTER, optax.sgd(1.0), LabelLoss((1, 1, 1)), steps=60, alpha=2.0)  # The averages move by a tenth.

# Pixels: confident and certain; just confident; confident but uncertain; not confident.
PLAIN = Estimate(
    jnp.array([[0.98, 0.01, 0.01], [0.2, 0.5, 0.3], [0.01, 0.01, 0.98], [0.49, 0.48, 0.03]]),
    jnp.array([[0.01, 0.3, 0.3], [0.3, 0.04, 0.3], [0.0, 0.0, 0.05], [0.0, 0.0, 0.0]]),
)
TEMPERED = Estimate(
    jnp.array([[0.92, 0.04, 0.04], [0.3, 0.4, 0.3], [0.04, 0.04, 0.92], [0.91, 0.05, 0.04]]),
    jnp.array([[0.0, 0.0, 0.0], [0.0, 0.0, 0.0], [0.004, 0.005, 0.0], [0.0, 0.0, 0.001]]),
)


@pytest.mark.parametrize(
    ("switches", "labels", "negatives"),
    [
        ({}, [0, 1, 255, 255], [[], [], [0], [2]]),
        ({"tau_p": 0.7}, [0, 255, 255, 255], [[], [], [0], [2]]),
        ({"uncertainty": False}, [0, 1, 2, 255], [[], [], [], [2]]),
        ({"uncertainty": False, "tau_p": 1.0, "tau_n": 1.0}, [255] * 4, [[1, 2], [0, 2], [0, 1], [1, 2]]),
        ({"negative_learning": False}, [0, 1, 255, 255], [[], [], [], []]),
    ],
)
def test_selection(switches, labels, negatives):
    fields = dataclasses.replace(METHOD, **switches).select(PLAIN, TEMPERED)
    assert fields["label"].tolist() == labels
    assert [np.flatnonzero(row).tolist() for row in np.unpackbits(np.asarray(fields["negatives"]), -1)] == negatives


def batch(pseudo_labels=(0, 255, 255, 255), negatives=((0, 0, 0), (0, 1, 1), (1, 0, 0), (0, 0, 0))):
    """The "images" are the student's probabilities."""
    pseudo = [[0.8, 0.1, 0.1], [0.5, 0.3, 0.2], [0.6, 0.2, 0.2], [0.1, 0.1, 0.8]]
    return {
        "labeled": {
            "image": jnp.array([[[[0.25, 0.25, 0.5]] * 4]]),
            "label": jnp.array([[[0, 2, 255, 255]]], jnp.uint8),
        },
        "unlabeled": {
            "image": jnp.array([[pseudo]]),
            "label": jnp.array([[pseudo_labels]], jnp.uint8),
            "negatives": np.packbits(np.array([[negatives]]), axis=-1),
        },
    }


HUMAN, POSITIVE = -(log(0.25) + log(0.5)) / 2, -log(0.8)
NEGATIVE = (-(log(0.7) + log(0.8)) / 2 - log(0.4)) / 2


def step(method=METHOD, averages=(0.0, 0.0), **changes):
    state = method.init(None, {"params": jnp.array(1.0)}).replace(extras={"loss_averages": jnp.array(averages)})
    state, metrics = method.update(state, batch(**changes), None)
    return state, jax.tree.map(float, metrics)


def test_the_losses_and_the_first_averages():
    state, metrics = step()
    expected = {"loss": HUMAN, "loss_human": HUMAN, "loss_positive": POSITIVE, "loss_negative": NEGATIVE}
    assert metrics == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(state.extras["loss_averages"], [HUMAN, POSITIVE + NEGATIVE], rtol=1e-5)


def test_normalisation_and_its_switch():
    pseudo = POSITIVE + NEGATIVE
    ratio = (0.9 * 3 + 0.1 * HUMAN) / (0.9 * 0.5 + 0.1 * pseudo)
    assert step(averages=(3.0, 0.5))[1]["loss"] == pytest.approx((HUMAN + 2 * ratio * pseudo) / 3, rel=1e-5)
    plain = dataclasses.replace(METHOD, normalization=False)
    assert step(plain, (3.0, 0.5))[1]["loss"] == pytest.approx((HUMAN + 2 * pseudo) / 3, rel=1e-5)


def test_pseudo_labels_have_their_own_class_weights_and_no_mining():
    method = dataclasses.replace(METHOD, label_loss=LabelLoss((6, 3, 1), 0.5, ohem_threshold=0.6), class_balance=1.0)
    assert step(method, pseudo_labels=(0, 1, 255, 255))[1]["loss_positive"] == pytest.approx(
        -(log(0.8) + 2 * log(0.3)) / 3, rel=1e-5
    )


def test_the_averages_carry_no_gradient():
    gradients = jax.grad(lambda h, p: METHOD.combine(h, p, jnp.zeros(2))[0], (0, 1))(3.0, 0.5)
    assert gradients == pytest.approx((1 / 3, 2 * 6 / 3))


def test_negative_learning_has_a_switch():
    assert step(dataclasses.replace(METHOD, negative_learning=False))[1]["loss_negative"] == 0


def test_a_batch_with_no_pseudo_label_is_harmless():
    state, metrics = step(pseudo_labels=[255] * 4, negatives=[[0, 0, 0]] * 4)
    assert metrics["loss"] == pytest.approx(HUMAN / 3)
    assert np.isfinite(state.nets["segmenter"].params)


def test_tau_n_above_tau_p_is_refused():
    with pytest.raises(UserError, match=r"tau_n \(0.6\) is above spns.tau_p \(0.5\)"):
        dataclasses.replace(METHOD, tau_n=0.6)
