"""One thin table a dialect: each module here has `ROWS`, from op name to `Row`."""

from collections.abc import Mapping
from dataclasses import replace
from pkgutil import iter_modules

from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine, Row
from nanpass.ir.triton.types import kernel_of
from nanpass.ir.types import holds_vectors, is_quantised
from nanpass.semantics.roles import Role

# These work otherwise in a Triton kernel, where many programs run at once.
_PER_PROGRAM = frozenset(
    {"scf.for", "scf.if", "scf.while", "arith.select", "ub.poison"}
    | {"arith.divsi", "arith.divui", "arith.remsi", "arith.remui"}
)


def dialects() -> list[str]:
    """Those that can run."""
    return [module.name for module in iter_modules(__path__) if not module.name.startswith("_")]


def load(dialect: str) -> Mapping[str, Row] | None:
    """A table is imported only when one of its ops is met, since all together would slow every start."""
    match dialect:
        case "affine":
            from nanpass.interpreter.tables.affine import ROWS
        case "arith":
            from nanpass.interpreter.tables.arith import ROWS
        case "bufferization":
            from nanpass.interpreter.tables.bufferization import ROWS
        case "builtin":
            from nanpass.interpreter.tables.builtin import ROWS
        case "cf":
            from nanpass.interpreter.tables.cf import ROWS
        case "chlo":
            from nanpass.interpreter.tables.chlo import ROWS
        case "complex":
            from nanpass.interpreter.tables.complex import ROWS
        case "flow":
            from nanpass.interpreter.tables.flow import ROWS
        case "func":
            from nanpass.interpreter.tables.func import ROWS
        case "hal":
            from nanpass.interpreter.tables.hal import ROWS
        case "index":
            from nanpass.interpreter.tables.index import ROWS
        case "iree_linalg_ext":
            from nanpass.interpreter.tables.iree_linalg_ext import ROWS
        case "iree_tensor_ext":
            from nanpass.interpreter.tables.iree_tensor_ext import ROWS
        case "linalg":
            from nanpass.interpreter.tables.linalg import ROWS
        case "math":
            from nanpass.interpreter.tables.math import ROWS
        case "memref":
            from nanpass.interpreter.tables.memref import ROWS
        case "mhlo":
            from nanpass.interpreter.tables.mhlo import ROWS
        case "ml_program":
            from nanpass.interpreter.tables.ml_program import ROWS
        case "nanpass":
            from nanpass.interpreter.tables.nanpass import ROWS
        case "quant":
            from nanpass.interpreter.tables.quant import ROWS
        case "scf":
            from nanpass.interpreter.tables.scf import ROWS
        case "sdy":
            from nanpass.interpreter.tables.sdy import ROWS
        case "stablehlo":
            from nanpass.interpreter.tables.stablehlo import ROWS
        case "tensor":
            from nanpass.interpreter.tables.tensor import ROWS
        case "tm_tensor":
            from nanpass.interpreter.tables.tm_tensor import ROWS
        case "tosa":
            from nanpass.interpreter.tables.tosa import ROWS
        case "triton":
            from nanpass.interpreter.tables.triton import ROWS
        case "tt":
            from nanpass.interpreter.tables.tt import ROWS
        case "ub":
            from nanpass.interpreter.tables.ub import ROWS
        case "util":
            from nanpass.interpreter.tables.util import ROWS
        case "vector":
            from nanpass.interpreter.tables.vector import ROWS
        case _:
            from nanpass.interpreter.tables._declared import ROWS

            return {name: row for name, row in ROWS.items() if name.startswith(f"{dialect}.")} or None
    rows = {name: _in_kernels_too(row) if name in _PER_PROGRAM else row for name, row in ROWS.items()}
    return {name: on_any_type(row) if row.runs else row for name, row in rows.items()}


def _in_kernels_too(row: Row) -> Row:
    def prepare(op: Operation) -> Primitive | Routine:
        if kernel_of(op) is None:
            return row.prepare(op)
        from nanpass.interpreter.tables.tt.upstream import in_kernel

        return in_kernel(op, row)

    def is_lanewise(op: Operation) -> bool:
        return not (op.regions and kernel_of(op)) and row.is_lanewise(op)

    return replace(row, prepare=prepare, lanewise=is_lanewise)


def on_any_type(row: Row) -> Row:
    """The row, made to take quantised types and memrefs of vectors too, or to refuse them."""

    def prepare(op: Operation) -> Primitive | Routine:
        types = [value.type for value in (*op.operands, *op.results)]
        if any(map(holds_vectors, types)) and not (
            row.facts.takes_vector_elements or row.role is Role.CONTROL
        ):
            raise UnsupportedError("this op is not supported on a memref of vectors")
        if not any(map(is_quantised, types)):
            return row.prepare(op)
        from nanpass.interpreter.tables._quantised import on_quantised

        return on_quantised(op, row).prepare(op)

    return replace(row, prepare=prepare)
