"""The tables that commands print."""

from rich import box
from rich.table import Table
from rich.text import Text

from semseg_jax.console import console, say, warn
from semseg_jax.data.dataset import Dataset
from semseg_jax.errors import some
from semseg_jax.evaluation.scores import Scores

DISTANCES = {"fid": "FID", "inception_distance": "Inception distance", "pixel_error": "pixel error"}


def show_dataset(dataset: Dataset) -> None:
    classes, total = dataset.source_classes or dataset.classes, sum(dataset.class_pixels)
    counts = [f"{len(files)} {_of(role, dataset.domain(role))}" for role, files in dataset.roles.items() if files]
    say(f"Images: {', '.join(counts)}")
    table = _table("class", "mask value", "% of labelled pixels")
    for name, value, pixels in zip(classes.names, classes.values, dataset.class_pixels, strict=True):
        table.add_row(Text(name), str(value), f"{100 * pixels / total:.2f}")
    console.print(table)
    ignored = dataset.ignored_pixels / (total + dataset.ignored_pixels)
    say(f"Ignored mask values: {some(classes.ignore, 20) or 'none'} ({ignored:.1%} of the pixels)")
    absent = [name for name, pixels in zip(classes.names, dataset.class_pixels, strict=True) if not pixels]
    if absent:
        warn(f"no labelled image shows {some(absent)}, which cannot be learned. Check the names against the values.")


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
        table.add_row(Text(name), "absent" if iou is None else f"{iou:.1f}")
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
    table = Table(first, box=box.SIMPLE_HEAD)
    for title in numbers:
        table.add_column(title, justify="right")
    return table
