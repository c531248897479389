"""A trained model: all that prediction needs, and its folder of safetensors and JSON."""

import dataclasses
import functools
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from flax import traverse_util

from semseg_jax import devices
from semseg_jax.data.classes import Classes
from semseg_jax.errors import UserError, require
from semseg_jax.evaluation.predictor import Predictor, PredictSettings
from semseg_jax.models.segmenter import Architecture
from semseg_jax.settings import from_section
from semseg_jax.state import Variables
from semseg_jax.storage import atomic, read_json, write_json

FORMAT = 1


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    architecture: Architecture
    classes: Classes
    variables: Variables = dataclasses.field(repr=False)
    settings: PredictSettings
    long_side: int
    precision: str  # of training

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.classes.names

    @functools.cached_property
    def predictor(self) -> Predictor:
        dtype = devices.fastest_precision() if self.precision == "bfloat16" else "float32"
        variables = jax.device_put(self.variables, jax.local_devices()[0])
        return Predictor(self.architecture.build(len(self.classes), dtype), variables, self.settings, self.long_side)

    def predict(self, image: np.ndarray) -> np.ndarray:
        """An RGB image, uint8 [H, W, 3] -> indices into `class_names`, uint8 [H, W]."""
        image = np.asarray(image)
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise ValueError(f"predict takes an RGB image, uint8 [H, W, 3], not {image.dtype} {list(image.shape)}.")
        return self.predictor.predict(image)

    def with_settings(self, **changes: Any) -> "Model":
        """The same model with other `scales`, `flip` or `tile`."""
        return dataclasses.replace(self, settings=dataclasses.replace(self.settings, **changes))

    def digest(self) -> str:
        """Differs between any two models that could predict differently."""
        description = self._description()
        del description["architecture"]["weights"]  # Where the first weights lay makes no difference now.
        digest = hashlib.sha256(json.dumps(description).encode())
        digest.update(safetensors.numpy.save(self._tensors()))
        return digest.hexdigest()

    def save(self, folder: Path) -> None:
        with atomic(folder) as partial:
            write_json(partial / "model.json", self._description())
            (partial / "weights.safetensors").write_bytes(safetensors.numpy.save(self._tensors()))

    def _tensors(self) -> dict[str, np.ndarray]:
        flat = traverse_util.flatten_dict(self.variables, sep="/")
        return {name: np.asarray(value, order="C") for name, value in flat.items()}

    def _description(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "architecture": dataclasses.asdict(self.architecture),
            "classes": dataclasses.asdict(self.classes),
            "predict": dataclasses.asdict(self.settings),
            "long_side": self.long_side,
            "precision": self.precision,
        }

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Model":
        folder = Path(path).expanduser()
        folder = folder if (folder / "model.json").exists() else folder / "model"
        require(
            (folder / "model.json").exists(),
            f"There is no trained model in {path}. Give the work directory of a finished run; "
            "to finish one that was stopped, repeat its command.",
        )
        stored = read_json(folder / "model.json")
        require(
            stored.get("format") == FORMAT,
            f"{folder} is in format {stored.get('format')}, and this release reads {FORMAT}. Upgrade semseg-jax.",
        )
        try:
            tensors = safetensors.numpy.load_file(folder / "weights.safetensors")
        except (OSError, safetensors.SafetensorError) as error:
            raise UserError(f"{folder / 'weights.safetensors'} is missing or damaged. Copy it again.") from error
        return cls(
            from_section(Architecture, stored["architecture"]),
            Classes.from_json(stored["classes"]),
            traverse_util.unflatten_dict(tensors, sep="/"),
            from_section(PredictSettings, stored["predict"]),
            stored["long_side"],
            stored["precision"],
        )
