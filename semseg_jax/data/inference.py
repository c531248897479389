"""Reading the classes off a user's own masks. docs/data.md states the rules."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from semseg_jax.data.classes import Classes, Color, voc_color
from semseg_jax.data.survey import MaskSummary
from semseg_jax.errors import require, some
from semseg_jax.state import IGNORE

MAX_INFERRED = 64  # More distinct values than this are likelier to be soft edges than classes.
LEVEL_GAP = 16  # Values this far apart are grey levels, not indices.


def infer_classes(summaries: Sequence[MaskSummary], names: Sequence[str], ignore: Sequence[int]) -> Classes:
    found = sorted({int(value) for summary in summaries for value in summary.values} - set(ignore))
    palette = _common_palette(summaries)
    indices = [value for value in found if value != IGNORE]
    spaced = _are_levels(found) and not (palette and len(found) > 2)
    require(
        not spaced or len(names) in (0, len(found)) or len(names) > max(indices) > 0,
        f"The masks hold {len(found)} values ({some(found, 10)}), and data.classes names {len(names)}. "
        "Name each in this order, the background too, or list a value in data.ignore.",
    )
    levels = spaced and len(names) in (0, len(found))
    if levels:
        values = found
    else:
        if IGNORE not in ignore:
            _refuse_white_objects(summaries)
        values = _index_values(indices, names, ignore)
        ignore = [*ignore, IGNORE]
    colors = [palette.get(value, voc_color(index if levels else value)) for index, value in enumerate(values)]
    names = names or [f"class_{value}" for value in values]
    return Classes(tuple(names), tuple(colors), tuple(values), tuple(sorted(set(ignore))), levels and not palette)


def check_values(summaries: Sequence[MaskSummary], classes: Classes, masks: str, other_way: str = "") -> None:
    """Refuses `masks` whose values would pass for those of known `classes`, but mean something else."""
    found = {int(value) for summary in summaries for value in summary.values}
    advice = f"Save them in the values of the labelled masks ({some(classes.values, 24)}){other_way}."
    require(
        found != {0, IGNORE} or IGNORE in classes.values,
        f"Only 0 and 255 occur in {masks}, and the model ignores 255. {advice}",
    )
    unused = {value for value in range(len(classes)) if value in classes.ignore}
    require(
        not (found <= {*range(len(classes)), IGNORE} and len(found & unused) > 2),
        f"The values in {masks} look like class indices ({some(sorted(found), 24)}), "
        f"and several would be ignored. {advice}",
    )
    for summary in summaries:  # A program that shrinks PNGs renumbers each file's palette.
        moved = [value for value, color in summary.colors.items() if _has_another_classes_color(value, color, classes)]
        require(
            not moved,
            f"The palette of {summary.origin} is renumbered: the index {some(moved)} has another class's colour. "
            "Save it with the palette of the labelled masks, or as grey values.",
        )


def _has_another_classes_color(value: int, color: Color, classes: Classes) -> bool:
    owners = [own for own, own_color in zip(classes.values, classes.colors, strict=True) if own_color == color]
    return not classes.grey and value in classes.values and bool(owners) and value not in owners


def _index_values(found: list[int], names: Sequence[str], ignore: Sequence[int]) -> list[int]:
    if names:
        # The names count up from 0, past ignored values. Any other value is then reported with its file.
        return list(itertools.islice((value for value in itertools.count() if value not in ignore), len(names)))
    require(
        len(found) <= MAX_INFERRED,
        f"The masks hold {len(found)} different values, which suggests soft edges or lossy compression. Save them "
        "with one value per class; or, if there really are so many classes, name them in data.classes.",
    )
    return found


def _are_levels(values: Iterable[int]) -> bool:
    gaps = [high - low for low, high in itertools.pairwise(values)]
    return bool(gaps) and min(gaps) >= LEVEL_GAP


def _refuse_white_objects(summaries: Sequence[MaskSummary]) -> None:
    """A few stray values make grey levels look like indices. Ignoring 255 would then silently drop a whole class."""
    white = [summary for summary in summaries if IGNORE in summary.values and not summary.colors]
    mostly_levels = 2 * sum(_are_levels(summary.values.tolist()) for summary in white) > len(white)
    ignored = sum(int(summary.pixels[summary.values == IGNORE].sum()) for summary in white)
    objects = sum(int(summary.pixels[~np.isin(summary.values, (0, IGNORE))].sum()) for summary in summaries)
    odd = [summary for summary in summaries if len(summary.values) > 1 and not _are_levels(summary.values.tolist())]
    shown = [f"{summary.origin} has {some(summary.values.tolist(), 6)}" for summary in odd]
    require(
        not mostly_levels and ignored <= 10 * objects,
        f"The value 255 looks like a class, but some masks hold other values: {some(shown, 2) or 'they differ'}. "
        "If it is a class, save all masks with the same few values. If it marks pixels to ignore, set data.ignore=255.",
    )


def _common_palette(summaries: Sequence[MaskSummary]) -> dict[int, Color]:
    """Programs that shrink PNGs renumber each file's palette, after which indices no longer mean classes."""
    first_seen: dict[int, tuple[Color, str]] = {}
    for summary in summaries:
        for value, color in summary.colors.items():
            known, origin = first_seen.setdefault(value, (color, summary.origin))
            require(
                known == color,
                f"The palette index {value} is the colour {known} in {origin}, but {color} in {summary.origin}. "
                "Save all masks with one palette.",
            )
    return {value: color for value, (color, _) in first_seen.items()}
