from math import log

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from semseg_jax.ops.losses import LabelLoss, binary_cross_entropy, cross_entropy

# Four pixels. Their true classes have probabilities 0.5, 0.2 and 0.9, and the last is ignored.
LOGITS = jnp.log(jnp.array([[[[0.5, 0.25, 0.25], [0.6, 0.2, 0.2], [0.9, 0.05, 0.05], [0.1, 0.1, 0.8]]]])) + 3
LABELS = jnp.array([[[0, 1, 0, 255]]], jnp.uint8)


def test_cross_entropy_leaves_out_ignored_pixels():
    assert LabelLoss((1, 1, 1))(LOGITS, LABELS) == pytest.approx(-(log(0.5) + log(0.2) + log(0.9)) / 3)


def test_class_weights_are_a_power_of_frequency():
    # Frequencies 0.64, 0.04 and 0.32 give the first two classes the weights 1.25 and 5.
    expected = -(1.25 * log(0.5) + 5 * log(0.2) + 1.25 * log(0.9)) / 7.5
    assert LabelLoss((64, 4, 32), class_balance=0.5)(LOGITS, LABELS) == pytest.approx(expected)


def test_a_class_without_pixels_leaves_the_loss_finite():
    assert LabelLoss((1, 1, 0), class_balance=1.0)(LOGITS, LABELS) == pytest.approx(-log(0.5 * 0.2 * 0.9) / 3)


@pytest.mark.parametrize(
    ("threshold", "share", "kept"),
    [(0.7, 0.1, [0.5, 0.2]), (0.1, 0.1, [0.2]), (0.1, 0.6, [0.5, 0.2]), (0.1, 1.0, [0.5, 0.2, 0.9])],
)
def test_ohem_keeps_unsure_pixels_and_at_least_a_share(threshold, share, kept):
    loss = LabelLoss((1, 1, 1), ohem_threshold=threshold, ohem_share=share)
    assert loss(LOGITS, LABELS) == pytest.approx(-np.log(kept).mean())


@pytest.mark.parametrize("loss", [LabelLoss((1, 1, 1)), LabelLoss((1, 1, 1), 0.5, 0.7)])
def test_nothing_labelled_gives_zero_and_no_gradient(loss):
    value, gradient = jax.value_and_grad(loss)(LOGITS, jnp.full_like(LABELS, 255))
    assert value == 0
    assert (gradient == 0).all()


def test_masked_cross_entropy_divides_by_the_count_of_kept_pixels():
    mask = jnp.array([[[True, False, False, True]]])
    assert cross_entropy(LOGITS, LOGITS.argmax(-1), mask) == pytest.approx(-(log(0.5) + log(0.8)) / 2)


def test_binary_cross_entropy():
    logits, mask = jnp.array([[[0.0, log(3), 50.0]]]), jnp.array([[[True, True, False]]])
    assert binary_cross_entropy(logits, True, mask) == pytest.approx(-(log(0.5) + log(0.75)) / 2)
    assert binary_cross_entropy(logits, False, mask) == pytest.approx(-(log(0.5) + log(0.25)) / 2)


def test_the_jaccard_loss_by_hand():
    """Class 2 is predicted but not present, and the last pixel is ignored."""
    logits = jnp.log(jnp.array([[[[0.5, 0.3, 0.2], [0.1, 0.8, 0.1], [0.4, 0.4, 0.2], [0.9, 0.05, 0.05]]]]))
    labels = jnp.array([[[0, 1, 1, 255]]], jnp.uint8)
    with_it, without = (float(LabelLoss((1, 1, 1), jaccard=weight)(logits, labels)) for weight in (2.0, 0.0))
    assert with_it - without == pytest.approx(2 * (1 - (0.5 / (1.5 + 1) + 1.2 / (2.3 + 1)) / 2), rel=1e-5)
