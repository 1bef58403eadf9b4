"""A JAX value-and-gradient step: 4 layers, width 256, 4 heads, sequence 128, batch 4, a -inf causal mask."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

LAYERS, WIDTH, HEADS, SEQUENCE, BATCH = 4, 256, 4, 128, 4


def arguments(
    dtype: Any = np.float32, batch: int = BATCH, sequence: int = SEQUENCE
) -> tuple[list[dict[str, Any]], Any, Any]:
    """Parameters, inputs and targets."""
    generator = np.random.default_rng(0)

    def normal(*shape: int, scale: float = 1.0) -> Any:
        return (generator.standard_normal(shape) * scale).astype(dtype)

    shapes = dict.fromkeys(("query", "key", "value", "out"), (WIDTH, WIDTH))
    shapes |= {"up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}
    layers = [{name: normal(*s, scale=s[0] ** -0.5) for name, s in shapes.items()} for _ in range(LAYERS)]
    return layers, normal(batch, sequence, WIDTH), normal(batch, sequence, WIDTH)


def _normalise(x: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


def _attend(layer: dict[str, Any], x: Any) -> Any:
    batch, sequence, _ = x.shape
    q, k, v = ((x @ layer[name]).reshape(batch, sequence, HEADS, -1) for name in ("query", "key", "value"))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * (WIDTH // HEADS) ** -0.5
    scores = jnp.where(jnp.tril(jnp.ones((sequence, sequence), bool)), scores, -jnp.inf)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v).reshape(x.shape) @ layer["out"]


def forward(layers: list[dict[str, Any]], x: Any) -> Any:
    for layer in layers:
        x = x + _attend(layer, _normalise(x))
        x = x + jax.nn.gelu(_normalise(x) @ layer["up"]) @ layer["down"]
    return x


def loss(layers: list[dict[str, Any]], x: Any, target: Any) -> Any:
    return ((forward(layers, x) - target) ** 2).mean()


def loss_with_late_fault(layers: list[dict[str, Any]], x: Any, target: Any) -> Any:
    return jnp.log(forward(layers, x) - target).mean()


step = jax.value_and_grad(loss)
faulty_step = jax.value_and_grad(loss_with_late_fault)
