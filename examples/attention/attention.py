"""One attention head in half precision, with a mistake that is easy to make."""

import jax.numpy as jnp


def softmax(scores):
    weights = jnp.exp(scores)
    return weights / weights.sum(axis=-1, keepdims=True)


def attention(queries, keys, values):
    scores = queries @ keys.T / queries.shape[-1] ** 0.5
    causal = jnp.tril(jnp.ones(scores.shape, bool))
    return softmax(jnp.where(causal, scores, -jnp.inf)) @ values
