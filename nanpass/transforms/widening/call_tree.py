"""Gives each call a copy of its function, and afterwards merges the copies that came out alike.

Layers share functions such as JAX's `@_where`, and widening one layer must leave the others as they are.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from itertools import count

from xdsl.dialects.builtin import StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Operation
from xdsl.rewriter import InsertPoint, Rewriter

from nanpass.ir.attributes import attribute, decoded
from nanpass.ir.functions import References, is_defined_function, is_public
from nanpass.ir.ops import Symbols, enclosing, symbol_references, walk

# Calls that fan out could ask for exponentially many copies.
_MOST_COPIED_OPS = 500_000


class CallTree:
    """A function keeps its signature, and is shared by its calls, unless it is a copy."""

    def __init__(self, module: Operation, entries: Collection[Operation] = ()) -> None:
        self.module = module
        self.callees: dict[Operation, Operation] = {}
        """The copy that each call has to itself."""
        self.ops: list[Operation] = []
        """All ops but those of the private functions that only their copies now stand for."""
        self._calls: dict[Operation, tuple[Operation, ...]] = {}
        self._originals: dict[Operation, Operation] = {}
        self._symbols = Symbols()

        ops = list(walk(module))
        users = References(ops).users
        self._replaced = {
            op
            for op in filter(is_defined_function, ops)
            if not is_public(op) and op not in entries and users[op] and all(map(_is_call, users[op]))
        }
        self._pristine = {
            op: op.clone()
            for op in filter(is_defined_function, ops)
            if users[op] and op not in self._replaced
        }
        self._pending = [op for op in reversed(ops) if _function_of(op) not in self._replaced]
        while self._pending:
            self.ops.append(op := self._pending.pop())
            callee = self._symbols.lookup(op, decoded(op, "callee")) if _is_call(op) else None
            if callee is not None and is_defined_function(callee):
                self._follow(op, callee)

    def calls_around(self, op: Operation) -> tuple[Operation, ...]:
        """The calls that lead to the op, outermost first."""
        function = _function_of(op)
        return () if function is None else self._calls.get(function, ())

    def original_of(self, function: Operation) -> Operation:
        return self._originals.get(function, function)

    def parts(self, op: Operation) -> Iterator[Operation]:
        """The op, the ops in its regions, and those of the copies that they call."""
        for part in walk(op):
            yield part
            if part in self.callees:
                yield from self.parts(self.callees[part])

    def _follow(self, call: Operation, callee: Operation) -> None:
        calls = self.calls_around(call)
        callers = (self._originals[self.callees[outer]] for outer in calls)
        if callee in callers or callee is _function_of(call) or len(self.ops) > _MOST_COPIED_OPS:
            if callee in self._replaced:
                self._replaced.remove(callee)
                self._pristine[callee] = callee.clone()
                self._pending += reversed(list(walk(callee)))
            return
        copy = self._pristine.get(callee, callee).clone()
        self._name(copy, callee, f"{decoded(callee, 'sym_name')}$copy{len(self.ops)}")
        _set(copy, "sym_visibility", StringAttr("private"))
        Rewriter.insert_op(copy, InsertPoint.after(callee))
        _redirect(call, copy)
        self.callees[call], self._originals[copy], self._calls[copy] = copy, callee, (*calls, call)
        self._pending += reversed(list(walk(copy)))

    def merge(self) -> None:
        """A copy that differs from its original is called `NAME_wide`. The tree is of no use afterwards."""
        heights: dict[Operation | None, int] = defaultdict(int)
        for call, copy in reversed(self.callees.items()):
            heights[_function_of(call)] = max(heights[_function_of(call)], heights[copy] + 1)
        kept: dict[tuple[Operation, Hashable], Operation] = {}
        # Two functions can be alike only once their own calls have been merged.
        for call, copy in sorted(self.callees.items(), key=lambda pair: heights[pair[1]]):
            original = self._originals[copy]
            kept.setdefault((original, _shape(original)), original)
            equal = kept.setdefault((original, _shape(copy)), copy)
            if equal is copy:
                self._name(copy, original, f"{decoded(original, 'sym_name')}_wide")
            else:
                Rewriter.erase_op(copy)
            _redirect(call, equal)
        while unused := self._replaced - References(walk(self.module)).users.keys():
            self._replaced -= unused
            for function in unused:
                Rewriter.erase_op(function)

    def _name(self, copy: Operation, original: Operation, stem: str) -> None:
        module = original.parent_op()
        assert module is not None
        table = self._symbols.table(module)
        name = next(name for at in count() if (name := f"{stem}_{at}" if at else stem) not in table)
        table[name] = copy
        _set(copy, "sym_name", StringAttr(name))


def _is_call(op: Operation) -> bool:
    callee = attribute(op, "callee")
    return isinstance(callee, SymbolRefAttr) and not callee.nested_references


def _function_of(op: Operation) -> Operation | None:
    return op if is_defined_function(op) else enclosing(op, is_defined_function)


def _set(op: Operation, name: str, value: Attribute) -> None:
    (op.attributes if name in op.attributes else op.properties)[name] = value


def _redirect(call: Operation, function: Operation) -> None:
    _set(call, "callee", SymbolRefAttr(decoded(function, "sym_name")))


def _shape(function: Operation) -> Hashable:
    """All that widening can change in a function."""
    ops = tuple(
        (tuple(op.operand_types), tuple(op.result_types), *symbol_references(op)) for op in walk(function)
    )
    return attribute(function, "function_type"), ops
