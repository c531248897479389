"""The settings of one network's optimizer, and the optax chain that they describe."""

import dataclasses
from collections.abc import Callable

import jax
import optax

from semseg_jax import amm
from semseg_jax.errors import choose, require
from semseg_jax.state import Tree


@dataclasses.dataclass(frozen=True)
class Optimizer:
    name: str = "sgd"
    learning_rate: float = 2.5e-4
    head_multiplier: float = 1.0  # for all weights outside the backbone
    momentum: float = 0.9  # Adam's b1 too
    b2: float = 0.999
    amm_momentum: float = 0.9  # w
    weight_decay: float = 0.0
    schedule: str = "poly"
    warmup: float = 0.0  # a share of the stage
    horizon: float = 1.0  # the rate would reach 0 at this multiple of the stage
    clip_norm: float = 0.0  # 0 is off
    freeze_norms: bool = False  # the scale and offset of the backbone's batch norms

    def __post_init__(self) -> None:
        choose("optimizer.name", self.name, ALGORITHMS)
        choose("optimizer.schedule", self.schedule, DECAYS)
        for key in ("momentum", "b2", "amm_momentum", "warmup"):
            require(0 <= getattr(self, key) < 1, f"optimizer.{key} must be at least 0 and under 1.")
        require(self.horizon >= 1, "optimizer.horizon must be at least 1.")
        for key in ("learning_rate", "head_multiplier", "weight_decay", "clip_norm"):
            require(getattr(self, key) >= 0, f"optimizer.{key} must not be negative.")

    def rate(self, steps: int) -> optax.Schedule:
        warmup = int(self.warmup * steps)
        decay = DECAYS[self.schedule](self.learning_rate, round(self.horizon * steps) - warmup)
        if not warmup:
            return decay
        rise = optax.linear_schedule(self.learning_rate / warmup, self.learning_rate, warmup - 1)
        return optax.join_schedules([rise, decay], [warmup])

    def build(self, steps: int, frozen_backbone: bool = False) -> optax.GradientTransformation:
        def group(multiplier: float) -> optax.GradientTransformation:
            return optax.chain(ALGORITHMS[self.name](self, self.rate(steps)), optax.scale(multiplier))

        groups = {
            "backbone": optax.set_to_zero() if frozen_backbone else group(1.0),
            "head": group(self.head_multiplier),
        }
        clip = optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity()
        # Frozen gradients are zeroed first, so that they do not count in the clipped norm.
        freeze = optax.masked(optax.set_to_zero(), lambda params: jax.tree.map("frozen".__eq__, self._groups(params)))
        return optax.chain(freeze, clip, optax.multi_transform({**groups, "frozen": optax.set_to_zero()}, self._groups))

    def _groups(self, params: Tree) -> Tree:
        def group(path: tuple[jax.tree_util.DictKey, ...], _: jax.Array) -> str:
            if path[0].key != "backbone":
                return "head"
            return "frozen" if self.freeze_norms and path[-2].key == "norm" else "backbone"

        return jax.tree_util.tree_map_with_path(group, params)


def _decaying(o: Optimizer, algorithm: optax.GradientTransformation) -> optax.GradientTransformation:
    """As in PyTorch, the decay is added to the gradient. Only AdamW adds it to the step."""
    return optax.chain(optax.add_decayed_weights(o.weight_decay), algorithm)


ALGORITHMS: dict[str, Callable[[Optimizer, optax.Schedule], optax.GradientTransformation]] = {
    "sgd": lambda o, rate: _decaying(o, optax.sgd(rate, o.momentum)),
    "adam": lambda o, rate: _decaying(o, optax.adam(rate, o.momentum, o.b2)),
    "adamw": lambda o, rate: optax.adamw(rate, o.momentum, o.b2, weight_decay=o.weight_decay),
    "amm": lambda o, rate: _decaying(o, amm(rate, o.momentum, o.b2, momentum=o.amm_momentum)),
    "amm_damped": lambda o, rate: _decaying(o, amm(rate, o.momentum, o.b2, momentum=o.amm_momentum, damped=True)),
}

DECAYS: dict[str, Callable[[float, int], optax.Schedule]] = {
    "poly": lambda rate, steps: optax.polynomial_schedule(rate, 0.0, 0.9, steps),
    "cosine": optax.cosine_decay_schedule,
    "constant": lambda rate, steps: optax.constant_schedule(rate),
}
