import functools
import json
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from semseg_jax.errors import UserError
from semseg_jax.models.dinov2 import project
from semseg_jax.models.dpt import Enlarge, Reassemble
from semseg_jax.models.pretrained import with_pretrained
from semseg_jax.models.segmenter import BACKBONES, Architecture
from semseg_jax.ops import attention
from semseg_jax.ops.attention import attend_heads, uses_cudnn
from semseg_jax.ops.resize import FeatureMap
from tests.ops.comparing import assert_close, draw, value_and_gradients
from tests.references import dinov2_features, timm_features

TOLERANCES = [(jnp.float32, 1e-5), (jnp.bfloat16, 3e-2)]


@pytest.fixture(autouse=True)
def exact_products():
    with jax.default_matmul_precision("highest"):  # A GPU would round float32 products to ten bits.
        yield


@functools.cache
def abstract_variables(backbone):
    return jax.eval_shape(Architecture(backbone, head="dpt").build(21).initial_variables, jax.random.key(0))


def stored(key):
    with np.load(dinov2_features.STORED) as file:
        return file[key]


def file_shapes(backbone):
    return json.loads(stored(backbone).item())


def load(backbone, source):
    variables = with_pretrained(abstract_variables(backbone), BACKBONES[backbone].module, str(source))
    return {"params": variables["params"]["backbone"]}


def load_slim(tensors, folder):
    safetensors.numpy.save_file(tensors, folder / "weights.safetensors")
    return load("dinov2_slim", folder / "weights.safetensors")


@pytest.fixture
def tensors():
    return dinov2_features.random_weights(file_shapes("dinov2_slim"))


def taps(backbone, variables, x, refine=lambda stage, x: x):
    return jax.jit(lambda *inputs: BACKBONES[backbone].module.apply(*inputs, False, 32, refine))(variables, x)


def error_against_transformers(backbone, variables, size, dtype=jnp.float32):
    """Of the second image in a batch, so that images cannot leak into each other unseen."""
    x = np.concatenate([draw(1, *size, 3), timm_features.image(size)]).astype(dtype)
    found = np.stack([timm_features.sample(np.float32(tap.values[1:])) for tap in taps(backbone, variables, x)])
    expected = stored(dinov2_features.key(backbone, size))
    return (np.abs(found - expected).max(-1) / np.abs(expected).max(-1)).max()


@pytest.mark.parametrize("size", dinov2_features.SIZES, ids=["square", "wide"])
def test_features_under_random_weights_equal_those_of_transformers(tensors, tmp_path, size):
    assert error_against_transformers("dinov2_slim", load_slim(tensors, tmp_path), size) < 1e-5


def test_bfloat16_features_are_close(tensors, tmp_path):
    assert error_against_transformers("dinov2_slim", load_slim(tensors, tmp_path), (98, 98), jnp.bfloat16) < 0.05


@pytest.mark.full
@pytest.mark.parametrize("size", dinov2_features.SIZES, ids=["square", "wide"])
@pytest.mark.parametrize(("backbone", "tolerance"), [("dinov2_small", 1e-4), ("dinov2_base", 3e-3)])
def test_pretrained_features_equal_those_of_transformers(backbone, tolerance, size):
    """The base network magnifies rounding: PyTorch's own float32 features lie up to 1e-3 from its float64 ones."""
    assert error_against_transformers(backbone, load(backbone, BACKBONES[backbone].weights), size) < tolerance


@pytest.mark.parametrize("backbone", ["dinov2_base", "dinov2_large"])
def test_names_and_shapes_are_those_of_the_pretrained_file(tmp_path, monkeypatch, backbone):
    zeros = {name: np.broadcast_to(np.float32(0), shape) for name, shape in file_shapes(backbone).items()}
    monkeypatch.setattr(safetensors.numpy, "load_file", lambda path: dict(zeros))
    (tmp_path / "weights.safetensors").touch()
    leaves = jax.tree.leaves(load(backbone, tmp_path / "weights.safetensors"))
    assert sum(isinstance(leaf, np.ndarray) for leaf in leaves) == len(zeros) - 1  # all but the mask token
    module = BACKBONES[backbone].module
    assert (module.width, module.heads, module.taps) == dinov2_features.LAYOUTS[backbone]


@pytest.mark.parametrize(
    ("name", "shape", "fault"),
    [
        ("encoder.layer.3.layer_scale2.lambda1", None, "is missing"),
        ("embeddings.register_tokens", (1, 4, 48), "has no place"),
        ("embeddings.position_embeddings", (1, 257, 48), "has another shape"),
        ("encoder.layer.0.mlp.fc1.weight", (48, 192), "has another shape"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(tensors, tmp_path, name, shape, fault):
    tensors.pop(name, None)
    with pytest.raises(UserError, match=f"{name} {fault}"):
        load_slim(tensors | ({name: draw(*shape)} if shape else {}), tmp_path)


def test_later_stages_read_what_attention_made_of_a_stage(tensors, tmp_path):
    variables, x = load_slim(tensors, tmp_path), draw(1, 28, 42, 3)
    plain = taps("dinov2_slim", variables, x)
    refined = taps("dinov2_slim", variables, x, lambda stage, y: -y if stage == 3 else y)
    same = [np.allclose(a.values, b.values, atol=1e-4) for a, b in zip(plain, refined, strict=True)]
    assert same == [True, True, False, False]
    assert {(tap.values.shape, tap.stride, tap.origin) for tap in plain} == {((1, 2, 3, 48), 14, (6.5, 6.5))}


@pytest.mark.parametrize(("dtype", "tolerance"), TOLERANCES)
def test_a_projection_equals_the_plain_product(dtype, tolerance):
    rows, kernel = draw(7, 5), draw(5, 3)
    ours = value_and_gradients(project, rows.astype(dtype), kernel)
    assert_close(ours, value_and_gradients(jnp.matmul, rows, kernel), tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), TOLERANCES)
@pytest.mark.parametrize("block", [64, 8])
def test_attention_with_heads_equals_jaxs(block, dtype, tolerance):
    inputs = draw(3, 2, 19, 3, 16)
    ours = value_and_gradients(functools.partial(attend_heads, block=block), *inputs.astype(dtype))
    assert_close(ours, value_and_gradients(jax.nn.dot_product_attention, *inputs), tolerance)


def test_attention_over_a_large_tile_never_holds_all_its_scores():
    count, heads = 1 + 74 * 74, 6  # 1024x1024 pixels
    x = jax.ShapeDtypeStruct((1, count, heads, 64), np.float32)
    gradient = jax.jit(jax.grad(lambda *a: attend_heads(*a).sum(), (0, 1, 2))).lower(x, x, x).compile()
    assert gradient.memory_analysis().temp_size_in_bytes < 4 * heads * count**2


@pytest.mark.parametrize(
    ("capability", "dtype", "form", "expected"),
    [
        ("8.0", jnp.bfloat16, "auto", True),
        ("12.0", jnp.bfloat16, "auto", True),
        ("7.5", jnp.bfloat16, "auto", False),
        ("gfx942", jnp.bfloat16, "auto", False),
        ("9.0", jnp.float32, "auto", False),
        ("9.0", jnp.bfloat16, "products", False),
    ],
)
def test_cudnn_is_chosen_only_where_it_runs(monkeypatch, capability, dtype, form, expected):
    monkeypatch.setattr(jax, "devices", lambda: [types.SimpleNamespace(compute_capability=capability)])
    monkeypatch.setenv("SEMSEG_JAX_ATTENTION", form)
    assert uses_cudnn(jnp.dtype(dtype)) is expected


def test_attention_falls_back_when_cudnn_refuses(monkeypatch):
    monkeypatch.setattr(attention, "uses_cudnn", lambda dtype: True)
    inputs = draw(3, 1, 5, 2, 4)  # cuDNN takes no depth of 4.
    assert_close([attend_heads(*jnp.bfloat16(inputs))], [jax.nn.dot_product_attention(*inputs)], 3e-2)


@pytest.mark.parametrize(("backbone", "millions"), [("dinov2_small", 24.8), ("dinov2_base", 97.5)])
def test_under_dpt_it_has_the_published_number_of_weights(backbone, millions):
    assert round(sum(leaf.size for leaf in jax.tree.leaves(abstract_variables(backbone))) / 1e6, 1) == millions


def test_enlarging_equals_a_transposed_convolution():
    x, kernel, bias = draw(2, 3, 5, 6), draw(6, 4, 4, 6), draw(6)
    params = {"conv": {"kernel": kernel.reshape(1, 1, 6, -1)}, "bias": bias}
    ours = jax.jit(Enlarge(4).apply)({"params": params}, FeatureMap(x, 14))
    theirs = jax.lax.conv_transpose(x, kernel.transpose(1, 2, 0, 3)[::-1, ::-1], (4, 4), "VALID") + bias
    assert_close([ours.values], [theirs], 1e-5)


@pytest.mark.parametrize(("wanted", "stride"), [(4, 3.5), (8, 7), (16, 14), (32, 28)])
def test_a_reassembled_tap_stays_where_it_was_in_the_image(wanted, stride):
    """Under even kernels, the response to one patch is centred on that patch."""
    tap = FeatureMap(jnp.zeros((1, 9, 11, 1)).at[0, 4, 5].set(1), 14, (6.5, 6.5))
    module = Reassemble(wanted, 1, 1)
    shapes = jax.eval_shape(module.init, jax.random.key(0), tap)
    level = jax.jit(module.apply)(jax.tree.map(lambda leaf: np.full(leaf.shape, float(leaf.ndim > 1)), shapes), tap)
    response = np.asarray(level.values[0, :, :, 0])
    centre = (np.indices(response.shape) * response).sum((1, 2)) / response.sum()
    assert level.stride == stride
    np.testing.assert_allclose(level.origin + stride * centre, 6.5 + 14 * np.array([4, 5]))
