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

from semseg_jax.export.canvases import Canvases
from semseg_jax.export.check import Runner
from semseg_jax.export.onnx_frame import OPSET, frame


def serialize(canvases: Canvases, metadata: Mapping[str, Any]) -> bytes:
    model = jax2onnx.to_onnx(
        canvases.portable,
        [jax.ShapeDtypeStruct((canvases.side, canvases.side, 3), np.float32), jax.ShapeDtypeStruct((2,), np.int32)],
        model_name="semseg_jax",
        opset=OPSET,
        input_names=["square", "size"],
        output_names=["probabilities"],
    )
    _drop_identities(model.graph, {})
    _drop_unread_constants(model.graph)
    frame(model.graph, canvases.side, canvases.model.long_side, len(canvases.model.classes.names))
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    content: bytes = model.SerializeToString()
    return content


def load(path: Path) -> Runner:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda image: tuple(session.run(["labels", "confidence"], {"image": image}))


def _drop_identities(graph: onnx.GraphProto, sources: dict[str, str]) -> None:
    """jax2onnx puts one on each weight that enters a branch, and onnxruntime's optimiser then loses some of them."""
    outputs, dropped = {output.name for output in graph.output}, []
    for index, node in enumerate(graph.node):
        node.input[:] = [sources.get(name, name) for name in node.input]
        if node.op_type == "Identity" and node.output[0] not in outputs:
            sources[node.output[0]] = node.input[0]
            dropped.append(index)
        for field in node.attribute:
            if field.HasField("g"):
                _drop_identities(field.g, dict(sources))
    for index in reversed(dropped):
        del graph.node[index]


def _drop_unread_constants(graph: onnx.GraphProto) -> set[str]:
    """jax2onnx leaves them in loops, and onnxruntime prints a warning for each. Returns the names that are read."""
    read = {output.name for output in graph.output}
    for node in graph.node:
        read.update(node.input, *(_drop_unread_constants(field.g) for field in node.attribute if field.HasField("g")))
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in read:
            del graph.initializer[index]
    return read
