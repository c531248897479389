"""What both formats share, and StableHLO, which needs no extra."""

import dataclasses
import json
import sys

import jax
import numpy as np
import pytest

from semseg_jax.errors import UserError
from semseg_jax.export import export, formats, stablehlo_file
from semseg_jax.ops.convolution import uses_products
from tests.export.models import CLASSES, photo, random_model


@pytest.fixture(scope="module")
def model():
    return random_model()


def test_stablehlo_gives_the_mask_of_predict(model, tmp_path, capsys):
    image, products = photo((150, 200)), uses_products()
    export(model.with_settings(scales=(1.0, 1.5)), tmp_path / "m.stablehlo", image, None)
    exported = jax.export.deserialize(bytearray((tmp_path / "m.stablehlo").read_bytes()))
    other = photo((36, 48))[:, ::-1]
    outputs, expected = exported.call(other), model.predict(other)
    assert len(np.unique(expected)) == 3
    assert np.mean(outputs["labels"] == expected) > 0.99
    assert json.loads(np.asarray(outputs["metadata"]).tobytes())["class_names"] == list(CLASSES.names)
    assert exported.platforms == ("cpu", "cuda", "tpu")
    assert "stablehlo.convolution" in exported.mlir_module()
    assert uses_products() == products
    assert "Not inside: predict.scales=(1.0, 1.5)" in capsys.readouterr().out


def test_a_file_that_disagrees_is_not_kept(model, tmp_path, monkeypatch):
    resized = stablehlo_file._resized
    monkeypatch.setattr(stablehlo_file, "_resized", lambda x, size: resized(x, size)[..., ::-1])
    with pytest.raises(UserError, match="disagrees with ours"):
        export(model, tmp_path / "m.stablehlo", None, (150, 200))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("m.tflite", (48, 64), "must end in .onnx or .stablehlo"),
        ("m.stablehlo", None, "Give --size"),
        ("m.stablehlo", (0, 64), "--size must be"),
        ("m.stablehlo", (40_000, 30_000), "--size must be"),
        ("old.onnx", (48, 64), "exists already"),
    ],
)
def test_mistakes_name_their_fix(model, tmp_path, name, size, message):
    (tmp_path / "old.onnx").write_text("mine")
    with pytest.raises(UserError, match=message):
        export(model, tmp_path / name, None, size)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.onnx": "mine"}


def test_a_model_over_two_gigabytes_is_refused(model, tmp_path):
    huge = dataclasses.replace(model, variables={"params": np.broadcast_to(np.float32(0), (2**29,))})
    with pytest.raises(UserError, match=r"2\.00 GB.*smaller model\.backbone"):
        export(huge, tmp_path / "m.stablehlo", None, (48, 64))


def test_a_missing_extra_names_the_install_line(model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax2onnx", None)
    with pytest.raises(UserError, match=r'needs jax2onnx.*pip install "\.\[onnx\]"'):
        export(model, tmp_path / "m.onnx", None, (48, 64))


def test_a_jax_that_jax2onnx_cannot_use_is_named(model, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "EXTRA", ())
    monkeypatch.setitem(sys.modules, "flax.nnx", None)
    with pytest.raises(UserError, match=rf"(?s)cannot run on JAX {jax.__version__}.*pip install"):
        export(model, tmp_path / "m.onnx", None, (48, 64))
