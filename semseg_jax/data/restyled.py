"""A folder of the labelled images as another program has restyled them, to be read in their place."""

from collections.abc import Sequence
from pathlib import Path

from semseg_jax.data import survey
from semseg_jax.data.examples import Example, FileExample
from semseg_jax.data.files import by_name
from semseg_jax.errors import require, some


def restyled_examples(examples: Sequence[Example], folder: Path, key: str) -> list[Example]:
    """One for each of `examples`, in their order. Each has its original's name, and may be of any size."""
    found = by_name(folder, key, ())
    missing = [example.name for example in examples if example.name.casefold() not in found]
    require(
        not missing,
        f"{key}: {folder} has no image for {some(missing, 3)}. It needs one for every labelled image, under that name.",
    )
    restyled: list[Example] = [FileExample(*found[example.name.casefold()]) for example in examples]
    survey.check_images(restyled)
    return restyled
