"""The streams that a run offers its stages."""

import dataclasses
import math

from semseg_jax.data.dataset import Dataset
from semseg_jax.data.domains import Domains
from semseg_jax.data.examples import Example
from semseg_jax.data.stores import Store
from semseg_jax.data.streams import Stream, labeled_fields


@dataclasses.dataclass(frozen=True)
class Inputs:
    dataset: Dataset
    domains: Domains

    def labeled_examples(self) -> list[Example]:
        """The real ones are repeated until the generated ones make up half at most."""
        real, generated = self.dataset["labeled"], self.dataset["synthetic"]
        return real * max(math.ceil(len(generated) / len(real)), 1) + generated

    def labeled(self) -> Stream:
        examples, data, classes = self.labeled_examples(), self.domains.data, self.dataset.classes
        return Stream(len(examples), lambda i: labeled_fields(examples[i], data.long_side, classes), data)

    def unlabeled(self) -> Stream:
        examples, settings = self.dataset["unlabeled"], self.domains.deployed
        return Stream(len(examples), lambda i: {"image": examples[i].image(settings.long_side)}, settings)

    def stored(self, store: Store) -> Stream:
        """The unlabelled images, with the fields that a stage has computed for them."""
        return Stream(len(store.examples), store.read_with_image, self.domains.deployed)
