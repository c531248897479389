"""Reading the classes off a user's own masks. docs/data.md states the rules."""

import itertools
from collections.abc import Sequence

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
    spaced = len(found) > 1 and all(high - low >= LEVEL_GAP for low, high in itertools.pairwise(found))
    levels = spaced and len(names) in (0, len(found)) and not (palette and len(found) > 2)
    if levels:
        values = found
    else:
        if IGNORE not in ignore:
            _refuse_two_foregrounds(summaries)
        values = _index_values(indices, names, ignore)
        ignore = [*ignore, IGNORE]
    colors = [palette.get(value, voc_color(index if levels else value)) for index, value in enumerate(values)]
    names = names or [f"class_{value}" for value in values]
    return Classes(tuple(names), tuple(colors), tuple(values), tuple(sorted(set(ignore))), levels and not palette)


def _index_values(found: list[int], names: Sequence[str], ignore: Sequence[int]) -> list[int]:
    if names:
        # The names count up from 0, or from 1 where 0 is ignored. Any other value is then reported with its file.
        first = 1 if 0 in ignore else 0
        return list(itertools.islice((value for value in itertools.count(first) if value not in ignore), len(names)))
    require(
        len(found) <= MAX_INFERRED,
        f"The masks hold {len(found)} different values, which suggests soft edges or lossy compression. Save them "
        "with one value per class; or, if there really are so many classes, name them in data.classes.",
    )
    return found


def _refuse_two_foregrounds(summaries: Sequence[MaskSummary]) -> None:
    """Masks of 0/1 beside masks of 0/255: ignoring 255 would silently drop the second kind's objects."""
    white = [summary for summary in summaries if IGNORE in summary.values]
    require(
        not white or any(set(summary.values) - {0, IGNORE} for summary in white),
        f"Some masks hold only 0 and 255 ({some([summary.origin for summary in white], 2)}), and the others hold "
        "class indices. If 255 marks an object, save all masks in one way. If it marks pixels to ignore, "
        "set data.ignore=255.",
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
