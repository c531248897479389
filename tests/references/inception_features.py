"""Stores Inception-v3's pooled features: timm's with its own weights, and both variants' with seeded weights.

python -m tests.references.inception_features

PyTorch is imported only where it runs: the tests take the inputs and the weights from here, and need NumPy alone.
"""

import json
from pathlib import Path
from unittest import mock

import numpy as np

STORED = Path(__file__).with_name("inception_features.npz")
HUB_NAME = "timm/inception_v3.tv_in1k"
SIZES = ((64, 97), (700, 250))  # The second shrinks along one axis, where antialiasing would show.


def images():
    """uint8 RGB: coloured squares under noise."""
    random = np.random.RandomState(0)
    for height, width in SIZES:
        squares = random.randint(192, size=(height, width, 3))[np.arange(height) // 24][:, np.arange(width) // 24]
        yield (squares + random.randint(64, size=squares.shape)).astype(np.uint8)


def stored_shapes():
    """Of torchvision's tensors, without the classifiers."""
    with np.load(STORED) as stored:
        return json.loads(stored["shapes"].item())


def seeded_tensors(shapes):
    """Scaled so that the signal neither dies nor explodes on its way through the network."""
    random = np.random.RandomState(0)

    def draw(name, shape):
        uniform = random.uniform(-1, 1, shape).astype(np.float32)
        if name.endswith("conv.weight"):
            return uniform * np.float32(np.sqrt(6 / np.prod(shape[1:])))
        return 1 + uniform / 2 if name.endswith(("bn.weight", "running_var")) else uniform / 10

    return {name: draw(name, shape) for name, shape in shapes.items()}


def inputs():
    import torch

    pixels = [torch.tensor(image).permute(2, 0, 1)[None] / 255 for image in images()]
    resized = [torch.nn.functional.interpolate(x, (299, 299), mode="bilinear", align_corners=False) for x in pixels]
    return torch.cat(resized) * 2 - 1


def pretrained():
    import timm

    model = timm.create_model(HUB_NAME.removeprefix("timm/"), pretrained=True, num_classes=0).eval()
    assert model.pretrained_cfg["mean"] == model.pretrained_cfg["std"] == (0.5, 0.5, 0.5)  # which gives [-1, 1]
    yield "timm", model(inputs()).numpy()


def seeded():
    import torch
    from torch.nn import functional
    from torchvision.models import Inception3

    model = Inception3(aux_logits=False, init_weights=False).eval()
    model.fc = torch.nn.Identity()
    shapes = {name: list(tensor.shape) for name, tensor in model.state_dict().items() if tensor.ndim}
    model.load_state_dict({name: torch.tensor(tensor) for name, tensor in seeded_tensors(shapes).items()})
    yield "shapes", json.dumps(shapes).encode()
    yield "torchvision", model(inputs()).numpy()

    average = functional.avg_pool2d

    def pool_of_2015(x, **window):
        in_last_block = x.shape[1] == 2048
        return functional.max_pool2d(x, **window) if in_last_block else average(x, **window, count_include_pad=False)

    with mock.patch.object(functional, "avg_pool2d", pool_of_2015):
        yield "2015", model(inputs()).numpy()


if __name__ == "__main__":
    import torch

    with torch.no_grad():
        np.savez_compressed(STORED, **dict(pretrained()), **dict(seeded()))
