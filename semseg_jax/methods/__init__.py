"""The methods that `method.name` can name: one file each, with an update and a recipe."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from semseg_jax.data.domains import Domains
from semseg_jax.methods import adversarial, multilevel_adaptation, slnp_gan, spns, supervised, weak_to_strong
from semseg_jax.settings import Config
from semseg_jax.training.method import Method

if TYPE_CHECKING:
    from semseg_jax.training.run import Run


class Entry(NamedTuple):
    method: type[Method]  # its fields with defaults are the config section of the same name
    recipe: Callable[["Run"], None]
    check: Callable[[Config, Domains], None] = lambda config, domains: None  # what can be refused before data is read
    paths: tuple[str, ...] = ()  # the keys of that section that may name files

    @property
    def reads_unlabeled(self) -> bool:
        return "unlabeled" in self.method.streams


METHODS = {
    "supervised": Entry(supervised.Supervised, supervised.recipe),
    "adversarial": Entry(adversarial.Adversarial, adversarial.recipe, adversarial.check),
    "spns": Entry(spns.Spns, spns.recipe, spns.check),
    "multilevel_adaptation": Entry(
        multilevel_adaptation.MultilevelAdaptation,
        multilevel_adaptation.recipe,
        multilevel_adaptation.check,
        paths=("restyled", "stage1_model"),
    ),
    "slnp_gan": Entry(slnp_gan.SlnpGan, slnp_gan.recipe, slnp_gan.check, paths=("segmenter", "inception")),
    "weak_to_strong": Entry(weak_to_strong.WeakToStrong, weak_to_strong.recipe, weak_to_strong.check),
}
