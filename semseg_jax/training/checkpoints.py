"""A stage's Orbax checkpoints."""

import functools
import time
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp

from semseg_jax import hosts
from semseg_jax.console import warn
from semseg_jax.errors import UserError, require
from semseg_jax.state import State
from semseg_jax.storage import read_json, write_json
from semseg_jax.training import placement
from semseg_jax.training.settings import TrainSettings


@jax.jit
def _is_finite(state: State) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(state)]).all()


class Checkpoints:
    """Keeps the last two. Saving goes on in the background, and a half-written checkpoint is never listed."""

    def __init__(self, folder: Path, settings: TrainSettings, inputs: str) -> None:
        """`inputs` is a fingerprint of what the stage takes from earlier ones."""
        options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)
        self._settings, self._saved_at = settings, time.monotonic()
        mark = folder.with_suffix(".json")
        require(
            not (self._manager.all_steps() and mark.exists()) or read_json(mark) == {"inputs": inputs},
            f"{folder} was trained on pseudo-labels that have since been made again, by another teacher. "
            "Remove that folder and repeat the command.",
        )
        if inputs:
            write_json(mark, {"inputs": inputs})

    def is_late(self) -> bool:
        return time.monotonic() - self._saved_at >= 60 * self._settings.checkpoint_minutes

    def save(self, step: int, state: State) -> None:
        require(_is_finite(state), diverged("A weight", step))
        self._manager.save(step, args=ocp.args.StandardSave(state), force=True)
        self._saved_at = time.monotonic()

    def restore(self, template: Callable[[], State]) -> State | None:
        """The latest state that can be read, placed on today's devices. `template` gives only shapes."""
        if not self._manager.all_steps():
            return None
        shapes = template()
        target = jax.tree.map(
            lambda leaf, sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
            shapes,
            placement.of_state(shapes, self._settings.shard),
        )
        damaged: list[int] = []
        for step in sorted(self._manager.all_steps(), reverse=True):
            try:
                state: State = self._manager.restore(step, args=ocp.args.StandardRestore(target))
            except Exception as error:  # Orbax and TensorStore report damage in many ways.
                warn(f"the checkpoint of step {step} cannot be read: {str(error).splitlines()[0][:200]}")
                damaged.append(step)
                continue
            for later in damaged:  # Set aside, not deleted: the fault may have been a passing one.
                folder = self._manager.directory
                hosts.once(
                    functools.partial((folder / str(later)).rename, f"{folder}-unreadable-{later}-{time.time_ns()}")
                )
                self._manager.reload()
            return state
        raise UserError(f"No checkpoint in {self._manager.directory} can be read. Restore or remove that folder.")

    def close(self) -> None:
        self._manager.close()


def diverged(what: str, step: int) -> str:
    return (
        f"{what} is not finite at step {step}, so training stopped. No checkpoint holds it. "
        "Try a lower optimizer.learning_rate or set optimizer.clip_norm, in another --workdir."
    )
