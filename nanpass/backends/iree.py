"""IREE, on the host's CPU."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from iree import runtime
from iree.compiler import tools

from nanpass.backends.jobs import Job, Outcome, cannot_compile, gist
from nanpass.errors import BackendError
from nanpass.scalars.elements import Array, mlir_name

_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    # By default f64 is computed in f32, where other things overflow.
    "--iree-input-demote-f64-to-f32=false",
    # One run gains nothing from it, and it fails on checks of constant tensors.
    "--iree-opt-const-eval=false",
]
# IREE's own loader has no libm, which f64 `exp` and its like need.
_WITH_LIBM = "--iree-llvmcpu-link-embedded=false"


def execute(job: Job, has_compiled: Callable[[bool], None] = lambda flushes_subnormals: None) -> Outcome:
    config = runtime.Config("local-task")
    module = runtime.VmModule.copy_buffer(config.vm_instance, _compile(job.text))
    function = runtime.load_vm_module(module, config)[job.entry]
    arguments = [_to_device(config.device, array) for array in job.arguments]
    has_compiled(True)
    try:
        results = function(*arguments)
        results = results if isinstance(results, tuple) else () if results is None else (results,)
        return Outcome(tuple(np.array(result.to_host()) for result in results), flushes_subnormals=True)
    except (RuntimeError, ValueError, IndexError) as error:
        return Outcome(
            (), flushes_subnormals=True, stopped=f"the program stopped on IREE: {gist(str(error))}"
        )


@lru_cache(1)  # a loop's body is run on the operands of one iteration after another
def _compile(text: str) -> bytes:
    try:
        try:
            binary: bytes = tools.compile_str(text, extra_args=_FLAGS)
        except tools.CompilerToolError as error:
            if "undefined symbol" not in str(error):
                raise
            binary = tools.compile_str(text, extra_args=[*_FLAGS, _WITH_LIBM])
    except tools.CompilerToolError as error:
        diagnostics = str(error).partition("Diagnostics:")[2].partition("Invoked with:")[0]
        raise cannot_compile("IREE", re.sub(r"<stdin>:\d+:\d+: ", "", diagnostics)) from None
    return binary


def _to_device(device: Any, array: Array) -> Any:
    if runtime.dtypes.map_dtype_to_hal_element_type(array.dtype) is None:
        raise BackendError(f"IREE takes no argument of element type {mlir_name(array.dtype)}")
    return runtime.asdevicearray(device, array)
