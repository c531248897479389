"""Softmax attention that never holds the whole matrix of positions by positions."""

import jax
import jax.numpy as jnp


def attend(queries: jax.Array, keys: jax.Array, values: jax.Array, block: int = 1024) -> jax.Array:
    """softmax(Q K^T) V, unscaled, for [B, N, D] inputs.

    At most `block` queries are handled at a time, and their scores are computed again in the backward pass.
    """
    batch, count, _ = queries.shape
    blocks = -(-count // block)
    length = -(-count // blocks)

    def attend_block(part: jax.Array) -> jax.Array:
        scores = jnp.einsum("bqd,bkd->bqk", part, keys, preferred_element_type=jnp.float32)
        return jnp.einsum("bqk,bkd->bqd", jax.nn.softmax(scores).astype(values.dtype), values)

    if blocks == 1:
        return attend_block(queries)
    padded = jnp.pad(queries, ((0, 0), (0, blocks * length - count), (0, 0)))
    parts = padded.reshape(batch, blocks, length, -1).swapaxes(0, 1)
    attended: jax.Array = jax.lax.map(jax.checkpoint(attend_block), parts)
    return attended.swapaxes(0, 1).reshape(batch, blocks * length, -1)[:, :count]
