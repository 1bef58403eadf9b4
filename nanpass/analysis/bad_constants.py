"""The NaN and inf constants in an op's attributes, its regions and the functions that it calls."""

from collections.abc import Iterable

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation

from nanpass.dialects.checks import holds_floats
from nanpass.dialects.constants import ScalarAttr
from nanpass.errors import NanpassError
from nanpass.ir.attributes import attribute
from nanpass.ir.constants import to_array
from nanpass.ir.functions import References
from nanpass.ir.ops import enclosing, walk
from nanpass.scalars.blocks import compact
from nanpass.scalars.elements import Array
from nanpass.scalars.scan import Bad, bad_kinds

_NUMBERS = (builtin.FloatAttr, builtin.DenseIntOrFPElementsAttr, builtin.DenseResourceAttr, ScalarAttr)


def constant_array(attr: Attribute | None) -> Array | None:
    """The floats that an attribute holds, with a splat cut to one. None for other and elided attributes."""
    if not isinstance(attr, _NUMBERS) or not holds_floats(attr.type):
        return None
    try:
        return attr.scalar.to_array() if isinstance(attr, ScalarAttr) else compact(to_array(attr))
    except NanpassError:
        return None


class BadConstants:
    def __init__(self, references: References) -> None:
        self._references = references
        self._of_symbol = {symbol: _own_kinds(walk(symbol)) for symbol in references.users}
        pending = [symbol for symbol, kinds in self._of_symbol.items() if kinds]
        while pending:
            symbol = pending.pop()
            for user in references.users[symbol]:
                caller = enclosing(user, lambda op: attribute(op, "sym_name") is not None)
                if caller in self._of_symbol and self._of_symbol[symbol] & ~self._of_symbol[caller]:
                    self._of_symbol[caller] |= self._of_symbol[symbol]
                    pending.append(caller)

    def kinds(self, op: Operation) -> Bad:
        ops = list(walk(op)) if op.regions else (op,)
        kinds = _own_kinds(ops)
        for inner in ops:
            for symbol in self._references.targets.get(inner, ()):
                kinds |= self._of_symbol[symbol]
        return kinds


def _own_kinds(ops: Iterable[Operation]) -> Bad:
    kinds = Bad.NONE
    for op in ops:
        for attr in (*op.properties.values(), *op.attributes.values()):
            if attr.__class__ in _NUMBERS and (array := constant_array(attr)) is not None:
                kinds |= bad_kinds(array)
    return kinds
