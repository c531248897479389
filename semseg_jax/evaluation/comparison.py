"""Whether one run is better than another, by a paired bootstrap over the images that both were scored on."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from semseg_jax.data.classes import check_same_names
from semseg_jax.errors import require, some
from semseg_jax.evaluation.scores import IMAGE_SCORES, Scores
from semseg_jax.storage import read_json

RESAMPLES = 10_000
LEAST_IMAGES = 5  # With fewer, a bootstrap's interval is far too narrow.


class ScoredRun(NamedTuple):
    path: Path
    results: Scores
    images: list[dict[str, Any]]  # ordered by content, so that renaming files changes nothing

    @classmethod
    def read(cls, path: Path) -> "ScoredRun":
        require((path / "results.json").exists(), f"{path} holds no finished run. Give the work directory of one.")
        require((path / IMAGE_SCORES).exists(), f"{path} has no {IMAGE_SCORES}. Only segmenters' runs can be compared.")
        images = sorted(read_json(path / IMAGE_SCORES)["per_image"], key=lambda image: image["id"])
        return cls(path, read_json(path / "results.json"), images)

    def overlaps(self) -> np.ndarray:
        """[3, images, classes]: intersections, unions and true pixels."""
        counts = np.zeros((3, len(self.images), len(self.results["per_class_iou"])))
        for row, image in enumerate(self.images):
            counts[:, row, image["classes"]] = image["intersections"], image["unions"], image["truths"]
        return counts


class Difference(NamedTuple):
    """Of a run's mIoU from the reference's, in points, with its 95% interval, over the classes in the masks."""

    points: float
    low: float
    high: float
    verdict: str  # better, worse or cannot tell

    def __str__(self) -> str:
        return f"{self.points:+.1f} mIoU (95% interval {self.low:+.1f} to {self.high:+.1f}): {self.verdict}"


def difference(run: ScoredRun, reference: ScoredRun) -> Difference:
    from scipy import special

    _check_comparable(run, reference)
    count, rng = len(run.images), np.random.default_rng(0)
    own, theirs = run.overlaps(), reference.overlaps()
    draws = (rng.multinomial(count, np.full(count, 1 / count), RESAMPLES // 20) for _ in range(20))
    differences = np.concatenate([_miou(weights, own) - _miou(weights, theirs) for weights in draws])
    # Hesterberg's expanded percentiles: with few images, the plain ones are too close together.
    tail = special.ndtr(special.stdtrit(count - 1, 0.025) * (count / (count - 1)) ** 0.5) if count > 1 else 0
    low, high = np.quantile(differences, (tail, 1 - tail)).tolist()
    (points,) = (_miou(np.ones((1, count)), own) - _miou(np.ones((1, count)), theirs)).tolist()
    verdict = "cannot tell" if low <= 0 <= high or count < LEAST_IMAGES else "better" if low > 0 else "worse"
    return Difference(points, low, high, verdict)


def _miou(weights: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
    """For each row of `weights`, which says how often each image is drawn.

    A class that no mask shows stays out, or one stray pixel of it would cost one run a whole class and not the other.
    """
    intersections, unions, truths = weights @ overlaps
    return np.asarray(100 * (intersections / np.maximum(unions, 1)).sum(1) / np.maximum((truths > 0).sum(1), 1))


def _check_comparable(run: ScoredRun, reference: ScoredRun) -> None:
    named = {
        f"{kind} {one.path}": list(one.results["per_class_iou"])
        for kind, one in (("the first run,", reference), ("the run", run))
    }
    check_same_names(named, "Their mIoUs mean different things, so they cannot be compared.")
    own, theirs = ([image["id"] for image in one.images] for one in (run, reference))
    shared = {*own} & {*theirs}
    lone = sorted({image["name"] for image in run.images + reference.images if image["id"] not in shared})
    require(
        own == theirs,
        f"{reference.path} and {run.path} were scored on different images or masks ({len(theirs)} and {len(own)}; "
        f"not alike in both: {some(lone, 3) or 'their number'}). Train both with one data.val_list or data.val_images, "
        "and on the same masks. To score an older model on today's, use evaluate --images --masks.",
    )
