"""A folder of masks into a data set of images and masks."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from semseg_jax.console import say, track, warn
from semseg_jax.data import survey
from semseg_jax.data.crops import Fields
from semseg_jax.data.examples import FileExample, read_ahead
from semseg_jax.data.images import read_mask, resize_image
from semseg_jax.data.layouts import layout_fields
from semseg_jax.data.sources.folder import by_name, with_instances
from semseg_jax.errors import UserError, require
from semseg_jax.evaluation.folders import claim
from semseg_jax.evaluation.synthesizer import Synthesizer, noise_for
from semseg_jax.storage import atomic

RECORD = "synthesis.json"


class Counts(NamedTuple):
    written: int  # pairs
    skipped: int


@dataclasses.dataclass(frozen=True)
class Synthesis:
    generator: Synthesizer
    samples: int  # for each mask
    seed: int
    native: bool  # whether pairs are written at the generator's size, not the mask's

    def run(self, masks: Path, instances: Path | None, output: Path) -> Counts:
        examples = self._checked(masks, instances, output)
        mark = {"model": self.generator.saved().digest(), "seed": self.seed, "native": self.native}
        claim(output / RECORD, mark | {"numbered": self.samples > 1}, [output / "images", output / "masks"])
        drawn = track(self.generator.draw_all(self._jobs(examples)), "Synthesizing", len(examples) * self.samples)
        written = sum(read_ahead(lambda item: self._write(output, *item[0], item[1]["image"]), drawn))
        return Counts(written, len(examples) * self.samples - written)

    def _checked(self, masks: Path, instances: Path | None, output: Path) -> list[FileExample]:
        """A mask that does not fit the generator stops the command before anything is written."""
        folders = [output / "images", output / "masks"]
        for key, path in (("--masks", masks), ("--instances", instances)):
            require(
                not (path and any(path.resolve().is_relative_to(folder.resolve()) for folder in folders)),
                f"{key}={path} lies where the results would be written. Choose another --output.",
            )
        others = [*folders, *filter(None, [instances])]
        found = [(masks.stem, masks)] if masks.is_file() else by_name(masks, "--masks", others).values()
        # A mask stands in for its own image, of which only the size is asked.
        examples = with_instances([FileExample(name, path, path) for name, path in found], instances, "--instances")
        summaries, classes = survey.summarize_all(examples), self.generator.classes
        survey.class_pixels(summaries, classes)
        survey.check_not_binary(summaries, classes, f"the masks in {masks}")
        (height, width), resized = (
            self.generator.shape.size,
            sum(s.size != self.generator.shape.size for s in summaries),
        )
        if resized:
            after = "and are written at that size" if self.native else "and their images are resized back"
            say(f"The generator draws {width}x{height}. {resized} of the masks are resized to that, {after}.")
        return examples

    def _jobs(self, examples: list[FileExample]) -> Iterator[tuple[tuple[str, np.ndarray], Fields]]:
        def read(example: FileExample) -> tuple[np.ndarray, Fields]:
            labels = example.labels(self.generator.classes)
            fields = layout_fields(labels, example.instances(), self.generator.shape.size)
            return fields["label"] if self.native else labels, fields

        for example, (labels, fields) in zip(examples, read_ahead(read, examples), strict=True):
            for index in range(self.samples):
                name = f"{example.name}_{index + 1}" if self.samples > 1 else example.name
                yield (name, labels), fields | {"noise": noise_for(self.seed, example.name, index)}

    def _write(self, output: Path, name: str, labels: np.ndarray, image: np.ndarray) -> bool:
        mask_path, mask = output / "masks" / f"{name}.png", self.generator.classes.to_image(labels)
        if mask_path.exists() and not _holds(mask_path, mask):
            warn(f"skipped: {mask_path} was edited, or came from another mask. Remove it to replace the pair.")
            return False
        # The image goes first: were the command stopped in between, a mask without one would spoil the data set.
        with atomic(output / "images" / f"{name}.png") as partial:
            Image.fromarray(resize_image(image, labels.shape)).save(partial, compress_level=1)
        with atomic(mask_path) as partial:
            mask.save(partial, compress_level=3)
        return True


def _holds(path: Path, mask: Image.Image) -> bool:
    with contextlib.suppress(UserError):
        return np.array_equal(read_mask(path)[0], np.asarray(mask))
    return False
