"""Has torch-mlir lower its own dialect to linalg, which the interpreter runs."""

from itertools import chain

from xdsl.dialects.builtin import ModuleOp

from nanpass.errors import UnsupportedError
from nanpass.ir.attributes import decoded
from nanpass.ir.functions import is_function
from nanpass.ir.locations import file_place, place_location, source_places
from nanpass.ir.ops import children, op_name, walk
from nanpass.ir.types import type_name
from nanpass.limits import Limits
from nanpass.reader.loading import read_printed
from nanpass.reader.printer import to_text
from nanpass.reader.real_mlir import summary
from nanpass.reader.tools import TORCH_MLIR_OPT, Refusal, advice

_FROM_ONNX, _FROM_EXPORT = (
    "--torch-onnx-to-torch-backend-pipeline",
    "--torchdynamo-export-to-torch-backend-pipeline",
)
_TO_LINALG = "--torch-backend-to-linalg-on-tensors-backend-pipeline"


def without_torch_dialect(module: ModuleOp, limits: Limits | None = None) -> ModuleOp:
    """A copy, or the module itself if it has no such op."""
    ops = [op for function in filter(is_function, children(module)) for op in children(function)]
    returned = (type_ for op in ops if op.next_op is None for type_ in op.operand_types)
    if not any(
        name.startswith(("torch.", "torch_c.")) for name in chain(map(op_name, ops), map(type_name, returned))
    ):
        return module
    if not TORCH_MLIR_OPT.is_installed():
        raise UnsupportedError(f"the torch dialect is run by way of torch-mlir: {advice({'torch'})}")
    copy = module.clone()
    for op in walk(copy):  # only a location survives the lowering
        if next(source_places(op.location), None) is None and (place := file_place(op)) is not None:
            op.location = place_location(place)
    is_onnx = any(op_name(op) == "torch.operator" and decoded(op, "name").startswith("onnx.") for op in ops)
    text = to_text(copy, generic=True, locations=True).encode(errors="surrogateescape")
    try:
        printed = TORCH_MLIR_OPT.to_generic(
            text, passes=[_FROM_ONNX if is_onnx else _FROM_EXPORT, _TO_LINALG]
        )
    except Refusal as refusal:
        raise UnsupportedError(f"torch-mlir cannot lower this: {summary(refusal, TORCH_MLIR_OPT)}") from None
    return read_printed(printed, "<lowered>", limits or Limits())
