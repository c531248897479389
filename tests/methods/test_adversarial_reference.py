"""Two steps of `Adversarial.update` against the stored results of tests/references/torch_adversarial.py.

Both sides run in float64. In float32, rounding moves a ReLU or a trusted pixel across its threshold on some machines,
and a tolerance that allowed for it would hide real mistakes.
"""

import dataclasses

import jax
import numpy as np
import optax
import pytest
from flax import traverse_util

from semseg_jax.methods.adversarial import Adversarial
from semseg_jax.models.heads import DeepLabV2, EncoderDecoder
from semseg_jax.models.resnet import ResNet
from semseg_jax.models.segmenter import Segmenter
from semseg_jax.ops.losses import LabelLoss
from semseg_jax.ops.optimizers import Optimizer
from semseg_jax.state import Net, State
from tests.references import adversarial_cases as cases

# Shares of each tensor's norm. ImageNet's mean stays in float32, and so do the scores of paper A's attention.
TOLERANCES = {"paper_a": 1e-4, "paper_b": 2e-6}


class Recording(Optimizer):
    """Keeps the last gradients as the first part of its state."""

    def build(self, steps):
        record = optax.GradientTransformation(lambda params: params, lambda gradients, *_: (gradients, gradients))
        return optax.chain(record, super().build(steps))


def method_of(case, dtype="float64"):
    head = {"deeplabv2": DeepLabV2, "encoder_decoder": EncoderDecoder}[case.head](cases.CLASSES, 0)
    sgd = Recording(
        "sgd",
        cases.RATE,
        cases.HEAD_MULTIPLIER,
        cases.MOMENTUM,
        weight_decay=cases.DECAY,
        freeze_norms=case.freeze_norms,
    )
    shared = {field.name for field in dataclasses.fields(Adversarial)} & vars(case).keys()
    return Adversarial(
        Segmenter(ResNet(case.depths, case.bottleneck, cases.WIDTH), head, 8, case.attention, dtype),
        sgd.build(cases.STEPS_PLANNED),
        LabelLoss((1,) * cases.CLASSES),
        cases.STEPS_PLANNED,
        semi_start=case.warmup_steps / cases.STEPS_PLANNED,
        discriminator_width=cases.DISCRIMINATOR_WIDTH,
        discriminator_optimizer=Recording("adam", cases.DISCRIMINATOR_RATE, momentum=cases.BETAS[0], b2=cases.BETAS[1]),
        **{name: getattr(case, name) for name in shared},
    )


def state_of(method, weights):
    # Flax's names for the spectral vectors hold slashes of their own.
    nets = traverse_util.unflatten_dict(
        {tuple(k.split("/", 3 if "/spectral/" in k else -1)): v for k, v in weights.items()}
    )
    return State.create(
        segmenter=Net.create(nets["segmenter"], method.optimizer),
        discriminator=Net.create(nets["discriminator"], method.discriminator_optimizer.build(method.steps)),
    )


def digests(method, weights):
    state, update, found = jax.jit(lambda w: state_of(method, w))(weights), jax.jit(method.update), {}
    for step in range(cases.STEPS_TAKEN):
        batch = cases.batch(step)
        for fields in batch.values():
            fields["image"] = fields["image"].astype(method.segmenter.dtype)  # uint8 is normalised in float32.
        state, metrics = jax.device_get(update(state, batch, jax.random.key(0)))
        variables = traverse_util.flatten_dict({name: net.variables for name, net in state.nets.items()}, sep="/")
        found[str(step)] = {
            "metric": metrics,
            "gradient": {name: {"params": net.optimizer_state[0]} for name, net in state.nets.items()},
            "change": {name: value - weights[name] for name, value in variables.items()},
        }
    return {name: cases.digest(value) for name, value in traverse_util.flatten_dict(found, sep="/").items()}


def errors(found, expected):
    def scale(name):
        # Some of attention's gradients are sums that cancel, wholly for K's bias, and leave only rounding.
        return max(expected[name][0], 0.05 if "/gradient/segmenter/params/after_stage" in name else 1e-12)

    return {name: np.abs(found[name] - digest).max() / scale(name) for name, digest in expected.items()}


def beyond(tolerance, found, expected):
    return {name: float(error) for name, error in errors(found, expected).items() if not error <= tolerance}


@pytest.mark.parametrize("form", ["products", "plain"])
@pytest.mark.parametrize("name", cases.CASES)
def test_losses_gradients_and_updates_equal_pytorchs(name, form, monkeypatch):
    monkeypatch.setenv("SEMSEG_JAX_CONVOLUTION", form)
    case, expected = cases.CASES[name], cases.stored(name)
    with jax.enable_x64():
        found = digests(method_of(case), cases.weights(case))
    # PyTorch takes no gradient of a frozen weight. Ours is dropped by the optimizer.
    frozen = {key for key in found if case.freeze_norms and "/gradient/" in key and "/norm/" in key}
    assert found.keys() - frozen == expected.keys()
    assert not beyond(TOLERANCES[name], found, expected)


@pytest.mark.parametrize("name", cases.CASES)
def test_the_threshold_splits_the_pixels(name):
    stored = cases.stored(name)
    assert all(0.25 < stored[f"{step}/metric/trusted_share"][0] < 0.75 for step in range(cases.STEPS_TAKEN))


@pytest.mark.full
@pytest.mark.parametrize("name", cases.CASES)
def test_the_stored_file_is_what_pytorch_computes(name):
    pytest.importorskip("torch")
    from tests.references import torch_adversarial

    found, expected = torch_adversarial.digests(cases.CASES[name]), cases.stored(name)
    assert found.keys() == expected.keys()
    assert not beyond(1e-8, found, expected)
