"""`nanpass-diff --backend`, and the same search behind a compiled check."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from support import need_module

import nanpass

jax = need_module("jax")
jnp = jax.numpy
THIRD = np.float32(-1 / 3)


def exported(function, *arrays):
    return jax.jit(function).lower(*arrays).as_text(debug_info=True)


def need_fma():
    """THIRD * 0.75 rounds to -0.25, and is a little less unrounded."""
    if jax.jit(lambda x: x * 0.75 + 0.25)(np.full(8, THIRD))[0] == 0:
        pytest.skip("XLA does not fuse a product and a sum on this processor")


def test_a_flushed_subnormal_is_named(nanpass_diff):
    Path("m.mlir").write_text(exported(lambda x: jnp.tanh(jnp.abs(x) * x * 1e38), np.float32(0)))
    command = ["m.mlir", "--backend", "xla", "--inputs", "f32=1e-20"]
    status, said = nanpass_diff(*command)
    assert status == 1
    assert said.startswith("error: stablehlo.multiply at")
    assert "gives 0 on XLA, but 9.99995e-41 on the interpreter" in said
    assert nanpass_diff(*command, "--flush-subnormals")[0] == 0


def test_a_fusion_in_a_loop_is_named_as_a_group_and_reproduced(nanpass_diff):
    need_fma()

    def step(total, row):
        return total + jnp.sqrt(row * 0.75 + 0.25), None

    x = np.ones((5, 8), np.float32)
    x[3, 2] = THIRD
    np.save("x.npy", x)
    Path("m.mlir").write_text(
        exported(lambda x: jax.lax.scan(step, jnp.zeros(8), jnp.minimum(x, 2))[0] * 2, x)
    )
    flags = ["--backend", "xla", "--inputs", "x.npy", "--reproducer", "bug", "--json", "1.json"]
    said = nanpass_diff("m.mlir", *flags)[1]
    assert nanpass_diff(*shlex.split(said.rpartition("nanpass-diff ")[2]), "--json", "2.json")[0] == 1
    first, second = (json.loads(Path(name).read_text())["difference"] for name in ("1.json", "2.json"))
    assert [op["name"] for op in first["group"]] == ["stablehlo.multiply", "stablehlo.add"]
    assert (first["iterations"], first["grows_at"]["name"]) == ([3], "stablehlo.sqrt")
    assert np.float32(first["element"]["other"]) == np.float32(float(THIRD) * 0.75 + 0.25)
    assert (first["element"], len(first["group"])) == (second["element"], len(second["group"]))


@pytest.mark.parametrize("finish", [jnp.sum, lambda root: root.astype(jnp.int32)])
def test_checked_names_the_op_that_makes_a_nan_only_when_compiled(finish):
    need_fma()

    def f(x):
        return finish(jnp.sqrt(x * 0.75 + 0.25) * 2)

    assert str(nanpass.jax.explain(f, jnp.full(8, THIRD))).endswith("try nanpass.jax.checked")
    with pytest.raises(nanpass.NanCheckError) as raised:
        nanpass.jax.checked(f)(jnp.full(8, THIRD))
    (finding,) = raised.value.report.findings
    assert (finding.op, finding.value, finding.count) == ("stablehlo.sqrt", "nan", 8)
    assert "compiled together, stablehlo.multiply" in finding.hint
