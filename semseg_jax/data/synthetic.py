"""Generated pairs as training data: the marks that `synthesize` leaves on them, and the checks that read those."""

import contextlib
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from semseg_jax.console import warn
from semseg_jax.data.classes import Classes, check_same_names
from semseg_jax.data.examples import Example, FileExample, read_ahead
from semseg_jax.data.files import SYNTHESIS_RECORD
from semseg_jax.errors import require, some
from semseg_jax.storage import read_json

ORIGIN = "semseg-jax origin"  # a text chunk in each written mask: the `outline` of the mask that it was made from


def outline(mask: np.ndarray) -> str:
    """Tells masks apart. It is empty for one of a single value, since those are alike by chance."""
    return hashlib.sha256(mask.tobytes()).hexdigest() if mask.min() < mask.max() else ""


def origin(path: Path) -> str | None:
    with contextlib.suppress(OSError), Image.open(path) as mask:
        return mask.info.get(ORIGIN)
    return None


def not_drawn_from(pairs: dict[str, Example], scored: Sequence[Example]) -> dict[str, Example]:
    """A pair that was drawn from a scored image's mask would teach the answer."""

    def source_of(pair: Example) -> str:
        marked = origin(pair.mask_path) if isinstance(pair, FileExample) and pair.mask_path else None
        return marked or outline(pair.mask().values)

    taken = set(read_ahead(lambda example: outline(example.mask().values), scored if pairs else ())) - {""}
    sources = dict(zip(pairs, read_ahead(source_of, pairs.values()), strict=True))
    if leaked := [pair.name for key, pair in pairs.items() if sources[key] in taken]:
        warn(f"{len(leaked)} generated pairs are left out, since the run is scored on their masks: {some(leaked, 3)}.")
    return {key: pair for key, pair in pairs.items() if sources[key] not in taken}


def check_classes(folder: Path, classes: Classes) -> None:
    """Pairs from another program have no record, and are taken at their values."""
    if (folder / SYNTHESIS_RECORD).exists():
        record, advice = read_json(folder / SYNTHESIS_RECORD), "Give pairs from a generator of this data's classes."
        check_same_names({"data.synthetic": record["names"], "the data": classes.names}, advice)
        require(
            tuple(record["values"]) == classes.values,
            f"The masks of data.synthetic have the values {some(record['values'], 24)}, and the data's have "
            f"{some(classes.values, 24)}. {advice}",
        )
