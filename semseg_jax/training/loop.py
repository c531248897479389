"""The one training loop. It knows no method by name."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping

import jax

from semseg_jax import devices, hosts
from semseg_jax.console import progress_bar
from semseg_jax.errors import Interrupted, require
from semseg_jax.state import Batch, Metrics, State, Tree
from semseg_jax.training import placement
from semseg_jax.training.accumulation import accumulated
from semseg_jax.training.checkpoints import Checkpoints, diverged
from semseg_jax.training.logs import Log
from semseg_jax.training.method import Method
from semseg_jax.training.settings import TrainSettings

AGREE_EVERY = 10  # steps. Several processes ask each other so often whether to save or stop.


def jit_update(method: Method, state: State, parts: int = 1) -> jax.stages.Wrapped:
    """The method's step, over a batch that is split among all devices. It updates a state like `state` in place."""

    def update(state: State, batch: Batch, stage_key: jax.Array) -> tuple[State, Metrics]:
        key = jax.random.fold_in(stage_key, state.step)
        return method.update(state, batch, key) if parts == 1 else accumulated(method, parts, state, batch, key)

    shardings = jax.tree.map(lambda leaf: leaf.sharding, state), placement.whole()
    return jax.jit(update, out_shardings=shardings, donate_argnums=0, compiler_options=devices.compiler_options())


def train(
    method: Method,
    state: State,
    batches: Iterator[Tree],
    key: jax.Array,
    settings: TrainSettings,
    checkpoints: Checkpoints,
    log: Log,
    validate: Callable[[State, int], Mapping[str, float]],
) -> State:
    """Takes `state` to the method's last step."""
    start, update = int(state.step), None
    previous: Metrics = {}
    validated = {math.ceil(method.steps * (i + 1) / settings.evaluations) for i in range(settings.evaluations)}
    with progress_bar() as bar, _deferred_signals() as signals:
        task = bar.add_task("Compiling", total=method.steps, completed=start)
        for step, batch in enumerate(map(placement.placed_batch, batches), start + 1):
            if update is None:
                update = jit_update(method, state, settings.accumulation).lower(state, batch, key).compile()
                clock = _Clock(start)
            state, metrics = update(state, batch, key)
            # Waiting for the step before, not this one, keeps the device busy.
            _finite(previous, step - 1)
            previous = metrics
            bar.update(task, completed=step, description="Training")
            if step % settings.log_every == 0 or step in validated:
                values, seconds = _finite(metrics, step), clock.seconds_per_step(step)
                log.write(step, seconds, {**values, **(validate(state, step) if step in validated else {})})
                clock = _Clock(step)
            stopping, is_late = _agreed(step, signals[0] if signals else 0, checkpoints.is_late())
            if stopping or is_late or step == method.steps or step % settings.checkpoint_every == 0:
                _finite(metrics, step)
                checkpoints.save(step, state)
            if stopping:
                raise Interrupted(stopping, step)
    return state


def _agreed(step: int, *wishes: int) -> list[int]:
    """The highest of each over all processes, since they must save together."""
    if hosts.are_several() and step % AGREE_EVERY:
        return [0] * len(wishes)
    return [max(wish) for wish in zip(*hosts.gathered(wishes), strict=True)]


class _Clock:
    def __init__(self, step: int) -> None:
        self._step, self._time = step, time.perf_counter()

    def seconds_per_step(self, step: int) -> float:
        return (time.perf_counter() - self._time) / (step - self._step)


def _finite(metrics: Metrics, step: int) -> dict[str, float]:
    values = {name: float(value) for name, value in jax.device_get(metrics).items()}
    broken = [name for name, value in values.items() if not math.isfinite(value)]
    require(not broken, diverged(" and ".join(broken), step))
    return values


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM, so that the step in hand is finished and saved. A second signal acts at once."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def receive(number: int, frame: object) -> None:
        received.append(number)
        signal.signal(number, originals[signal.Signals(number)])

    originals = {number: signal.signal(number, receive) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in originals.items():
            signal.signal(number, handler)
