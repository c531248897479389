"""The ONNX file: the network from jax2onnx, in a frame that resizes, with the classes as metadata."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax2onnx
import numpy as np
import onnx
import onnxruntime

from semseg_jax.export.check import Runner
from semseg_jax.export.core import Core
from semseg_jax.export.onnx_frame import OPSET, frame


def serialize(core: Core, metadata: Mapping[str, Any]) -> bytes:
    model = jax2onnx.to_onnx(
        core.portable,
        [jax.ShapeDtypeStruct((*core.size, 3), np.float32)],
        model_name="semseg_jax",
        opset=OPSET,
        input_names=["working"],
        output_names=["probabilities"],
    )
    _drop_unread_constants(model.graph)
    frame(model.graph, core.size, len(core.model.classes.names))
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    content: bytes = model.SerializeToString()
    return content


def load(path: Path) -> Runner:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda image: tuple(session.run(["labels", "confidence"], {"image": image}))


def _drop_unread_constants(graph: onnx.GraphProto) -> set[str]:
    """jax2onnx leaves them in loops, and onnxruntime prints a warning for each. Returns the names that are read."""
    read = {output.name for output in graph.output}
    for node in graph.node:
        read.update(node.input, *(_drop_unread_constants(field.g) for field in node.attribute if field.HasField("g")))
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in read:
            del graph.initializer[index]
    return read
