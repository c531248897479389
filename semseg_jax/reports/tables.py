"""The tables that commands print."""

from collections.abc import Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from semseg_jax.console import console, say, warn
from semseg_jax.data.dataset import Dataset
from semseg_jax.errors import some
from semseg_jax.evaluation.comparison import LEAST_IMAGES, Difference, ScoredRun
from semseg_jax.evaluation.scores import Scores
from semseg_jax.evaluation.suggestions import Judged

TINY = 100  # pixels
DISTANCES = {"fid": "FID", "inception_distance": "Inception distance", "pixel_error": "pixel error"}


def show_dataset(dataset: Dataset) -> None:
    classes, total = dataset.source_classes or dataset.classes, sum(dataset.class_pixels)
    counts = [f"{len(files)} {_of(role, dataset.domain(role))}" for role, files in dataset.roles.items() if files]
    say(f"Images: {', '.join(counts)}")
    if dataset.unused:
        why = "beyond data.max_unlabeled" if dataset["unlabeled"] else "by this method. weak_to_strong would use them"
        say(f"{dataset.unused} unlabelled images are not used {why}.")
    table = _table("class", "in the masks", "% of labelled pixels", "images")
    for index, (name, pixels) in enumerate(zip(classes.names, dataset.class_pixels, strict=True)):
        keys = Text(" ".join(map(str, classes.all_keys[index])))
        table.add_row(Text(name), keys, f"{100 * pixels / total:.2f}", str(dataset.class_masks[index]))
    console.print(table)
    ignored = dataset.ignored_pixels / (total + dataset.ignored_pixels)
    say(f"Ignored mask values: {some(classes.ignore, 20) or 'none'} ({ignored:.1%} of the pixels)")
    _show_findings(dataset)


def _show_findings(dataset: Dataset) -> None:
    rows = list(zip(dataset.classes.names, dataset.class_pixels, dataset.class_masks, strict=True))
    if absent := [name for name, pixels, _ in rows if not pixels]:
        warn(
            f"no labelled image shows {some(absent)}, which cannot be learned. Check the names against the values; "
            "or is it only in the held-out images?"
        )
    if tiny := [name for name, pixels, masks in rows if masks == 1 and pixels < TINY]:
        warn(f"{some(tiny)} has only a few pixels, in one mask. If that is a slip, list its value in data.ignore.")
    for note in dataset.findings.notes:
        warn(note)
    causes = list(dataset.findings.unreadable.values())
    for cause in causes[:20]:
        warn(f"skipped: {cause}")
    if len(causes) > 20:
        warn(f"skipped: {len(causes) - 20} more unlabelled images that cannot be read.")


def show_comparison(runs: Sequence[ScoredRun], differences: Sequence[Difference]) -> None:
    numbers = [str(number) for number in range(1, len(runs) + 1)]
    for number, run in zip(numbers, runs, strict=True):
        say(f"{number}: {run.path} ({run.results['method']})")
    table = _table("IoU", *numbers)
    ious = [run.results["per_class_iou"] for run in runs]
    for name, *row in zip(ious[0], *(own.values() for own in ious), strict=True):
        table.add_row(Text(name), *map(_iou, row))
    table.add_section()
    for title, key in (("mIoU", "miou"), ("pixel accuracy", "pixel_accuracy")):
        table.add_row(title, *(_iou(run.results[key]) for run in runs))
    console.print(table)
    for run, difference in zip(runs[1:], differences, strict=True):
        say(f"{run.path} against {runs[0].path}: {difference}.")
    count = len(runs[0].images)
    few = f" Under {LEAST_IMAGES} images, nothing can be told." if count < LEAST_IMAGES else ""
    say(f"The intervals cover the choice of the {count} scored images, and not the luck of training.{few}")


def show_suggestions(chosen: Sequence[Judged]) -> None:
    table = _table("image", "uncertainty")
    for name, _, uncertainty, _ in chosen:
        table.add_row(Text(name), f"{uncertainty:.3f}")
    console.print(table)


def _iou(value: float | None) -> str:
    return "absent" if value is None else f"{value:.1f}"


def show_scores(scores: Scores) -> None:
    where = f"on {scores['images']} images ({_of(scores['split'], scores.get('domain'))})"
    distances = [f"{title} {scores[key]:.1f}" for key, title in DISTANCES.items() if key in scores]
    if scores["miou"] is not None:
        _show_classes(scores)
    overlaps = (
        [f"mIoU {scores['miou']:.1f}, pixel accuracy {scores['pixel_accuracy']:.1f}"] if scores["per_class_iou"] else []
    )
    say(", ".join([*overlaps, *distances, where]))


def _show_classes(scores: Scores) -> None:
    table = _table("class", "IoU")
    for name, iou in scores["per_class_iou"].items():
        table.add_row(Text(name), _iou(iou))
    console.print(table)
    if references := scores.get("references"):
        real, flat = (references[name]["miou"] for name in ("real", "flat_colors"))
        say(f"The segmenter's mIoU is {real:.1f} on real images at the generator's size, {flat:.1f} on flat colours.")
    if len(scores.get("stages", ())) > 1:
        say("mIoU by stage: " + ", ".join(f"{stage} {own['miou']:.1f}" for stage, own in scores["stages"].items()))
    means = [(key.removeprefix("miou_"), value) for key, value in scores.items() if key.startswith("miou_")]
    if means:
        say("mIoU " + ", ".join(f"over {count} classes {mean:.1f}" for count, mean in means if mean is not None))


def _of(role: str, domain: str | None) -> str:
    return f"{role} of the {domain}" if domain else role


def _table(first: str, *numbers: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    table.add_column(first, overflow="fold")
    for title in numbers:
        table.add_column(title, justify="right", overflow="fold")
    return table
