"""What a recipe works with: it orders stages, and the run keeps each on disk by name."""

import contextlib
import functools
import hashlib
import importlib.metadata
import platform
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from clu import parameter_overview

import semseg_jax
from semseg_jax import devices
from semseg_jax.console import say
from semseg_jax.data import streams
from semseg_jax.data.dataset import Dataset
from semseg_jax.data.settings import DataSettings
from semseg_jax.data.streams import Stream
from semseg_jax.evaluation.model import Model
from semseg_jax.evaluation.predictor import PredictSettings
from semseg_jax.evaluation.scores import Scores, score
from semseg_jax.models.pretrained import with_pretrained
from semseg_jax.models.segmenter import Architecture, Segmenter
from semseg_jax.settings import from_section
from semseg_jax.state import State, Variables
from semseg_jax.storage import read_json, write_json
from semseg_jax.training import loop
from semseg_jax.training.checkpoints import Checkpoints
from semseg_jax.training.logs import Log
from semseg_jax.training.method import Method
from semseg_jax.training.previews import Previews
from semseg_jax.training.settings import TrainSettings
from semseg_jax.training.workdir import Workdir

LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy")


class Run:
    def __init__(self, config: Mapping[str, Any], workdir: Workdir, dataset: Dataset) -> None:
        self.config, self.workdir, self.dataset = config, workdir, dataset
        self.settings = from_section(TrainSettings, config["train"])
        self.data = from_section(DataSettings, config["data"])
        self.architecture = from_section(Architecture, config["model"])
        self.segmenter: Segmenter = self.architecture.build(len(dataset.classes), self.settings.precision)
        self._stages: dict[str, Scores] = {}

    def train(self, stage: str, method: Method, **own_streams: Stream) -> Model:
        """Trains the stage, or goes on with it, or just reads it back. `own_streams` add to the data set's."""
        path = self.workdir.path
        with contextlib.closing(Checkpoints(path / "checkpoints" / stage, self.settings)) as checkpoints:
            state = self._starting_state(stage, method, checkpoints)
            if int(state.step) < method.steps:
                state = self._go_on(stage, method, state, checkpoints, self._streams() | own_streams)
        model, record = self._model(state), path / "stages" / f"{stage}.json"
        if not record.exists():
            split = self.dataset.final_split
            write_json(record, score(model, self.dataset[split], split))
        self._stages[stage] = read_json(record)
        return model

    def finish(self, model: Model) -> None:
        """Saves `model`, which is the last stage's, and then results.json, which marks the run as finished."""
        model.save(self.workdir.path / "model")
        versions = {name: importlib.metadata.version(name) for name in LIBRARIES}
        results = {
            **list(self._stages.values())[-1],
            "method": self.config["method"]["name"],
            "stages": self._stages,
            "device": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
            "versions": {"semseg-jax": semseg_jax.__version__, "python": platform.python_version(), **versions},
        }
        write_json(self.workdir.results, results)

    def seed(self, *purpose: str) -> int:
        """Depends on nothing but the config's seed and the purpose."""
        return int.from_bytes(hashlib.sha256(repr((self.config["seed"], *purpose)).encode()).digest()[:4]) >> 1

    def _starting_state(self, stage: str, method: Method, checkpoints: Checkpoints) -> State:
        def initial(load: Callable[[Variables], Variables]) -> State:
            variables = self.segmenter.initial_variables(jax.random.key(self.seed(stage, "segmenter")))
            return method.init(jax.random.key(self.seed(stage, "init")), load(variables))

        state = checkpoints.restore(lambda: jax.eval_shape(lambda: initial(lambda variables: variables)))
        if state is not None:
            say(f"{stage}: resuming after step {int(state.step)} of {method.steps}")
            return state
        state = initial(lambda fresh: with_pretrained(fresh, self.segmenter.backbone, self.architecture.weights))
        table = parameter_overview.get_parameter_overview(
            {name: net.params for name, net in state.nets.items()}, include_stats=False
        )
        (self.workdir.path / "parameters.txt").write_text(table + "\n")
        # Leaves that share a buffer could not be donated.
        placed: State = jax.device_put(jax.tree.map(np.array, state), devices.shardings()[0])
        return placed

    def _go_on(
        self, stage: str, method: Method, state: State, checkpoints: Checkpoints, offered: Mapping[str, Stream]
    ) -> State:
        start, previews = int(state.step), Previews(method, self.dataset, self.data.long_side)
        used = {name: offered[name] for name in method.streams if offered[name].examples}
        seeds = {name: self.seed(stage, "stream", name) for name in used}
        batches = streams.batches(used, seeds, self.data, self.settings.batch_size, range(start, method.steps))

        def validate(state: State, step: int) -> dict[str, float]:
            scores = score(self._model(state), self.dataset["val"], "val")
            log.picture(step, previews.draw(state))
            if step == method.steps and self.dataset.final_split == "val":
                write_json(self.workdir.path / "stages" / f"{stage}.json", scores)
            return {"val_miou": scores["miou"], "val_pixel_accuracy": scores["pixel_accuracy"]}

        key = jax.random.key(self.seed(stage, "steps"))
        with contextlib.closing(Log(self.workdir.path, stage, start, method.steps)) as log, contextlib.closing(batches):
            return loop.train(method, state, batches, key, self.settings, checkpoints, log, validate)

    def _streams(self) -> dict[str, Stream]:
        labeled = functools.partial(streams.labeled_fields, long_side=self.data.long_side, classes=self.dataset.classes)
        unlabeled = functools.partial(streams.unlabeled_fields, long_side=self.data.long_side)
        return {
            "labeled": Stream(self.dataset["labeled"], labeled),
            "unlabeled": Stream(self.dataset["unlabeled"], unlabeled),
        }

    def _model(self, state: State) -> Model:
        return Model(
            self.architecture,
            self.dataset.classes,
            state.nets["segmenter"].variables,
            from_section(PredictSettings, self.config["predict"]),
            self.data.long_side,
            self.settings.precision,
        )
