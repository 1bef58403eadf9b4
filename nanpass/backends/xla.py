"""XLA through JAX. Its private names are imported where they are used, so a missing one stops only that."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from nanpass.backends.jobs import Job, Outcome, cannot_compile, gist
from nanpass.errors import BackendError
from nanpass.scalars.elements import Array

# The items of `jit`'s `compiler_options`.
Options = tuple[tuple[str, Any], ...]


def execute(job: Job, has_compiled: Callable[[bool], None] = lambda flushes_subnormals: None) -> Outcome:
    """Compiles and runs on JAX's default device. This sets JAX's options, so it is for a child process."""
    jax.config.update("jax_enable_x64", True)  # or 64-bit arguments are narrowed without a word
    device = jax.devices()[0]
    if re.search(r'[@"]lapack_', job.text):
        # LAPACK is on the CPU only, and XLA crashes unless JAX has loaded it, which lowering a call does.
        device = jax.devices("cpu")[0]
        jax.jit(jax.lax.linalg.cholesky).trace(np.eye(1)).lower(lowering_platforms=("cpu",))
    executable = compile_for(device, job)
    flushes = flushes_subnormals(device.platform)
    has_compiled(flushes)
    try:
        results = executable.execute([jax.device_put(array, device) for array in job.arguments])
        return Outcome(tuple(map(np.array, results)), flushes)
    except RuntimeError as error:
        return Outcome((), flushes, f"the program stopped on XLA: {gist(str(error))}")


def compile_for(device: Any, job: Job, callbacks: tuple[Any, ...] = (), options: Options = ()) -> Any:
    shapes = tuple(array.shape for array in job.arguments)
    try:
        return _compile(device, job.text, job.entry, shapes, callbacks, options)
    except ImportError as error:
        raise BackendError(f"nanpass cannot compile a file under JAX {jax.__version__}: {error}") from None


def run_here(device: Any, callbacks: tuple[Any, ...], options: Options, job: Job) -> Sequence[Array]:
    """In this process and with its settings, for a part of a program that has been compiled here before."""
    executable = compile_for(device, job, callbacks, options)
    try:
        with jax.enable_x64():
            arguments = [jax.device_put(array, device) for array in job.arguments]
            return [np.asarray(result) for result in executable.execute(arguments)]
    except RuntimeError as error:
        raise BackendError(f"a part of it stopped on XLA: {gist(str(error))}") from None


@lru_cache(64)  # a program's pieces are run again and again, and so is a loop's body
def _compile(
    device: Any,
    text: str,
    name: str,
    shapes: tuple[tuple[int, ...], ...],
    callbacks: tuple[Any, ...],
    own: Options,
) -> Any:
    from jax.extend.backend import get_compile_options
    from jax.interpreters import mlir
    from jaxlib.mlir import ir
    from jaxlib.xla_client import DeviceList

    try:
        with mlir.make_ir_context(), ir.Location.unknown():
            module = _specialise(ir.Module.parse(text), name, shapes)
            options = get_compile_options(num_replicas=1, num_partitions=1, env_options_overrides=dict(own))
            return device.client.compile_and_load(module, DeviceList((device,)), options, list(callbacks))
    except (ir.MLIRError, RuntimeError, ValueError) as error:
        raise cannot_compile("XLA", str(error.__cause__ or error)) from None


def _specialise(module: Any, name: str, shapes: Sequence[tuple[int, ...]]) -> Any:
    """XLA runs `main`, and needs its shapes to be static."""
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import stablehlo

    symbols = ir.SymbolTable(module.operation)
    entry = symbols[name]
    if name != "main":
        if "main" in symbols:
            ir.SymbolTable.replace_all_symbol_uses("main", "nanpass.old_main", module.operation)
            ir.SymbolTable.set_symbol_name(symbols["main"], "nanpass.old_main")
        ir.SymbolTable.set_symbol_name(entry, "main")
    arguments = entry.regions[0].blocks[0].arguments
    if all(argument.type.has_static_shape for argument in arguments):
        return module
    from jax._src.interpreters.mlir import refine_polymorphic_shapes

    for argument, shape in zip(arguments, shapes):
        # The body goes on seeing the declared type, until refinement has carried the shape through it.
        with ir.InsertionPoint.at_block_begin(entry.regions[0].blocks[0]):
            as_declared = stablehlo.ConvertOp(argument.type, argument)
        argument.replace_all_uses_except(as_declared.result, as_declared.operation)
        argument.set_type(ir.RankedTensorType.get(shape, argument.type.element_type))
    results = ir.TypeAttr(entry.attributes["function_type"]).value.results
    entry.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(list(arguments.types), results))
    return refine_polymorphic_shapes(module)


def flushes_subnormals(platform: str) -> bool:
    return platform in ("cpu", "tpu")
