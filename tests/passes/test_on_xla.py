"""StableHLO guards, as JAX's own MLIR reads them and XLA runs them."""

from dataclasses import replace

import numpy as np
import pytest
from pass_tools import apply_passes
from support import need_module

from nanpass.reader import to_text

jax = need_module("jax")


@pytest.mark.parametrize("size", ["4", "n"])
def test_a_guarded_export_still_runs(size):
    from jax.interpreters.mlir import ir, make_ir_context, module_to_bytecode

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape(size), np.float32)
    exported = jax.export.export(jax.jit(lambda x: x.astype(np.int8)))(shape)
    text = to_text(apply_passes(exported.mlir_module(), "nanpass-guard-casts{mode=saturate}"))
    assert text.count("stablehlo.select") == 3
    with make_ir_context():
        guarded = replace(exported, mlir_module_serialized=module_to_bytecode(ir.Module.parse(text)))
    assert guarded.call(np.float32([np.nan, np.inf, -500, 2.5])).tolist() == [0, 127, -128, 2]
