"""The `builtin` dialect."""

from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.kernels import casts
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine, Row
from nanpass.ir.types import element_type, with_element
from nanpass.scalars.elements import bit_width, is_integer
from nanpass.semantics.roles import Role


def _unrealized_cast(op: Operation) -> Primitive | Routine:
    """Conversions leave these between unsigned and signless integers. No other has a meaning."""
    if len(op.operands) == len(op.results) == 1:
        dtypes, before, after = casts.cast_types(op), op.operands[0].type, op.results[0].type
        alike = with_element(before, element_type(after)) == after
        if alike and all(map(is_integer, dtypes)) and len(set(map(bit_width, dtypes))) == 1:
            return casts.BITCAST.prepare(op)
    raise UnsupportedError("only a cast that changes an integer's signedness can be run")


ROWS = {"builtin.unrealized_conversion_cast": Row(Role.BITCAST, _unrealized_cast, lanewise=True)}
