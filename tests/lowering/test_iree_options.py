"""Checked code compiles under each option of IREE's that the plain code compiles under."""

import numpy as np
import pytest
from lowering_tools import checked, exported, lowered
from support import need_module

import nanpass
from nanpass.backends.jobs import Job

need_module("iree.compiler")
iree = need_module("nanpass.backends.iree")
DEMOTES, KEEPS_F64 = [], ["--iree-input-demote-f64-to-f32=false"]
SQUARE = {
    "arith": "%w = arith.extf %x : {narrow} to {wide}\n%s = arith.mulf %w, %w : {wide}"
    "\n%y = arith.divf %s, %w : {wide}\n%z = arith.truncf %y : {wide} to {narrow}",
    "stablehlo": "%w = stablehlo.convert %x : ({narrow}) -> {wide}\n%s = stablehlo.multiply %w, %w : {wide}"
    "\n%y = stablehlo.divide %s, %w : {wide}\n%z = stablehlo.convert %y : ({wide}) -> {narrow}",
}


def failures(monkeypatch, module, flags, *arrays):
    monkeypatch.setattr(iree, "_FLAGS", [*iree._FLAGS[:3], *flags])
    iree._compile.cache_clear()
    status = iree.execute(Job(nanpass.to_text(module), "main", arrays)).results[-1]
    iree._compile.cache_clear()
    return [str(it).partition(" at ")[0] for it in nanpass.decode_status(module, status).failures]


@pytest.mark.parametrize("dialect", SQUARE)
def test_an_f64_is_checked_in_the_type_that_it_is_computed_in(monkeypatch, dialect):
    body = SQUARE[dialect].format(narrow="tensor<2xf32>", wide="tensor<2xf64>")
    text = f"func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {{\n{body}\nreturn %z : tensor<2xf32>\n}}"
    module, large = lowered(checked(text), "status"), np.float32([1, 3e38])
    assert failures(monkeypatch, module, KEEPS_F64, large) == []
    (overflow,) = failures(monkeypatch, module, DEMOTES, large)
    assert overflow.startswith(f"+inf in `{dialect}.mul")


def test_every_f64_keeps_its_kind():
    module = lowered('func.func @main(%x: f64) { nanpass.check %x, "x" : f64 return }', "status")
    info = np.finfo(np.float64)
    kinds = {info.max: 0, -info.max: 0, info.smallest_subnormal: 0, np.nan: 1, np.inf: 2, -np.inf: 4}
    assert [nanpass.run(module, np.float64(value))[0][1] for value in kinds] == list(kinds.values())


def test_attention_at_o2(monkeypatch):
    jax, x = need_module("jax"), np.full((10, 16), 1e19, np.float32)
    module = lowered(checked(exported(lambda x: jax.nn.softmax(x @ x.T / 4) @ x, x)))
    assert failures(monkeypatch, module, ["--iree-opt-level=O2"], x)[0] == "+inf in `stablehlo.dot_general"
