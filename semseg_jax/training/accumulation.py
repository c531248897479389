"""Gradient accumulation for any method: its update runs on each part of the batch, and its nets step after the last."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

from semseg_jax.state import Batch, Metrics, Net, State, Tree, Variables
from semseg_jax.training.method import Method


class Gathering(Net):
    """A net whose `updated` only adds up the gradients, until the last part."""

    total: Tree
    parts: jax.Array
    seen: jax.Array

    def updated(self, optimizer: optax.GradientTransformation, gradients: Tree, collections: Variables) -> "Gathering":
        total = jax.tree.map(lambda total, gradient: total + gradient / self.parts, self.total, gradients)
        net = Net(self.params, dict(collections), self.optimizer_state)
        net = jax.lax.cond(self.seen + 1 == self.parts, lambda: net.updated(optimizer, total, collections), lambda: net)
        return Gathering(net.params, net.collections, net.optimizer_state, total, self.parts, self.seen + 1)


def accumulated(method: Method, parts: int, state: State, batch: Batch, key: jax.Array) -> tuple[State, Metrics]:
    """Batch statistics and each loss's mean are a part's own. Extras, such as a moving teacher, move once."""

    def of_part(carried: State, part: tuple[Batch, jax.Array]) -> tuple[State, Metrics]:
        return method.update(dataclasses.replace(state, nets=carried.nets), *part)

    def gathering(net: Net) -> Net:
        zeros = jax.tree.map(jnp.zeros_like, net.params)
        return Gathering(net.params, net.collections, net.optimizer_state, zeros, jnp.array(parts), jnp.array(0))

    # Each part takes every so many examples, so that it has some on every device.
    split = jax.tree.map(lambda field: field.reshape(-1, parts, *field.shape[1:]).swapaxes(0, 1), batch)
    start = dataclasses.replace(state, nets={name: gathering(net) for name, net in state.nets.items()})
    last, metrics = jax.lax.scan(of_part, start, (split, jax.random.split(key, parts)))
    nets = {name: Net(net.params, net.collections, net.optimizer_state) for name, net in last.nets.items()}
    return dataclasses.replace(last, nets=nets), jax.tree.map(jnp.mean, metrics)
