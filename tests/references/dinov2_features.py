"""Stores samples of DINOv2's features in `transformers`, and the tensors' names and shapes at every size.

python -m tests.references.dinov2_features

PyTorch is imported only where it runs: the tests take the slim network's weights from here, and need NumPy alone.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy

from tests.references.timm_features import image, sample

STORED = Path(__file__).with_name("dinov2_features.npz")
WEIGHTS = {"dinov2_small": "facebook/dinov2-small", "dinov2_base": "facebook/dinov2-base"}
LAYOUTS = {  # width, heads, taps
    "dinov2_slim": (48, 3, (1, 2, 3, 4)),
    "dinov2_small": (384, 6, (3, 6, 9, 12)),
    "dinov2_base": (768, 12, (3, 6, 9, 12)),
    "dinov2_large": (1024, 16, (5, 12, 18, 24)),
}
SIZES = ((98, 98), (70, 560))  # The second shrinks the position embeddings one way, and stretches them the other.


def key(backbone, size):
    return f"{backbone}_{size[0]}x{size[1]}"


def random_weights(shapes):
    """Large enough that every tensor shows in the features."""
    random = np.random.RandomState(0)
    deviations = {name: np.prod(shape[1:]) ** -0.5 if name.endswith("weight") else 1 for name, shape in shapes.items()}
    return {name: random.normal(0, deviations[name], shapes[name]).astype(np.float32) for name in sorted(shapes)}


def configuration(backbone):
    from transformers import Dinov2Config

    width, heads, taps = LAYOUTS[backbone]
    return Dinov2Config(hidden_size=width, num_attention_heads=heads, num_hidden_layers=taps[-1], image_size=518)


def file_shapes(backbone):
    """Under the names in a saved file, which are not those of the modules."""
    import torch
    from transformers import Dinov2Model
    from transformers.core_model_loading import revert_weight_conversion

    with torch.device("meta"):
        model = Dinov2Model(configuration(backbone))
    return {name: list(tensor.shape) for name, tensor in revert_weight_conversion(model, model.state_dict()).items()}


def features(backbone, source):
    import torch
    from transformers import Dinov2Backbone

    model = Dinov2Backbone.from_pretrained(source, out_indices=list(LAYOUTS[backbone][2])).eval()
    for size in SIZES:
        with torch.no_grad():
            maps = model(torch.tensor(image(size)).permute(0, 3, 1, 2)).feature_maps
        yield key(backbone, size), np.stack([sample(y.permute(0, 2, 3, 1).numpy()) for y in maps])


def results():
    for backbone in LAYOUTS:
        yield backbone, json.dumps(file_shapes(backbone)).encode()
    with tempfile.TemporaryDirectory() as folder:
        configuration("dinov2_slim").save_pretrained(folder)
        safetensors.numpy.save_file(random_weights(file_shapes("dinov2_slim")), Path(folder, "model.safetensors"))
        for backbone, source in {"dinov2_slim": folder, **WEIGHTS}.items():
            yield from features(backbone, source)


if __name__ == "__main__":
    np.savez_compressed(STORED, **dict(results()))
