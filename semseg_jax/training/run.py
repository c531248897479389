"""What a recipe works with: it orders stages, and the run keeps each on disk by name."""

import contextlib
import functools
import hashlib
import importlib.metadata
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jax
import numpy as np
from clu import parameter_overview

import semseg_jax
from semseg_jax import devices
from semseg_jax.console import say
from semseg_jax.data import streams
from semseg_jax.data.crops import Fields
from semseg_jax.data.dataset import Dataset
from semseg_jax.data.settings import DataSettings
from semseg_jax.data.stores import Store
from semseg_jax.data.streams import Stream
from semseg_jax.errors import UserError
from semseg_jax.evaluation.model import Model
from semseg_jax.evaluation.predictor import PredictSettings
from semseg_jax.evaluation.scores import Scores, score
from semseg_jax.evaluation.uncertainty import Labeler
from semseg_jax.models.pretrained import with_pretrained
from semseg_jax.models.segmenter import Architecture, Segmenter
from semseg_jax.settings import from_section
from semseg_jax.state import State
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
        self.reports: dict[str, Any] = {}  # by stage, for results.json
        self._stages: dict[str, Scores] = {}
        self._produced = ""  # the fingerprint of the latest stored labels, which later stages learn from

    def train(self, stage: str, method: Method, **own_streams: Stream) -> Model:
        """Trains the stage, or goes on with it, or just reads it back. `own_streams` add to the data set's."""
        record, folder = self._record(stage), self.workdir.path / "checkpoints" / stage
        with contextlib.closing(Checkpoints(folder, self.settings, self._produced)) as checkpoints:
            state = self._starting_state(stage, method, checkpoints)
            if int(state.step) < method.steps:
                record.unlink(missing_ok=True)
                state = self._go_on(stage, method, state, checkpoints, self._streams() | own_streams)
        model = self._model(state)
        if not record.exists():
            split = self.dataset.final_split
            write_json(record, score(model, self.dataset[split], split))
        self._stages[stage] = read_json(record)
        return model

    def produce(self, stage: str, depends_on: object, labeler: Labeler, fields: Sequence[str]) -> Store:
        """Stores these `fields` of `labeler`'s for each unlabelled image, anew if `depends_on` has changed."""

        def compute(image: np.ndarray, index: int) -> Fields:
            computed = labeler(image, self.seed(stage, str(index)))
            return {name: computed[name] for name in fields}

        store = Store(self.workdir.path / "pseudo_labels" / stage, self.dataset["unlabeled"], self.data.long_side)
        inputs = (depends_on, self.seed(stage), list(self.dataset.roles["unlabeled"]))
        self._produced = hashlib.sha256(repr(inputs).encode()).hexdigest()
        store.fill(self._produced, compute)
        return store

    def stop(self, advice: str, keys: Sequence[str]) -> NoReturn:
        """Ends a run that cannot go on as it is set. The next start may change `keys`, which no finished stage read."""
        config, record = self.workdir.stored()
        self.workdir.store(config, {**record, "open_keys": keys})
        raise UserError(
            f"{advice}, and repeat the command with --workdir={self.workdir.path}. Finished stages are kept."
        )

    def finish(self, model: Model) -> None:
        """Saves `model`, which is the last stage's, and then results.json, which marks the run as finished."""
        model.save(self.workdir.path / "model")
        versions = {name: importlib.metadata.version(name) for name in LIBRARIES}
        results = {
            **list(self._stages.values())[-1],
            "method": self.config["method"]["name"],
            "stages": self._stages,
            "reports": self.reports,
            "device": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
            "versions": {"semseg-jax": semseg_jax.__version__, "python": platform.python_version(), **versions},
        }
        write_json(self.workdir.results, results)

    def seed(self, *purpose: str) -> int:
        """Depends on nothing but the config's seed and the purpose."""
        return int.from_bytes(hashlib.sha256(repr((self.config["seed"], *purpose)).encode()).digest()[:4]) >> 1

    def _record(self, stage: str) -> Path:
        return self.workdir.path / "stages" / f"{stage}.json"

    def _starting_state(self, stage: str, method: Method, checkpoints: Checkpoints) -> State:
        def initial(weights: str) -> State:
            variables = self.segmenter.initial_variables(jax.random.key(self.seed(stage, "segmenter")))
            variables = with_pretrained(variables, self.segmenter.backbone, weights)
            return method.init(jax.random.key(self.seed(stage, "init")), variables)

        state = checkpoints.restore(lambda: jax.eval_shape(lambda: initial("none")))
        if state is not None:
            say(f"{stage}: resuming after step {int(state.step)} of {method.steps}")
            return state
        state = initial(self.architecture.weights)
        table = parameter_overview.get_parameter_overview(
            {name: net.params for name, net in state.nets.items()}, include_stats=False
        )
        (self.workdir.path / "parameters.txt").write_text(table + "\n")
        # Leaves that share a buffer could not be donated.
        placed: State = jax.device_put(
            jax.tree.map(functools.partial(np.array, order="C"), state), devices.shardings()[0]
        )
        return placed

    def _go_on(
        self, stage: str, method: Method, state: State, checkpoints: Checkpoints, offered: Mapping[str, Stream]
    ) -> State:
        start, previews = int(state.step), Previews(method, self.dataset, self.data.long_side)
        used = {name: offered[name] for name in method.streams if offered[name].size}
        seeds = {name: self.seed(stage, "stream", name) for name in used}
        batches = streams.batches(used, seeds, self.data, self.settings.batch_size, range(start, method.steps))

        def validate(state: State, step: int) -> dict[str, float]:
            scores = score(self._model(state), self.dataset["val"], "val")
            log.picture(step, previews.draw(state))
            if step == method.steps and self.dataset.final_split == "val":
                write_json(self._record(stage), scores)
            return {"val_miou": scores["miou"], "val_pixel_accuracy": scores["pixel_accuracy"]}

        key = jax.random.key(self.seed(stage, "steps"))
        with contextlib.closing(Log(self.workdir.path, stage, start, method.steps)) as log, contextlib.closing(batches):
            return loop.train(method, state, batches, key, self.settings, checkpoints, log, validate)

    def _streams(self) -> dict[str, Stream]:
        labeled, unlabeled, long_side = self.dataset["labeled"], self.dataset["unlabeled"], self.data.long_side
        return {
            "labeled": Stream(
                len(labeled), lambda i: streams.labeled_fields(labeled[i], long_side, self.dataset.classes)
            ),
            "unlabeled": Stream(len(unlabeled), lambda i: {"image": unlabeled[i].image(long_side)}),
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
