"""A process that holds one package's MLIR bindings, so that a crash in native code cannot reach the user's.

It is run as a script and imports nothing of nanpass. Requests and replies are pickles on stdin and stdout.
"""

import os
import pickle
import signal
import sys
from importlib import import_module
from typing import Any


def _jaxlib_context(ir: Any) -> Any:
    registry, context = ir.DialectRegistry(), ir.Context()
    import_module("jaxlib.mlir._mlir_libs._jax_mlir_ext").register_dialects(registry)
    context.append_dialect_registry(registry)
    for name in ("_stablehlo", "_chlo", "_sdy"):
        import_module(f"jaxlib.mlir._mlir_libs.{name}").register_dialect(context)
    import_module("jaxlib.mlir._mlir_libs._mlirHlo").register_mhlo_dialect(context)
    return context


def _context(package: str, ir: Any) -> Any:
    context = _jaxlib_context(ir) if package == "jaxlib.mlir" else ir.Context()
    if package == "torch_mlir":
        import_module("torch_mlir._mlir_libs._torchMlir").register_dialect(context)
    context.enable_multithreading(False)
    context.allow_unregistered_dialects = True
    return context


def _parse(package: str, ir: Any, data: bytes) -> Any:
    context = _context(package, ir)
    if not data.startswith(b"ML\xefR") or b"StableHLO_v" not in data[:32]:
        return ir.Module.parse(data, context)
    if package == "jaxlib.mlir":
        stablehlo = import_module("jaxlib.mlir._mlir_libs._stablehlo")
        return stablehlo.deserialize_portable_artifact(context, data)
    module = ir.Module.parse(data, context)
    manager = import_module(f"{package}.passmanager").PassManager
    manager.parse("builtin.module(stablehlo-deserialize)", context).run(module.operation)
    return module


def _answer(package: str, ir: Any, data: bytes, elide: bool) -> tuple[bool, bytes | str]:
    try:
        module = _parse(package, ir, data)
    except Exception as error:
        found = getattr(error, "error_diagnostics", None)
        return False, f"{found[0].location}: {found[0].message}" if found else str(error)
    return True, module.operation.get_asm(
        binary=True,
        print_generic_op_form=True,
        enable_debug_info=True,
        use_local_scope=elide,
        large_elements_limit=0 if elide else None,
    )


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever native code prints is not a reply
    sys.path[:], package = pickle.load(sys.stdin.buffer)
    ir = import_module(f"{package}.ir")
    while sys.stdin.buffer.peek(1):  # type: ignore[attr-defined]
        pickle.dump(_answer(package, ir, *pickle.load(sys.stdin.buffer)), replies)
        replies.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
