"""Stores samples of timm's features, and the tensors' names and shapes in networks too large to test on.

python -m tests.references.timm_features

PyTorch is imported only where it runs: the tests take the inputs and the sampling from here, and need NumPy alone.
"""

import itertools
import json
from pathlib import Path

import numpy as np

STORED = Path(__file__).with_name("timm_features.npz")
WEIGHTS = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "efficientnet_b0": "timm/tf_efficientnet_b0.ns_jft_in1k",
}
SIZES = ((65, 97), (64, 96))  # Lopsided padding is right at odd sizes and wrong at even ones.
OUTPUT_STRIDES = (32, 8)
LARGE = ("resnet101", *(f"efficientnet_{size}" for size in ("b1", "b2", "b3", "b4", "b5", "b6", "b7", "l2")))


def image(size):
    """[1, H, W, 3], already normalised."""
    return np.random.RandomState(0).normal(size=(1, *size, 3)).astype(np.float32)


def sample(feature):
    """Of a map [1, h, w, C]. Deep maps are mostly zeros, so each place's mean over the channels is sampled too."""
    random = np.random.RandomState(0)
    return np.stack([random.choice(values.ravel(), 600) for values in (feature, feature.mean(-1))])


def key(backbone, output_stride, size):
    return f"{backbone}_stride{output_stride}_{size[0]}x{size[1]}"


def features():
    import timm
    import torch

    for (backbone, source), output_stride in itertools.product(WEIGHTS.items(), OUTPUT_STRIDES):
        name = source.removeprefix("timm/")
        model = timm.create_model(name, pretrained=True, features_only=True, output_stride=output_stride).eval()
        for size in SIZES:
            with torch.no_grad():
                maps = [y.permute(0, 2, 3, 1).numpy() for y in model(torch.tensor(image(size)).permute(0, 3, 1, 2))]
            yield key(backbone, output_stride, size), np.stack([sample(y) for y in maps])
            yield f"{key(backbone, output_stride, size)}_shapes", np.array([y.shape for y in maps])


def shapes():
    """Of the pretrained file for each backbone: torchvision's DeepLab-v3 and timm's classifiers."""
    import timm
    import torch
    from torchvision.models.segmentation import deeplabv3_resnet101

    with torch.device("meta"):
        models = {"resnet101": deeplabv3_resnet101(weights=None, weights_backbone=None, aux_loss=True)}
        models |= {name: timm.create_model(f"tf_{name}.ns_jft_in1k") for name in LARGE[1:]}
    for backbone, model in models.items():
        yield backbone, json.dumps({name: list(tensor.shape) for name, tensor in model.state_dict().items()}).encode()


if __name__ == "__main__":
    np.savez_compressed(STORED, **dict(shapes()), **dict(features()))
