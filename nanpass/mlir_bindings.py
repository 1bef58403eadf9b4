"""Has a package's MLIR bindings print a file in generic form, in the reader's child process.

It stands outside `reader/` so that the child starts without importing xDSL.
"""

import re
from contextlib import suppress
from importlib import import_module
from typing import Any


def _jaxlib_context(ir: Any) -> Any:
    registry, context = ir.DialectRegistry(), ir.Context()
    import_module("jaxlib.mlir._mlir_libs._jax_mlir_ext").register_dialects(registry)
    context.append_dialect_registry(registry)
    for name in ("_stablehlo", "_chlo", "_sdy"):
        import_module(f"jaxlib.mlir._mlir_libs.{name}").register_dialect(context)
    import_module("jaxlib.mlir._mlir_libs._mlirHlo").register_mhlo_dialect(context)
    # Without `quant`, StableHLO's verifiers take a quantised type for a wrong one. jaxlib has no call that
    # registers that dialect, but reading a portable artifact loads it.
    stablehlo = import_module("jaxlib.mlir._mlir_libs._stablehlo")
    empty = stablehlo.serialize_portable_artifact_str("module {}", stablehlo.get_current_version())
    stablehlo.deserialize_portable_artifact(context, empty)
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
    if not data.startswith(b"ML\xefR") and is_hlo(text := data.decode(errors="replace")):
        return _from_hlo(text, ir, context)
    if not (b"vhlo\0" in data if data.startswith(b"ML\xefR") else b"vhlo.func_v" in data):
        return ir.Module.parse(data, context)
    if package == "jaxlib.mlir":
        stablehlo = import_module("jaxlib.mlir._mlir_libs._stablehlo")
        return stablehlo.deserialize_portable_artifact(context, data)
    return ir.Module.parse(_deserialise_with_iree(ir.Module.parse(data, context)), _context(package, ir))


def is_hlo(text: str) -> bool:
    return re.match(r"(?:\s++|//[^\n]*+)*+HloModule\s", text) is not None


def _from_hlo(text: str, ir: Any, context: Any) -> Any:
    """XLA's parser would make up the elements of a constant that was printed as `{...}`."""
    xla = import_module("jaxlib._jax")
    parser = xla if hasattr(xla, "hlo_module_from_text") else import_module("jaxlib._hlo")
    hlo = parser.hlo_module_from_text(
        text.replace("constant({...})", 'custom-call(), custom_call_target="elided"')
    )
    module = ir.Module.parse(xla.mlir.hlo_to_stablehlo(hlo.as_serialized_hlo_module_proto()), context)
    if "constant({...})" not in text:
        return module
    printed = module.operation.get_asm(print_generic_op_form=True, enable_debug_info=True)
    call = r'"stablehlo\.custom_call"\(\) .*call_target_name = "elided".* : \(\) -> (tensor<.*?>+)(?= loc)'
    constant = r'"stablehlo.constant"() <{value = dense_resource<__elided__> : \1}> : () -> \1'
    return ir.Module.parse(re.sub(call, constant, printed), context)


def _deserialise_with_iree(module: Any) -> bytes:
    """IREE converts VHLO only as an early step of a longer pipeline, so this takes that step's dump."""
    from pathlib import Path
    from tempfile import TemporaryDirectory

    pipeline = "builtin.module(iree-stablehlo-input-transformation-pipeline)"
    manager = import_module("iree.compiler.passmanager").PassManager.parse(pipeline, module.context)
    with TemporaryDirectory() as folder:
        manager.enable_ir_printing(
            print_after_change=True,
            enable_debug_info=True,
            print_generic_op_form=True,
            tree_printing_dir_path=folder,
        )
        with suppress(Exception):  # the later steps need not succeed
            manager.run(module.operation)
        for dump in Path(folder).glob("*/*vhlo-legalize-to-stablehlo.mlir"):
            if b'"vhlo.' not in (text := dump.read_bytes()):
                return text
    raise ValueError("IREE cannot convert this portable artifact to StableHLO")


def serve(notify: object, package: str, data: bytes, outline: bool) -> tuple[bool, bytes | str]:
    """Whether the file was read, and its generic form or the reason why not."""
    try:
        ir = import_module(f"{package}.ir")
    except Exception as error:
        return False, f"cannot import {package}: {error}"
    try:
        module = _parse(package, ir, data)
        return True, module.operation.get_asm(
            binary=True,
            print_generic_op_form=True,
            enable_debug_info=True,
            use_local_scope=outline,
            large_elements_limit=0 if outline else None,
        )
    except Exception as error:
        found = getattr(error, "error_diagnostics", None)
        if not found:
            return False, str(error)
        items = [item for diagnostic in found for item in (diagnostic, *diagnostic.notes)]
        return False, "\n".join(
            f"{item.location}: {item.severity.name.lower()}: {item.message}" for item in items
        )
