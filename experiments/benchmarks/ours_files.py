"""Our rows that start from files, each by the path that the package's own commands take."""

import os
import subprocess
import sys
from pathlib import Path

import semseg_jax
from experiments.benchmarks import worker
from experiments.benchmarks.worker import Job, Step
from semseg_jax import devices
from semseg_jax.data import streams
from semseg_jax.data.examples import FileExample
from semseg_jax.data.settings import DataSettings
from semseg_jax.data.sources.voc import CLASSES
from semseg_jax.evaluation.folders import FolderPrediction
from semseg_jax.evaluation.scores import score
from semseg_jax.methods.spns import Spns


def labelling(job: Job) -> Step:
    predictor, images = semseg_jax.load(_model(job)).predictor, [example.image() for example in _examples(job)]
    method = Spns(
        predictor.segmenter, None, None, 1, scales=worker.SCALES, passes=worker.PASSES, dropout=worker.DROPOUT
    )
    label = method.monte_carlo.labeler(predictor, method.select)
    return lambda: [label(image, seed) for seed, image in enumerate(images)]


def evaluate(job: Job) -> Step:
    model, examples = semseg_jax.load(_model(job)), _examples(job)
    return lambda: score(model, examples, "val")


def predict(job: Job) -> Step:
    model, images = semseg_jax.load(_model(job)), [example.image() for example in _examples(job)]
    return lambda: [model.predict(image) for image in images]


def predict_folder(job: Job) -> Step:
    model = semseg_jax.load(_model(job))

    def step() -> None:
        counts = FolderPrediction(model, job.new_folder()).run(Path(job.folder, "images"))
        assert counts.written == job.batch, counts

    return step


def command(job: Job) -> Step:
    start = [sys.executable, worker.ROOT / "main.py", "predict", f"--workdir={_model(job)}"]
    environment = {name: value for name, value in os.environ.items() if name != "GLIBC_TUNABLES"}  # It asks for itself.
    images = f"--images={Path(job.folder, 'images')}"
    return lambda: subprocess.run([*start, images, f"--output={job.new_folder()}"], env=environment, check=True)


def inputs(job: Job) -> Step:
    """The files repeat under as many indices as VOC has, so that the stream's cache hits as seldom as it does there."""
    examples = _examples(job)
    settings = DataSettings(crop_size=(job.size, job.size), scale_range=worker.VOC_SCALE_RANGE)
    stream = streams.Stream(
        worker.VOC_IMAGES, lambda index: streams.labeled_fields(examples[index % len(examples)], 0, CLASSES), settings
    )
    batches = streams.batches({"labeled": stream}, {"labeled": 0}, worker.batch_of_crops(job), range(1 << 30))
    return lambda: worker.take_crops(batches, job)


def _examples(job: Job) -> list[FileExample]:
    return [FileExample(photo.stem, photo, mask) for photo, mask in job.pairs()]


def _model(job: Job) -> Path:
    if devices.inference_precision(job.precision) != job.precision:
        sys.exit(f"On this device no model predicts in {job.precision}.")
    return Path(job.folder, job.precision)
