"""A generator's scores: how well a segmenter reads its images, and how near they are to real ones."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from semseg_jax.console import track
from semseg_jax.data.classes import Classes, check_same_names
from semseg_jax.data.crops import Fields
from semseg_jax.data.examples import Example, read_ahead
from semseg_jax.data.images import resize_image
from semseg_jax.data.layouts import layout_fields
from semseg_jax.errors import naming, require
from semseg_jax.evaluation.frechet import Inception, Statistics, frechet_distance
from semseg_jax.evaluation.model import Model
from semseg_jax.evaluation.scores import Scores, confusion, summarize
from semseg_jax.evaluation.synthesizer import Synthesizer, noise_for
from semseg_jax.state import IGNORE


@dataclasses.dataclass(frozen=True)
class Judges:
    segmenter: Model | None
    inception: Inception | None
    _real: dict[str, Statistics] = dataclasses.field(default_factory=dict)  # by split

    @classmethod
    def load(cls, segmenter: str, inception: str, classes: Classes, prefix: str) -> "Judges":
        """Either may be empty. Messages name them as `prefix`segmenter and `prefix`inception."""
        with naming(f"{prefix}segmenter"):
            model = Model.load(segmenter) if segmenter else None
        if model:
            named = {f"{prefix}segmenter": model.class_names, "the generator": classes.names}
            check_same_names(named, "Give a segmenter that was trained on these classes, in this order.")
        return cls(model, Inception.load(inception, f"{prefix}inception") if inception else None)

    def check(self, examples: Sequence[Example], split: str) -> None:
        require(
            not self.inception or len(examples) > 1,
            f"An Inception distance needs at least two images, and {split} has one. Add images, or leave it out.",
        )

    def score(self, generator: Synthesizer, examples: Sequence[Example], split: str, references: bool = True) -> Scores:
        """One sample for each mask. `references` adds the segmenter's scores on the real images and on flat colours."""
        self.check(examples, split)
        generator.warn_without_instances(examples[0])
        tally = _Tally(self.segmenter, generator.classes)

        def samples() -> Iterator[np.ndarray]:
            jobs = ((pair, pair) for pair in _pairs(generator, examples, f"Scoring {split}"))
            for pair, drawn in generator.draw_all(jobs):
                tally.add(drawn["image"], pair)
                yield drawn["image"]

        scores: Scores = {}
        if self.inception:
            if split not in self._real:
                real = (pair["image"] for pair in _pairs(generator, examples, "Reading real images"))
                self._real[split] = self.inception.statistics(real)
            scores[self.inception.score_name] = frechet_distance(
                self.inception.statistics(samples()), self._real[split]
            )
        else:
            for _ in samples():
                pass
        if self.segmenter and references:
            scores["references"] = self._references(generator, examples, tally.mean_colors())
        return {**tally.scores(), **scores, "split": split, "images": len(examples)}

    def _references(self, generator: Synthesizer, examples: Sequence[Example], colors: np.ndarray) -> Scores:
        tallies = {name: _Tally(self.segmenter, generator.classes) for name in ("real", "flat_colors")}
        for pair in _pairs(generator, examples, "Scoring the references"):
            tallies["real"].add(pair["image"], pair)
            tallies["flat_colors"].add(colors[pair["label"]], pair)
        return {name: {key: t.scores()[key] for key in ("miou", "pixel_accuracy")} for name, t in tallies.items()}


def _pairs(generator: Synthesizer, examples: Sequence[Example], description: str) -> Iterable[Fields]:
    """What the generator reads, the real `image` at its size, and the `truth` at the mask's own."""

    def read(example: Example) -> Fields:
        labels, size = example.labels(generator.classes), generator.shape.size
        more = {"image": resize_image(example.image(), size), "truth": labels, "noise": noise_for(0, example.name, 0)}
        return layout_fields(labels, example.instances(), size) | more

    return track(read_ahead(read, examples), description, len(examples))


class _Tally:
    def __init__(self, segmenter: Model | None, classes: Classes) -> None:
        self._segmenter, self._classes, self._error = segmenter, classes, 0
        self._matrix, self._color_sums = np.zeros((len(classes),) * 2, np.int64), np.zeros((IGNORE + 1, 4))

    def add(self, image: np.ndarray, pair: Fields) -> None:
        """The segmenter is shown `image` at its mask's size, as `synthesize` writes it."""
        self._error += int(np.abs(image.astype(np.int16) - pair["image"]).sum())
        for index, weights in enumerate([*pair["image"].reshape(-1, 3).T, None]):
            self._color_sums[:, index] += np.bincount(pair["label"].ravel(), weights, IGNORE + 1)
        if self._segmenter:
            prediction = self._segmenter.predict(resize_image(image, pair["truth"].shape))
            self._matrix += confusion(pair["truth"], prediction, len(self._classes))

    def mean_colors(self) -> np.ndarray:
        """[256, 3]: each class's, in the real images."""
        return np.asarray(np.rint(self._color_sums[:, :3] / np.maximum(self._color_sums[:, 3:], 1)), np.uint8)

    def scores(self) -> Scores:
        unscored: Scores = {"miou": None, "pixel_accuracy": None, "per_class_iou": {}}
        scores = summarize(self._matrix, self._classes.names) if self._segmenter else unscored
        return scores | {"pixel_error": float(self._error / self._color_sums[:, 3].sum() / 3)}
