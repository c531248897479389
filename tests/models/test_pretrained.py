import functools
import json
import sys

import huggingface_hub
import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import traverse_util
from huggingface_hub.errors import LocalEntryNotFoundError

from semseg_jax.errors import UserError
from semseg_jax.models.pretrained import with_pretrained
from semseg_jax.models.segmenter import BACKBONES, Architecture
from tests.references import timm_features

# resnet10_slim: our unit, torchvision's convolution and norm, and the kernel's shape there.
SLIM = [
    ("1", "conv1", "bn1", (16, 3, 7, 7)),
    ("layer1_0/1", "layer1.0.conv1", "layer1.0.bn1", (16, 16, 3, 3)),
    ("layer1_0/2", "layer1.0.conv2", "layer1.0.bn2", (16, 16, 3, 3)),
    ("layer2_0/1", "layer2.0.conv1", "layer2.0.bn1", (32, 16, 3, 3)),
    ("layer2_0/2", "layer2.0.conv2", "layer2.0.bn2", (32, 32, 3, 3)),
    ("layer2_0/downsample", "layer2.0.downsample.0", "layer2.0.downsample.1", (32, 16, 1, 1)),
    ("layer3_0/1", "layer3.0.conv1", "layer3.0.bn1", (64, 32, 3, 3)),
    ("layer3_0/2", "layer3.0.conv2", "layer3.0.bn2", (64, 64, 3, 3)),
    ("layer3_0/downsample", "layer3.0.downsample.0", "layer3.0.downsample.1", (64, 32, 1, 1)),
    ("layer4_0/1", "layer4.0.conv1", "layer4.0.bn1", (128, 64, 3, 3)),
    ("layer4_0/2", "layer4.0.conv2", "layer4.0.bn2", (128, 128, 3, 3)),
    ("layer4_0/downsample", "layer4.0.downsample.0", "layer4.0.downsample.1", (128, 64, 1, 1)),
]
NORM_LEAVES = [
    ("params", "scale", "weight"),
    ("params", "bias", "bias"),
    ("batch_stats", "mean", "running_mean"),
    ("batch_stats", "var", "running_var"),
]


@functools.cache
def abstract_variables(backbone):
    return jax.eval_shape(Architecture(backbone).build(3).initial_variables, jax.random.key(0))


def load(source, backbone="resnet10_slim"):
    return with_pretrained(abstract_variables(backbone), BACKBONES[backbone].module, str(source))


def saved(tensors, folder):
    safetensors.numpy.save_file(tensors, folder / "weights.safetensors")
    return folder / "weights.safetensors"


@pytest.fixture
def tensors():
    """An image classifier's state dict."""
    random = np.random.default_rng(0)
    found = {"fc.weight": np.ones((10, 128), np.float32), "fc.bias": np.ones(10, np.float32)}
    for _, conv, norm, shape in SLIM:
        found[f"{conv}.weight"] = random.random(shape, np.float32)
        found |= {f"{norm}.{leaf}": random.random(shape[0], np.float32) for *_, leaf in NORM_LEAVES}
        found[f"{norm}.num_batches_tracked"] = np.array(7)
    return found


def assert_holds(variables, tensors):
    flat = traverse_util.flatten_dict(variables, sep="/")
    for unit, conv, norm, _ in SLIM:
        kernel = flat.pop(f"params/backbone/{unit}/conv/kernel")
        np.testing.assert_array_equal(np.einsum("hwio->oihw", kernel), tensors[f"{conv}.weight"])
        for collection, ours, theirs in NORM_LEAVES:
            loaded = flat.pop(f"{collection}/backbone/{unit}/norm/{ours}")
            np.testing.assert_array_equal(loaded, tensors[f"{norm}.{theirs}"])
    head = abstract_variables("resnet10_slim")["params"]["head"]
    assert flat == traverse_util.flatten_dict({"params": {"head": head}}, sep="/")


def assert_refused(source, cause):
    with pytest.raises(UserError) as refusal:
        load(source)
    for words in (str(source), cause, "model.weights", "hub name", ".safetensors or .pth file", "`none`"):
        assert words in str(refusal.value)


@pytest.mark.parametrize("prefix", ["", "module.", "backbone.", "module.backbone."])
def test_a_file_in_torchvisions_naming_fills_the_backbone_alone(tensors, tmp_path, prefix):
    assert_holds(load(saved({prefix + name: tensor for name, tensor in tensors.items()}, tmp_path)), tensors)


def test_a_missing_tensor_is_named(tensors, tmp_path):
    del tensors["layer2.0.bn1.running_var"]
    assert_refused(saved(tensors, tmp_path), "layer2.0.bn1.running_var is missing")


def test_an_extra_tensor_is_named(tensors, tmp_path):
    tensors["layer1.1.conv1.weight"] = tensors["layer1.0.conv1.weight"].copy()
    assert_refused(saved(tensors, tmp_path), "layer1.1.conv1.weight has no place")


def test_a_misshapen_tensor_is_named(tensors, tmp_path):
    tensors["conv1.weight"] = np.zeros((16, 1, 7, 7), np.float32)
    assert_refused(saved(tensors, tmp_path), "conv1.weight has another shape, (16, 1, 7, 7)")


@pytest.mark.parametrize("name", ["absent.safetensors", "absent.pth"])
def test_a_missing_file_is_named(tmp_path, name):
    assert_refused(tmp_path / name, "there is no file")


@pytest.mark.parametrize("kept", [0, 100, -100])
def test_a_damaged_file_is_named(tensors, tmp_path, kept):
    path = saved(tensors, tmp_path)
    path.write_bytes(path.read_bytes()[:kept])
    assert_refused(path, "is damaged")


@pytest.mark.parametrize("error", [LocalEntryNotFoundError, ConnectionError, TimeoutError])
def test_an_unreachable_hub_is_named(monkeypatch, error):
    def fail(*arguments, **options):
        raise error("no connection")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    assert_refused("timm/resnet18.a1_in1k", f"could not be fetched from huggingface.co ({error.__name__})")


def test_a_pth_file_without_pytorch_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "weights.pth").touch()
    with pytest.raises(UserError, match="pip install torch"):
        load(tmp_path / "weights.pth")


@pytest.mark.parametrize(
    "backbone",
    [
        name if name.endswith(("101", "b7", "l2")) else pytest.param(name, marks=pytest.mark.full)
        for name in timm_features.LARGE
    ],
)
def test_names_and_shapes_are_those_of_the_pretrained_file(tmp_path, monkeypatch, backbone):
    """The loader refuses any tensor on either side that has no match, so loading is the comparison."""
    with np.load(timm_features.STORED) as file:
        shapes = json.loads(file[backbone].item())
    zeros = {name: np.broadcast_to(np.float32(0), shape) for name, shape in shapes.items()}
    monkeypatch.setattr(safetensors.numpy, "load_file", lambda path: zeros)
    leaves = jax.tree.leaves(load(saved({}, tmp_path), backbone))
    top = ("classifier.", "aux_classifier.", "conv_head.", "bn2.")
    wanted = [name for name in shapes if not name.startswith(top) and not name.endswith("num_batches_tracked")]
    assert sum(isinstance(leaf, np.ndarray) for leaf in leaves) == len(wanted) > 300


@pytest.mark.full
def test_the_backbone_of_a_whole_segmenter_loads_from_a_pth_file(tensors, tmp_path):
    torch = pytest.importorskip("torch")
    state = {f"backbone.{name}": torch.tensor(value) for name, value in tensors.items() if not name.startswith("fc.")}
    state |= {f"{head}.4.weight": torch.ones(21, 256, 1, 1) for head in ("classifier", "aux_classifier")}
    torch.save(state, tmp_path / "deeplabv3.pth")
    assert_holds(load(tmp_path / "deeplabv3.pth"), tensors)


@pytest.fixture(scope="module", params=timm_features.WEIGHTS)
def pretrained(request):
    variables = load(timm_features.WEIGHTS[request.param], request.param)
    return request.param, {collection: tree["backbone"] for collection, tree in variables.items()}


@pytest.mark.full
@pytest.mark.parametrize("size", timm_features.SIZES, ids=["odd", "even"])
@pytest.mark.parametrize("output_stride", timm_features.OUTPUT_STRIDES)
def test_pretrained_features_equal_timms(pretrained, output_stride, size):
    backbone, variables = pretrained
    apply = functools.partial(
        BACKBONES[backbone].module.apply, train=False, output_stride=output_stride, refine=lambda stage, x: x
    )
    with jax.default_matmul_precision("highest"):  # A GPU would round float32 products to ten bits.
        maps = [np.asarray(feature.values) for feature in jax.jit(apply)(variables, timm_features.image(size))]
    key = timm_features.key(backbone, output_stride, size)
    with np.load(timm_features.STORED) as file:
        shapes, expected = file[f"{key}_shapes"], file[key]
    assert [list(feature.shape) for feature in maps] == shapes.tolist()
    found = np.stack([timm_features.sample(feature) for feature in maps])
    assert (np.abs(found - expected).max(-1) / np.abs(expected).max(-1)).max() < 1e-4
