"""Writes model.mlir and inputs.npz beside this file. Needs JAX."""

from pathlib import Path

import jax
import numpy as np
from attention import attention

HERE = Path(__file__).parent

# Keeps only each source file's own name in the locations, so that the export can be moved.
jax.config.update("jax_hlo_source_file_canonicalization_regex", r".*[/\\]")

queries, keys, values = np.random.default_rng(0).standard_normal((3, 6, 16)).astype(np.float16)
keys[2] = queries[4] = 2 * queries[4]  # one token attends strongly to another

lowered = jax.jit(attention).lower(queries, keys, values)
(HERE / "model.mlir").write_text(lowered.as_text(debug_info=True))
np.savez(HERE / "inputs.npz", queries=queries, keys=keys, values=values)
print(lowered.compile()(queries, keys, values)[:, :4])
