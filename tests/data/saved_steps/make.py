"""How version-1 was written. A saved sample is never written again: later releases must open it as it is."""

import sys

import jax
import jax.numpy as jnp
import numpy as np

import nanpass

jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")


def step(w, batch):
    x = jax.pure_callback(lambda x: x * 30, batch["x"], batch["x"])
    with jax.named_scope("head"):
        logits = jnp.exp(x * w)
    with jax.named_scope("known"):
        return {"logits": logits, "norm": 1 / (w * 1e-39).astype(jnp.float32)}


batch = {"x": np.array([1, 4], jnp.bfloat16)}
nanpass.jax.explain(step, jnp.bfloat16(1), batch).allowing(["known"]).save(sys.argv[1])
