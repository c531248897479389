"""The networks and losses of SLNP-GAN, at their smallest."""

import dataclasses
from math import exp, log
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from semseg_jax.data.layouts import layout_fields
from semseg_jax.methods.slnp_gan import LEVELS, SlnpGan
from semseg_jax.models.generators import GeneratorShape, InstanceAttention, Layout
from semseg_jax.models.image_discriminator import Verdict
from semseg_jax.models.synthesis_layers import average_pool, to_signed
from semseg_jax.models.vae import Vae
from semseg_jax.ops.losses import LabelLoss
from semseg_jax.ops.optimizers import Optimizer
from semseg_jax.ops.resize import FeatureMap
from tests.fixtures import scene

KEY, SIZE = jax.random.key(0), (64, 80)
SGD = Optimizer("sgd", 1.0, momentum=0.0, schedule="constant")
SMALL = {"width": 4, "global_blocks": 1, "local_blocks": 1, "instances": 4, "discriminator_width": 2}
METHOD = SlnpGan(
    SIZE, "float32", optax.sgd(1.0), 9, None, LabelLoss((16, 4, 1), 0.5), **SMALL, discriminator_optimizer=SGD
)
NOISE = jax.random.normal(KEY, (2, 1, 2, 100))


def layout_of(seed):
    fields = layout_fields(scene(seed)[1], None, SIZE)
    return METHOD.shape.layout(fields["label"][None], fields["instances"][None])


@pytest.fixture(scope="module")
def state():
    return METHOD.init(KEY, {"prior": Vae(4).initial_variables(KEY)})


def draw(state, layout, noise, shape=METHOD.shape, prior=True):
    variables = state.nets["generators"].variables, state.extras["prior"] if prior else {}
    return jax.jit(shape.draw, static_argnums=4)(*variables, layout, noise, "float32")


def test_both_images_respond_to_the_noise_the_labels_and_the_prior(state):
    plain = draw(state, layout_of(0), NOISE[0])
    assert [image.shape for image in plain.images] == [(1, 32, 40, 3), (1, 64, 80, 3)]
    changes = (layout_of(0), NOISE[1]), (layout_of(1), NOISE[0]), (layout_of(0), NOISE[0], METHOD.shape, False)
    for change in changes:
        for before, after in zip(plain.images, draw(state, *change).images, strict=True):
            assert np.abs(before - after).mean() > 0.01


def test_padded_instance_slots_change_nothing(state):
    """The map has three instances. The weights do not depend on the number of slots."""
    tight, padded = (draw(state, layout_of(0), NOISE[0], dataclasses.replace(METHOD.shape, slots=n)) for n in (3, 32))
    np.testing.assert_allclose(tight.images[1], padded.images[1], atol=1e-4)
    assert not padded.attention[..., 3:].any()
    cut = draw(state, layout_of(0), NOISE[0], dataclasses.replace(METHOD.shape, slots=2))
    assert np.abs(cut.images[1] - tight.images[1]).max() > 0.01


def test_attention_against_its_formulas():
    random = np.random.default_rng(0)
    instances = random.choice([0, 1, 2, 200], (16, 16)).repeat(3, 0)[:16].astype(np.uint8)  # 200 has no slot.
    instances[:2, :2] = 200
    class_of = np.zeros(256, int)
    class_of[[0, 1, 2, 200]] = 2, 0, 2, 1
    layout = Layout.of(jnp.asarray(class_of[instances][None]), jnp.asarray(instances[None]), 4)
    y0, mu1 = random.normal(size=(2, 1, 8, 8, 5)).astype(np.float32)
    (largest, context, weights), variables = InstanceAttention(4).init_with_output(KEY, y0, mu1, layout)

    masks = [(instances == i).reshape(8, 2, 8, 2).any((1, 3)) for i in range(3)]
    dense, table = variables["params"]["Conv_0"], np.asarray(variables["params"]["Embed_0"]["embedding"])
    joined = np.stack([np.concatenate([table[class_of[i]], mu1[0][mask].mean(0)]) for i, mask in enumerate(masks)])
    v = joined @ np.asarray(dense["kernel"][0, 0]) + np.asarray(dense["bias"])
    w = np.exp(y0[0] @ v.T) / np.exp(y0[0] @ v.T).sum(-1, keepdims=True)
    c = [np.where(mask[..., None], (w @ v)[mask].mean(0), -np.inf) for mask in masks]
    np.testing.assert_allclose(weights[0, ..., :3], w, atol=1e-5)
    np.testing.assert_allclose(context[0], w @ v, atol=1e-5)
    np.testing.assert_allclose(largest[0], np.nan_to_num(np.max(c, axis=0), neginf=0), atol=1e-5)


def test_instances_are_numbered_from_the_largest():
    labels = np.array([[1, 1, 1, 1, 0, 0, 0, 255, 255, 2]], np.uint8)
    ids = np.array([[26001, 26001, 26001, 26002, 7, 7, 7, 7, 7, 7]], np.uint16)
    assert layout_fields(labels, None, (1, 10))["instances"].tolist() == [[0, 0, 0, 0, 1, 1, 1, 2, 2, 3]]
    assert layout_fields(labels, ids, (1, 10))["instances"].tolist() == [[0, 0, 0, 3, 1, 1, 1, 2, 2, 4]]


def test_the_score_responds_to_the_label_embedding(state):
    params, layout = {"params": state.nets["discriminators"].params["local"]}, layout_of(0)
    judge = jax.jit(
        lambda histogram: METHOD.discriminator.apply(params, [jnp.ones((1, *SIZE, 3))], layout.labels, histogram)
    )
    plain, other = (judge(histogram)[0].logits for histogram in (layout.histogram, layout.histogram[..., ::-1]))
    assert plain.shape == (1, 8, 10)
    assert np.abs(plain - other).mean() > 1e-3


def test_losses_by_hand():
    def verdict(logit, *features):
        return Verdict(jnp.array([logit]), [jnp.array(layer) for layer in features])

    def softplus(x):
        return log(1 + exp(x))

    levels = [
        (verdict(1.0, [1.0, 2.0], [0.0]), verdict(-2.0, [2.0, 0.0], [0.5])),
        (verdict(0.5, [1.0, 1.0], [3.0]), verdict(0.0, [1.0, 1.0], [-1.0])),
    ]
    adv, features = softplus(2) + log(2), (1.5 + 0.5) / 2 + (0 + 4) / 2
    d = (softplus(-1) + softplus(-2)) / 2 + (softplus(-0.5) + log(2)) / 2
    expected = {"loss": adv + 10 * features, "loss_adv": adv, "loss_features": features, "loss_d": d}
    assert jax.tree.map(float, METHOD.losses(levels)) == pytest.approx(expected)


def test_the_further_terms_by_hand():
    """The three pixels weigh 1, 4 and, being ignored, 1. The perceiver's one map is its input, in 0..255."""
    perceiver = SimpleNamespace(features=lambda variables, images: [FeatureMap(images, 1)])
    method = dataclasses.replace(METHOD, perceiver=perceiver, w_pixels=2.0, w_perceptual=3.0)
    labels, real, fake = jnp.array([[[0, 2, 255]]]), jnp.ones((1, 1, 3, 1)), jnp.array([1, 0.5, -1]).reshape(1, 1, 3, 1)
    terms = method.further_terms(SimpleNamespace(extras={"perceiver": {}}), labels, (real, real), (real, fake))
    distance = (4 * 0.5 + 2) / 6
    assert list(terms) == [
        ("loss_pixels", 2, pytest.approx(distance)),
        ("loss_perceptual", 3, pytest.approx(distance / 2)),
    ]


@pytest.mark.full
def test_each_side_steps_along_its_own_gradient(state):
    pairs = {name: field[None] for name, field in layout_fields(scene(0)[1], None, SIZE).items()}
    pairs["image"] = np.random.default_rng(0).integers(0, 256, (1, *SIZE, 3), np.uint8)
    g, d = (state.nets[name].params for name in ("generators", "discriminators"))

    def loss(g, d, name):
        layout, real, noise = layout_of(0), to_signed(pairs["image"]), jax.random.normal(KEY, (1, 2, 100))
        drawn = METHOD.shape.draw({"params": g}, state.extras["prior"], layout, noise, "float32")
        return METHOD.losses(METHOD.judge(d, layout, (average_pool(real, 2), real), drawn.images))[name]

    after, _ = jax.jit(METHOD.update)(state, {"labeled": pairs}, KEY)
    expected = jax.jit(lambda g, d: (jax.grad(loss)(g, d, "loss"), jax.grad(loss, 1)(g, d, "loss_d")))(g, d)
    steps = jax.tree.map(
        jnp.subtract, (g, d), tuple(after.nets[name].params for name in ("generators", "discriminators"))
    )
    for step, gradient in zip(jax.tree.leaves(steps), jax.tree.leaves(expected), strict=True):
        assert np.abs(gradient).max() > 0  # Every weight has a part in the result.
        np.testing.assert_allclose(step, gradient, atol=1e-5 + 1e-3 * np.abs(gradient).max())
    assert after.nets["discriminators"].params.keys() == set(LEVELS)
    assert jax.tree.all(jax.tree.map(np.array_equal, after.extras, state.extras))


def test_the_vaes_divergence_and_sample():
    variables = jax.tree.map(jnp.zeros_like, Vae(4).initial_variables(KEY))
    variables["params"]["encoder"]["Conv_0"]["bias"] = jnp.repeat(jnp.array([0.5, log(4)]), 100)
    z, divergence = Vae(4).apply(variables, jnp.zeros((1, 64, 64, 3)), jnp.ones((1, 100)), False, method="encode")
    np.testing.assert_allclose(z, 0.5 + 2, rtol=1e-6)
    np.testing.assert_allclose(divergence, 100 * (0.25 + 4 - 1 - log(4)) / 2, rtol=1e-6)


def test_the_papers_shapes():
    shape = GeneratorShape(182, (256, 256), 64, 6, 3, 32)
    variables = jax.eval_shape(shape.initial_variables, KEY)
    drawn = jax.eval_shape(lambda v: shape.draw(v, {}, shape.blank_layout(), NOISE[0], "bfloat16"), variables)
    assert [x.shape[1:] for x in (*drawn.images, drawn.attention)] == [(128, 128, 3), (256, 256, 3), (128, 128, 32)]
    kernels = [leaf.shape for leaf in jax.tree.leaves(variables)]
    assert (kernels.count((3, 3, 512, 512)), kernels.count((3, 3, 128, 128))) == (12, 6)
