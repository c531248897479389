"""Which values and colours of a folder's masks are one class, however each file was saved."""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from semseg_jax.console import warn
from semseg_jax.data import strays
from semseg_jax.data.classes import MAX_CLASSES, Form, Key, color_of, is_color, key_of, voc_color
from semseg_jax.data.masks import color_key
from semseg_jax.data.strays import GAP
from semseg_jax.data.summaries import MaskSummary
from semseg_jax.errors import UserError, require, some
from semseg_jax.state import IGNORE

Summaries = Sequence[MaskSummary]
K = TypeVar("K", bound=Key)

MAX_INFERRED = 64  # More distinct values than this are likelier to be soft edges than classes.
VOC = {key_of(voc_color(index)): index for index in range(256)}
BLACK = "#000000"
SETTLE = "Say what each stands for in data.classes, as in background=0,cat=1|128|#ff0000."


class Found(NamedTuple):
    value: int
    keys: tuple[Key, ...]
    color: str = ""  # to draw it in, where that colour is not its alone


class Reading(NamedTuple):
    classes: list[Found]
    ignore: tuple[Key, ...]
    form: Form
    strays: bool


def read(summaries: Summaries, names: int, ignore: Sequence[Key]) -> Reading:
    """`names` is how many classes the user has named, if any."""
    palette = common_palette(summaries)
    if palette is None:
        _refuse_differing_palettes(summaries)
    elif palette and strays.are_antialiased([summary for summary in summaries if summary.kind == "palette"]):
        palette = None  # A drawing that was reduced to a palette has no indices of its own.
    colored = [s for s in summaries if s.kind == "color" or (s.kind == "palette" and palette is None)]
    colored += _grey_among_colors(summaries, bool(colored), palette or {})
    places = set(map(id, colored))
    numbered = [summary for summary in summaries if id(summary) not in places]
    palette, ignore = palette or {}, [*ignore, *(value for value, color in (palette or {}).items() if color in ignore)]
    if not colored:
        return _with_palette(_of_numbers(numbered, names, ignore), palette)
    colors = _meant_colors(colored, ignore)
    grey = [summary for summary in numbered if summary.kind != "palette"]
    levels = {shade[0] for shade in strays.meant(grey)}
    if not palette and levels <= {0, *grey_values(colors), *grey_values(ignore)} | {*ignore}:
        return _of_colors(
            colored, sorted({*colors, *[BLACK] * (0 in levels and BLACK not in _as_colors(ignore))}), names, ignore
        )
    indices = _indices_of(colors, numbered, palette)
    if indices is not None:
        palette |= {index: color for color, index in indices.items()}
        reading = _with_palette(_of_numbers(numbered, names, ignore, indices.values()), palette)
        return reading._replace(strays=True)
    if not levels - {0}:  # The RGB files have colours that no palette has.
        ignore = [*ignore, *(color for value, color in palette.items() if value == IGNORE or value in ignore)]
        known = [color for _, color in sorted(palette.items()) if color not in ignore]
        return _of_colors(colored, colors, names, ignore, first=known)
    return _of_two_classes(_with_palette(_of_numbers(numbered, names, ignore), palette), colors, colored[0], grey[0])


def common_palette(summaries: Summaries) -> dict[int, str] | None:
    """The colour of each index in use, if all files agree. A program that shrinks PNGs renumbers each one's palette."""
    files = [summary for summary in summaries if summary.kind == "palette"]
    pairs = {(v, color_key(c)) for s in files for v, c in zip(s.values.tolist(), s.colors.tolist(), strict=True)}
    palette = dict(pairs)
    is_one_table = len({summary.palette.tobytes() for summary in files}) == 1
    agree = len(palette) == len(pairs) and (is_one_table or len({*palette.values()}) == len(pairs))
    return palette if agree else None


def _refuse_differing_palettes(summaries: Summaries) -> None:
    """Palettes that were renumbered hold no spare colours, or show one colour under several indices."""
    files = [summary for summary in summaries if summary.kind == "palette"]
    pairs = {pair for s in files for pair in zip(s.colors.tolist(), s.values.tolist(), strict=True)}
    full = [summary for summary in files if np.setdiff1d(summary.palette, [0, *summary.colors]).size]
    other = next((s for s in files if full and not np.array_equal(s.palette, full[0].palette)), files[0])
    if full and len(dict(pairs)) == len(pairs):
        raise UserError(
            f"{full[0].origin} and {other.origin} give one palette index different colours. Say in data.classes "
            "whether indices count, as in background=0,cat=1, or colours, as in background=#000000,cat=#800000."
        )


def _grey_among_colors(summaries: Summaries, has_colors: bool, palette: dict[int, str]) -> list[MaskSummary]:
    """RGB files that happen to show only greys. They hold numbers where they look like the folder's grey files."""
    numbers = {value for summary in summaries if summary.kind == "grey" for value in summary.values.tolist()}

    def is_colored(summary: MaskSummary) -> bool:
        own = set(summary.values[summary.flat > 0].tolist()) - {0}
        if own <= numbers or min(own) < GAP:
            return has_colors and not own
        return has_colors or own <= set(grey_values(palette.values()))

    return [summary for summary in summaries if summary.kind == "grey_rgb" and is_colored(summary)]


def grey_values(keys: Iterable[Key]) -> list[int]:
    return [color_of(key)[0] for key in keys if is_color(key) and len(set(color_of(key))) == 1]


def _as_colors(ignore: Sequence[Key]) -> list[Key]:
    return [key_of((key,) * 3) if isinstance(key, int) and key < 256 else key for key in ignore]


def has_outline_color(summary: MaskSummary) -> bool:
    return summary.kind != "grey" and key_of(voc_color(IGNORE)) in map(color_key, summary.colors.tolist())


def are_levels(values: Iterable[int]) -> bool:
    gaps = [high - low for low, high in itertools.pairwise(sorted(values))]
    return bool(gaps) and min(gaps) >= GAP


def _meant_colors(summaries: Summaries, ignore: Sequence[Key]) -> list[str]:
    return sorted({key_of(shade) for shade in strays.meant(summaries)}.difference(_as_colors(ignore)))


def _of_colors(
    summaries: Summaries, colors: list[str], names: int, ignore: Sequence[Key], first: Sequence[str] = ()
) -> Reading:
    """VOC's colours keep its order and its ignored outline. Others go by blue, green and red, so black is first."""
    ignore = [*ignore, *_as_colors(ignore)]
    if not first and all(color in VOC for color in colors):
        ignore += [IGNORE, *(color for color, index in VOC.items() if index in (IGNORE, *ignore))]
        values = [VOC[color] for color in colors if color not in ignore]
        if len(values) != names > max(values, default=0):
            values = _counted_up(names, ignore)
        colors = [key_of(voc_color(value)) for value in sorted(values)]
    else:
        colors = [*first, *sorted({*colors} - {*first}, key=lambda color: color_of(color)[::-1])]
    _refuse_twins(colors, names)
    seams = [color for color in map(key_of, strays.seams(summaries)) if color in colors]
    colors, ignore = _settled(colors, seams, names, summaries), [*ignore, *seams]
    found = [Found(index, (color, *grey_values([color]))) for index, color in enumerate(colors)]
    own = {key for one in found for key in one.keys}
    return Reading(found, tuple(key for key in ignore if key not in own), "rgb", True)


def _refuse_twins(colors: list[str], names: int) -> None:
    for this, that in itertools.combinations(colors[: MAX_CLASSES + 1], 2):
        shades = np.array([color_of(this), color_of(that)])
        require(
            names == len(colors) or np.ptp(shades, axis=0).max() >= strays.SLIP or shades.max() < 4 * GAP,
            f"The colours {this} and {that} are nearly alike, and may be one class or two. {SETTLE}",
        )


def _settled(found: list[K], seams: list[K], names: int, summaries: Summaries) -> list[K]:
    """The grey levels or colours that are classes, which must be as many as the user has named."""
    solid = [key for key in found if key not in seams]
    require(
        names or not seams,
        f"The value {some(seams)} occurs only as a thin line between two others. If that is a soft edge, list it in "
        f"data.ignore. If it is a class, name all {len(found)} ({some(found, 10)}) in data.classes.",
    )
    _check_count(found, names, summaries)
    require(
        names in (0, len(found), len(solid)),
        f"The masks hold {len(found)} values ({some(found, 10)}), and data.classes names {names}. Name each in this "
        "order, the background too; or give each name its value, as in background=0,cat=255; or see data.ignore.",
    )
    return solid if names == len(solid) else found


def _check_count(found: Sequence[Key], names: int, summaries: Summaries) -> None:
    richest = max(summaries, key=lambda summary: len(summary.values))
    require(
        len(found) <= max(names, MAX_INFERRED),
        f"The masks hold {len(found)} different values ({len(richest.values)} in {richest.origin}), which suggests "
        "soft edges, lossy compression or a value for each object. Save them with one value per class; or, if there "
        f"really are so many classes, name up to {MAX_CLASSES} in data.classes.",
    )


def _indices_of(colors: list[str], numbered: Summaries, palette: dict[int, str]) -> dict[str, int] | None:
    """Each colour's index in the folder's palettes or, beside masks of indices, in VOC's."""
    tables = [summary.palette.tolist() for summary in numbered if summary.kind == "palette"]
    spare = {color_key(color): index for table in tables[:1] for index, color in reversed(list(enumerate(table)))}
    has_indices = any(0 < value < GAP for summary in numbered for value in summary.values[summary.flat > 0])
    known = spare | {color: index for index, color in palette.items()} if palette else VOC if has_indices else {}
    return {color: known[color] for color in colors} if known.keys() >= {*colors} else None


def _of_two_classes(reading: Reading, colors: list[str], colored: MaskSummary, grey: MaskSummary) -> Reading:
    """Black and one colour are the background and the object of any other masks that have just these two."""
    objects = [color for color in colors if color != BLACK]
    require(
        len(reading.classes) == 2 and reading.classes[0].value == 0 and len(objects) == 1,
        f"Some masks hold colours ({some(colors, 8)}), as {colored.origin} does, and others values "
        f"({some([found.value for found in reading.classes], 8)}), as {grey.origin} does. {SETTLE}",
    )
    classes = [
        found._replace(keys=tuple(dict.fromkeys((*found.keys, color))))
        for found, color in zip(reading.classes, (BLACK, *objects), strict=True)
    ]
    return reading._replace(classes=classes, strays=True)


def _with_palette(reading: Reading, palette: dict[int, str]) -> Reading:
    """A colour stands for its index too, unless several have it."""
    uses = collections.Counter(palette.values())
    own = {value: color for value, color in palette.items() if uses[color] == 1}
    classes = [
        Found(value, (*keys, *(own[key] for key in keys if key in own)), "" if value in own else palette.get(value, ""))
        for value, keys, _ in reading.classes
    ]
    ignore = (*reading.ignore, *(color for value, color in own.items() if value in reading.ignore))
    return Reading(classes, ignore, "palette" if palette else reading.form, reading.strays)


def _of_numbers(summaries: Summaries, names: int, ignore: Sequence[Key], more: Iterable[int] = ()) -> Reading:
    """`more` are indices that occur in other files, as colours."""
    grey = [summary for summary in summaries if summary.kind != "palette"]
    indexed = {*more, *(value for s in summaries if s.kind == "palette" for value in s.values.tolist())}
    found = sorted({*indexed, *(value for summary in grey for value in summary.values.tolist())}.difference(ignore))
    firm = sorted({*indexed, *(shade[0] for shade in strays.meant(grey))}.difference(ignore))
    if scales := _scales(summaries, firm):
        require(
            names in (0, len(scales[0])), f"The masks hold {len(scales[0])} classes, and data.classes names {names}."
        )
        same = list(zip(*scales, strict=True))
        warn(
            "the masks are saved in several ways, and these values are taken as one class each: "
            f"{some(['|'.join(map(str, keys)) for keys in same if keys[0]], 8)}. If that is wrong, see data.classes."
        )
        return Reading([Found(keys[0], tuple(dict.fromkeys(keys))) for keys in same], tuple(ignore), "palette", True)
    if are_levels(found) and (len(found) == names or len(firm) < 2):
        firm = found
    highest = max((value for value in found if value != IGNORE), default=0)
    if are_levels(firm) and not (indexed and len(found) > 2) and (names == len(firm) or not names > highest > 0):
        seams = [shade[0] for shade in strays.seams(summaries) if shade[0] in firm]
        levels = _settled(firm, seams, names, summaries)
        ignore = [*ignore, *(value for value in seams if value not in levels)]
        return Reading([Found(value, (value,)) for value in levels], tuple(ignore), "grey", not indexed)
    if IGNORE not in ignore:
        _refuse_white_objects(summaries, found, names)
    values = [value for value in found if value != IGNORE]
    _check_count(values, names or 0, summaries)
    if names and values != list(range(min(values, default=0), min(values, default=0) + names)):
        values = _counted_up(names, ignore)  # Any other value is then reported with its file.
    return Reading([Found(value, (value,)) for value in values], (*ignore, IGNORE), "palette", False)


def _counted_up(names: int, ignore: Sequence[Key]) -> list[int]:
    return list(itertools.islice((value for value in itertools.count() if value not in ignore), names))


def _scales(summaries: Summaries, firm: list[int]) -> list[list[int]] | None:
    """Indices, grey levels and 16-bit levels, where a folder has several of these and no mask has more than one."""

    def magnitude(value: int) -> int:
        return (value >= GAP) + (value > 255)

    meant, examples, outlined = {*firm} - {0}, dict[int, str](), False
    for summary in summaries:
        own = meant.intersection(summary.values[2 * summary.soft < summary.pixels].tolist())
        if IGNORE in own and (min(own) < GAP or summary.kind == "palette"):
            own, outlined = own - {IGNORE}, True
        if len({*map(magnitude, own)}) > 1:
            return None
        examples |= {magnitude(value): summary.origin for value in own}
    scales = [[0] * (0 in firm) + list(group) for _, group in itertools.groupby(sorted(meant), magnitude)]
    scales = [scale for scale in scales if not (outlined and {*scale} <= {0, IGNORE})]
    if len(scales) < 2:
        return None
    equal, full = len({*map(len, scales)}) == 1, all(scale[-1] in (255, 65280, 65535) for scale in scales[1:])
    if equal and full and not outlined:
        return scales
    require(
        not (equal or (full and not outlined)),
        f"The masks hold values of different kinds: {' and '.join(f'({some(scale, 8)})' for scale in scales)}, as in "
        f"{' and '.join(examples.values())}. {SETTLE} If 255 marks pixels to ignore, set data.ignore=255.",
    )
    return None


def _refuse_white_objects(summaries: Summaries, found: list[int], names: int) -> None:
    """A few more values make grey levels look like indices. Ignoring 255 would then silently drop a whole class."""
    white = [summary for summary in summaries if IGNORE in summary.values and summary.kind != "palette"]
    ignored = sum(int(summary.pixels[summary.values == IGNORE].sum()) for summary in white)
    objects = sum(int(summary.pixels[~np.isin(summary.values, (0, IGNORE))].sum()) for summary in summaries)
    signs = (
        2 * sum(are_levels(summary.values.tolist()) for summary in white) > len(white),
        ignored > 10 * objects,
        white and all(value >= 4 * GAP for value in found if value),
        IGNORE in found and names == len(found),
    )
    require(
        not any(signs),
        f"The masks hold {some(found, 12)}, and the value 255 looks like a class. If it is one, say what each value "
        "stands for in data.classes, as in background=0,cat=254|255. If it is to be ignored, set data.ignore=255.",
    )
