"""Innermost loops on scalars, which a compiler can vectorise as long as no check branches in them."""

from dataclasses import dataclass
from functools import cached_property

from xdsl.dialects.builtin import AnyFloat, IndexType, IntegerType
from xdsl.ir import Block, Operation, SSAValue
from xdsl.ir.affine import AffineConstantExpr

from nanpass.analysis.accesses import is_memref, may_alias
from nanpass.dialects.checks import CheckOp
from nanpass.interpreter.rows import facts_of, role_of
from nanpass.ir.attributes import decoded
from nanpass.semantics.facts import Control
from nanpass.semantics.roles import Role


@dataclass(frozen=True)
class SimpleLoop:
    """Its body only loads, computes and stores, so that it does no harm by running on after a fault."""

    op: Operation

    @staticmethod
    def of(op: Operation) -> "SimpleLoop | None":
        if facts_of(op).control is not Control.COUNTED_LOOP or "unsignedCmp" in op.properties:
            return None
        loop = SimpleLoop(op)
        is_simple = all(map(_is_scalar, loop.body.args)) and all(map(_is_simple, loop.steps))
        return loop if is_simple and not loop._is_steered_by_data() else None

    @property
    def body(self) -> Block:
        return self.op.regions[0].block

    @cached_property
    def steps(self) -> list[Operation]:
        return [op for op in self.body.ops if op.next_op is not None and not isinstance(op, CheckOp)]

    @cached_property
    def stores(self) -> list[Operation]:
        return [op for op in self.steps if facts_of(op).stores]

    @cached_property
    def cells(self) -> dict[Operation, Operation]:
        """For each store to one place in all iterations, a load of that place."""
        fixed = [store for store in self.stores if not any(map(self._varies, store.operands[1:]))]
        loads = [op for op in self.steps if facts_of(op).loads]
        return {store: load for store in fixed for load in loads if _is_same_place(store, load)}

    @property
    def carries_floats(self) -> bool:
        carried = (*self.body.args, *(store.operands[0] for store in self.cells))
        return any(isinstance(value.type, AnyFloat) for value in carried)

    @property
    def can_run_again(self) -> bool:
        """Whether it computes the same a second time, once its `cells` are as they were."""
        read = [op.operands[0] for op in self.steps if facts_of(op).loads]
        written = [store.operands[1] for store in self.stores if store not in self.cells]
        return not any(may_alias(first, second) for first in written for second in read)

    def totals(self) -> dict[SSAValue, SSAValue | Operation]:
        """The running sums and products, each with the loop's result or with the load that gives its end.

        Once such a value is bad, it is so to the end.
        """
        assert self.body.last_op is not None
        carried: list[tuple[SSAValue, SSAValue, SSAValue | Operation]] = [
            *zip(self.body.args[1:], self.body.last_op.operands, self.op.results)
        ]
        if len(self.stores) == 1:  # no other can overwrite it
            carried += ((load.results[0], store.operands[0], load) for store, load in self.cells.items())
        return {
            after: end
            for before, after, end in carried
            if isinstance(after.owner, Operation)
            and role_of(after.owner).keeps_bad
            and before in after.owner.operands
        }

    @property
    def bounds(self) -> tuple[SSAValue, SSAValue] | None:
        """Where they are operands."""
        return None if "lowerBoundMap" in self.op.properties else (self.op.operands[0], self.op.operands[1])

    @cached_property
    def span(self) -> int | None:
        """From its first bound to its last, if both are constants. It has no more iterations than that."""
        if self.bounds is not None:
            start, end = map(_constant, self.bounds)
        else:
            start, end = (_constant_map(self.op, name) for name in ("lowerBoundMap", "upperBoundMap"))
        return None if start is None or end is None else end - start

    def _varies(self, value: SSAValue) -> bool:
        return self.body in (value.owner, value.owner.parent)

    def _is_steered_by_data(self) -> bool:
        """A bad value might then become an address or a divisor."""
        data = set[SSAValue](self.body.args[1:])
        for op in self.steps:
            facts = facts_of(op)
            integers = [it for it in op.operands[facts.stores :] if not isinstance(it.type, AnyFloat)]
            may_trap = role_of(op) in (Role.MEMORY, Role.ARITHMETIC)  # an access, or a division
            if may_trap and not data.isdisjoint(integers):
                return True
            if facts.loads or any(it in data or isinstance(it.type, AnyFloat) for it in op.operands):
                data.update(op.results)
        return False


def _is_scalar(value: SSAValue) -> bool:
    return isinstance(value.type, AnyFloat | IntegerType | IndexType)


def _is_simple(op: Operation) -> bool:
    facts, role = facts_of(op), role_of(op)
    if facts.loads or facts.stores:
        return all(_is_scalar(value) or is_memref(value) for value in (*op.operands, *op.results))
    is_pure = role.is_elementwise or role is Role.CONSTANT
    return is_pure and not op.regions and all(map(_is_scalar, (*op.operands, *op.results)))


def _is_same_place(store: Operation, load: Operation) -> bool:
    is_alike = decoded(store, "map", None) == decoded(load, "map", None)
    return is_alike and tuple(store.operands[1:]) == tuple(load.operands)


def _constant(value: SSAValue) -> int | None:
    op = value.owner
    number = (
        decoded(op, "value", None) if isinstance(op, Operation) and role_of(op) is Role.CONSTANT else None
    )
    return number if isinstance(number, int) else None


def _constant_map(loop: Operation, name: str) -> int | None:
    first, *others = decoded(loop, name).results
    return first.value if isinstance(first, AffineConstantExpr) and not others else None
