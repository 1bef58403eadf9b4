"""Runs one program on the interpreter and on XLA, and compares them."""

import numpy as np
from support import need_module

import nanpass
from nanpass.reader import from_mlir
from nanpass.scalars.elements import is_float

jax = need_module("jax")

TOLERANCES = {"float64": 1e-9, "complex128": 1e-9, "float32": 1e-4, "complex64": 1e-4, "float16": 1e-2}
# The programs are tiny, so compiling them takes all the time.
QUICKLY = {"xla_backend_optimization_level": 0}


def normal(*shape, dtype=np.float32):
    generator = np.random.default_rng(shape)
    real, imaginary = generator.standard_normal((2, *shape))
    return np.asarray(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def mismatches(have, want, *, zero_signs=False, tolerance=None):
    """Where the arrays differ. NaN and ±inf must match exactly, and so must integers."""
    assert (have.shape, have.dtype) == (want.shape, want.dtype)
    if tolerance is None:
        tolerance = TOLERANCES.get(want.dtype.name, 5e-2)
    if want.dtype.kind != "c" and not is_float(want.dtype):
        return np.asarray(have != want)
    with np.errstate(all="ignore"):
        have, want = (array.astype(complex if array.dtype.kind == "c" else float) for array in (have, want))
        wrong = ~np.isclose(have, want, tolerance, 0 if zero_signs else tolerance, equal_nan=True)
    return wrong | (want == 0) & (np.signbit(have) != np.signbit(want)) if zero_signs else np.asarray(wrong)


def assert_same(haves, wants, **options):
    for position, (have, want) in enumerate(zip(haves, map(np.asarray, wants), strict=True)):
        wrong = mismatches(have, want, **options)
        assert not wrong.any(), (
            f"result {position} at {np.argwhere(wrong)[:5]}: {have[wrong]} != {want[wrong]}"
        )


def run_function(function, *arrays, flush_subnormals=False):
    """The results of a JAX function from the interpreter and from XLA."""
    with jax.enable_x64(any(array.dtype.name.endswith(("t64", "128")) for array in arrays)):
        lowered = jax.jit(function, keep_unused=True).lower(*arrays)
        wants = [np.asarray(leaf) for leaf in jax.tree.leaves(lowered.compile(QUICKLY)(*arrays))]
    return nanpass.run(from_mlir(lowered.compiler_ir()), *arrays, flush_subnormals=flush_subnormals), wants


def assert_function_agrees(function, *arrays, **options):
    assert_same(*run_function(function, *arrays), **options)


def parse(text):
    """In this process, which is quicker than `nanpass.load`."""
    from jax.interpreters import mlir

    with mlir.make_ir_context() as context:
        context.allow_unregistered_dialects = True
        return from_mlir(mlir.ir.Module.parse(text))


def assert_text_agrees(text, *arrays, **options):
    from jax.extend.backend import get_compile_options

    device = jax.devices("cpu")[0]
    executable = device.client.compile_and_load(text, [device], get_compile_options(1, 1))
    with jax.enable_x64():
        wants = executable.execute([jax.device_put(array, device) for array in arrays])
    assert_same(nanpass.run(parse(text), *arrays), wants, **options)
