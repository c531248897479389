"""The settings, weights and batches that our adversarial step and PyTorch's both start from. NumPy only.

Tensors have our names and layouts: `network/collection/layer.../leaf`, with kernels [k, k, inputs, outputs].
"""

import dataclasses
from pathlib import Path

import numpy as np

STORED = Path(__file__).with_name("adversarial_step.npz")
CLASSES, SIZE, WIDTH, DISCRIMINATOR_WIDTH = 5, (65, 97), 4, 4
STEPS_TAKEN, STEPS_PLANNED = 2, 4  # Momentum, Adam's averages and the decay of the rates show from the second step.
RATE, HEAD_MULTIPLIER, MOMENTUM, DECAY = 0.002, 10.0, 0.9, 0.05
DISCRIMINATOR_RATE, BETAS = 1e-4, (0.9, 0.99)


@dataclasses.dataclass(frozen=True)
class Case:
    depths: tuple[int, int, int, int]
    bottleneck: bool
    head: str
    attention: tuple[int, ...]
    spectral_norm: bool
    discriminator_sees_unlabeled: bool
    freeze_norms: bool
    warmup_steps: int  # before L_semi counts
    # The adversarial weights are far above the papers', so that no term hides under the tolerance.
    w_adv: float
    w_adv_unlabeled: float
    w_semi: float
    threshold: float  # near the median confidence of the random discriminator


CASES = {
    "paper_a": Case(
        depths=(1, 1, 2, 1),
        bottleneck=True,
        head="deeplabv2",
        attention=(3, 4),
        spectral_norm=True,
        discriminator_sees_unlabeled=False,
        freeze_norms=True,
        warmup_steps=0,
        w_adv=30.0,
        w_adv_unlabeled=20.0,
        w_semi=0.7,
        threshold=0.5045,
    ),
    "paper_b": Case(
        depths=(1, 1, 1, 1),
        bottleneck=False,
        head="encoder_decoder",
        attention=(),
        spectral_norm=False,
        discriminator_sees_unlabeled=True,
        freeze_norms=False,
        warmup_steps=1,
        w_adv=3.0,
        w_adv_unlabeled=2.0,
        w_semi=0.7,
        threshold=0.504,
    ),
}


def _unit(name, size, inputs, outputs):
    yield f"segmenter/params/backbone/{name}/conv/kernel", (size, size, inputs, outputs)
    for collection, leaf in ("params", "scale"), ("params", "bias"), ("batch_stats", "mean"), ("batch_stats", "var"):
        yield f"segmenter/{collection}/backbone/{name}/norm/{leaf}", (outputs,)


def _block(name, layers, inputs, projected):
    if projected:
        yield from _unit(f"{name}/downsample", 1, inputs, layers[-1][1])
    for number, (size, outputs) in enumerate(layers, 1):
        yield from _unit(f"{name}/{number}", size, inputs, outputs)
        inputs = outputs


def _attention(name, channels):
    narrow = channels // 8
    for part in ("query", "key", "value", "output"):
        inputs, outputs = (narrow, channels) if part == "output" else (channels, narrow)
        yield f"{name}/{part}/kernel", (1, 1, inputs, outputs)
        yield f"{name}/{part}/bias", (outputs,)
    yield f"{name}/alpha", ()


def _segmenter(case):
    yield from _unit("1", 7, 3, WIDTH)
    channels, taps = WIDTH, [WIDTH]
    for stage, depth in enumerate(case.depths, 1):
        width = WIDTH << (stage - 1)
        layers = [(1, width), (3, width), (1, 4 * width)] if case.bottleneck else [(3, width), (3, width)]
        for index in range(depth):
            yield from _block(f"layer{stage}_{index}", layers, channels, channels != layers[-1][1])
            channels = layers[-1][1]
        if stage in case.attention:
            yield from _attention(f"segmenter/params/after_stage_{stage}", channels)
        taps.append(channels)
    heads = {"": taps[4]} if case.head == "deeplabv2" else {"0": taps[4], "1": taps[1], "2": taps[0]}
    for number, inputs in heads.items():
        yield f"segmenter/params/head/classifier{number}/kernel", (4, 3, 3, inputs, CLASSES)
        yield f"segmenter/params/head/classifier{number}/bias", (4, CLASSES)


def _discriminator(case):
    widths = [CLASSES, *(DISCRIMINATOR_WIDTH << index for index in range(4)), 1]
    for index in range(5):
        yield f"discriminator/params/conv{index}/kernel", (4, 4, widths[index], widths[index + 1])
        yield f"discriminator/params/conv{index}/bias", (widths[index + 1],)
        if case.spectral_norm:
            yield f"discriminator/spectral/norm{index}/conv{index}/kernel/u", (1, widths[index + 1])
            yield f"discriminator/spectral/norm{index}/conv{index}/kernel/sigma", ()


def _draw(random, name, shape):
    """Nothing is left at its initial 0 or 1, where a mistake would have no effect."""
    leaf = name.rpartition("/")[2]
    if leaf == "kernel":
        return random.normal(0, np.prod(shape[:-1]) ** -0.5, shape)
    if leaf in ("scale", "var", "alpha", "sigma"):
        return random.uniform(0.5, 1.5, shape)
    return random.normal(0, {"u": 1.0}.get(leaf, 0.2 if name.startswith("segmenter") else 0.01), shape)


def weights(case):
    random = np.random.RandomState(0)
    return {name: _draw(random, name, shape) for name, shape in (*_segmenter(case), *_discriminator(case))}


def _blocks(random, values, side, *channels):
    """Two maps of constant squares, so that places differ after the network has averaged over them."""
    coarse = random.randint(values, size=(2, SIZE[0] // side + 1, SIZE[1] // side + 1, *channels))
    return coarse.repeat(side, 1).repeat(side, 2)[:, : SIZE[0], : SIZE[1]]


def batch(step):
    """The streams' padding differs in place but not in area.

    The method leaves open whether D's loss on both streams' predictions is one mean over all their pixels or the
    average of two means. At equal areas the two agree.
    """
    random, streams = np.random.RandomState(100 + step), {}
    for stream, rows, columns in (("labeled", 50, 78), ("unlabeled", 60, 65)):
        image = _blocks(random, 192, 13, 3) + random.randint(64, size=(2, *SIZE, 3))
        valid = np.ones((2, *SIZE), bool)
        valid[0, rows:] = valid[0, :, columns:] = False
        streams[stream] = {"image": image.astype(np.uint8), "valid": valid}
    ignored = (_blocks(random, 6, 5) == 0) | ~streams["labeled"]["valid"]
    streams["labeled"]["label"] = np.where(ignored, 255, _blocks(random, CLASSES, 20)).astype(np.uint8)
    return streams


def digest(tensor):
    """The norm, a random projection that every entry counts in, and twelve entries."""
    flat, random = np.asarray(tensor, np.float64).ravel(), np.random.RandomState(0)
    entries = flat[random.randint(flat.size, size=12)]
    return np.array([np.linalg.norm(flat), flat @ random.normal(size=flat.size), *entries])


def stored(case_name):
    """`step/kind/name` -> digest. The kinds are `metric`, `gradient`, and `change` since the first weights."""
    with np.load(STORED) as file:
        return dict(zip(file[f"{case_name}_names"].tolist(), file[f"{case_name}_digests"], strict=True))
