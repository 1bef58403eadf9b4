"""A machine that runs a program once for all the inputs within their bounds."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np
from xdsl.ir import BlockArgument

from nanpass.interpreter.body import Step
from nanpass.interpreter.kernels.casts import cast
from nanpass.interpreter.kernels.positions import updated
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.parameters import Parameters
from nanpass.interpreter.primitives import Expansion, Primitive
from nanpass.interpreter.rows import applying
from nanpass.interpreter.run import Run
from nanpass.interpreter.values import Storage, Tensor, Value
from nanpass.origins.sites import Site
from nanpass.proofs.elementwise import elementwise
from nanpass.proofs.formats import Format, Model, format_of
from nanpass.proofs.hazards import Hazard, Kind, Undecided
from nanpass.proofs.moves import moved, with_known_indices
from nanpass.proofs.products import contracted, foreign_sum, indices_of
from nanpass.proofs.ranges import (
    ALL_FLAGS,
    INF,
    NAN,
    NO_FLAGS,
    NOTHING,
    PLUS_INF,
    SPECIAL,
    UNDEFINED,
    Range,
    between,
    clipped,
    covers,
    hull,
    join,
    shrunk,
    spread,
    where,
    within_one,
)
from nanpass.proofs.reductions import reduced, sorted_term
from nanpass.proofs.terms import Node, NoRule, Outcome, Term
from nanpass.proofs.values import NO_HAZARDS, Bounded, example_of, hazards_of, is_free
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import BOOL, FLOATS, Array, DType, can_be_bad, is_float, mlir_name
from nanpass.scalars.scan import all_finite
from nanpass.semantics.arithmetic import FUSED_MULTIPLY_ADD, MULTIPLY
from nanpass.semantics.roles import Role

# How many elements' ranges are kept for the sake of relations, and how many nodes.
_MOST_REMEMBERED, _MOST_NODES = 1 << 23, 8192
_KERNEL_ULPS = 8
_STEERS = "hands Python a value that depends on the inputs; the recording holds only the example's way"
_NEVER_ROUND = (Role.EXACT, Role.PICK, Role.SELECT, Role.SORT, Role.BITCAST)


class RangeMachine(Machine):
    def __init__(self, run: Run, bounds: Mapping[int, Range], model: Model, tick: Callable[[], None]) -> None:
        """`bounds` go by an array's position. `tick` is called before each primitive, and may raise."""
        super().__init__(run)
        self.step = Step(
            self.program.entry, lambda: (), (), (), False, frozenset()
        )  # as it takes its arguments
        self.model, self._bounds, self._tick = model, bounds, tick
        self.is_recording, self.is_example_inside = False, True
        """A recording holds only the way that its example took, perhaps from outside the bounds."""
        self.harmful: dict[Hazard, None] = {}
        """Those whose results may be used."""
        self.has_memory = False
        self._hazards: dict[object, Hazard] = {}
        self._parameters = iter(Parameters(self.program.entry).all)
        self._recent: deque[tuple[Node, int]] = deque()
        self._remembered, self._speculating = 0, False
        self._narrowest: DType | None = None

    def format(self, dtype: DType) -> Format:
        if (found := format_of(dtype, self.model)) is None:
            raise Undecided(f"works on {mlir_name(dtype)}, for which there are no rules")
        return found

    def term(self, value: Tensor) -> Term:
        return (
            value.term
            if isinstance(value, Bounded)
            else Term.fixed(example_of(value), self.format(value.dtype))
        )

    # Primitives

    def apply_many(self, primitive: Primitive, *operands: Tensor) -> Sequence[Tensor]:
        self._tick()
        examples = [example_of(operand) for operand in operands]
        results = self.compute(primitive, examples)
        if _is_fixed(primitive, operands, results, self.step.assumes):
            return results
        if not results:  # a callback, which may raise
            self._harm(self._note(primitive, None, [], Kind.NO_RULE, ALL_FLAGS))
        if primitive.definition is not None and not self.is_inside_itself():
            inside = self._defined(primitive, operands, examples, results)
        else:
            inside = {}
        return [
            inside[at] if at in inside else self._result(primitive, operands, examples, result, at)
            for at, result in enumerate(results)
        ]

    def _defined(
        self,
        primitive: Primitive,
        operands: Sequence[Tensor],
        examples: Sequence[Array],
        results: Sequence[Array],
    ) -> dict[int, Tensor]:
        assert primitive.definition is not None
        if (definition := primitive.definition(examples, results)) is None:
            return {}
        outer, self._narrowest = self._narrowest, definition.narrowest or self._narrowest
        try:
            inside = self.run_expansion(definition, list(map(self._stored, operands)))
        finally:
            self._narrowest = outer
        given = hazards_of(*operands)
        return {
            at: self._as_the_kernel(primitive, definition, it, results[at], given)
            for at, it in inside.items()
            if all_finite(results[at]) or covers(hull(self.term(it).range), _flags_of(self.term(results[at])))
        }

    def _as_the_kernel(
        self,
        primitive: Primitive,
        definition: Expansion,
        value: Tensor,
        result: Array,
        given: frozenset[Hazard],
    ) -> Tensor:
        """Its own steps may round a little otherwise, and where the definition's fail, give anything."""
        if not isinstance(value, Bounded) or not (value.is_free or value.hazards):
            return result if all_finite(result) else value
        term, format_ = value.term, value.term.node.format
        if format_.is_float and not primitive.picks:
            error = _KERNEL_ULPS * (format_.eps if definition.narrowest else min(format_.eps, 2.0**-23))
            range_ = format_.outward(within_one(term.range, spread(term.range, error)))
            range_ = range_._replace(least=format_.down(range_.least))
            if any(hazard.kind is Kind.MAKES for hazard in value.hazards - given):
                range_ = join(range_, where(range_.has(SPECIAL), format_.whole))
                return Bounded(
                    result, Term(Node(term.shape, format_), range_, blur=term.blur), True, value.hazards
                )
            term = term.within(clipped(range_, *format_.whole[:2]))
        return Bounded(result, term, value.is_free, value.hazards)

    def _stored(self, value: Tensor) -> Tensor:
        """A fused kernel reads each element once."""
        if not isinstance(value, Bounded) or not value.term.blur:
            return value
        term = value.term.within(value.term.range)
        term.blur = 0.0
        return Bounded(value.example, term, value.is_free, value.hazards)

    def _result(
        self,
        primitive: Primitive,
        operands: Sequence[Tensor],
        examples: Sequence[Array],
        result: Array,
        at: int,
    ) -> Tensor:
        if not result.size:
            return result
        free = any(map(is_free, operands)) or not primitive.is_repeatable
        try:
            if any(format_of(each.dtype, self.model) is None for each in (*examples, result)):
                raise NoRule
            for position in (
                primitive.indices if primitive.draw is None else range(primitive.draw.scales, len(operands))
            ):
                self.expose(operands[position])
            operands = self._conformed(primitive, operands, result.dtype)
            if self._narrowest and primitive.role not in (*_NEVER_ROUND, Role.MOVE, Role.CAST):
                operands = [self._rounded_between_steps(it, self._narrowest) for it in operands]
            terms = [self.term(operand) for operand in operands]
            node = Node(
                result.shape, self._format_of_step(result.dtype), primitive, terms, primitive.function
            )
            node.is_fused = self.is_recording and bool(self.calls)
            node.is_constant = not free
            outcome = self._outcome(node, examples, at)
        except NoRule:
            if not free and not hazards_of(*operands) and all(map(all_finite, (*examples, result))):
                return result
            return self._anything(primitive, operands, result)
        self._remember(node)
        return self._finished(primitive, operands, terms, result, outcome, free)

    def _outcome(self, node: Node, examples: Sequence[Array], at: int) -> Outcome:
        primitive = node.primitive
        assert primitive is not None
        if not primitive.is_repeatable:
            return self._drawn(node)
        if primitive.role is Role.EMPTY:
            return Outcome(
                Term(Node(node.shape, node.format), node.format.whole.flagged(UNDEFINED)), UNDEFINED
            )
        if primitive.role is Role.MOVE:
            return Outcome(moved(node, examples))
        if not all(example.size for example in examples):
            raise NoRule
        if primitive.products is not None:
            placed = with_known_indices(node, examples, indices_of(primitive, examples))
            return foreign_sum(node, at, placed or examples, is_placed=placed is not None)
        is_logic = primitive.role.is_elementwise and {node.format.dtype, *(it.dtype for it in examples)} == {
            BOOL
        }
        if primitive.is_foreign and not is_logic:
            raise NoRule
        if primitive.role.is_elementwise:
            return elementwise(node, examples)
        if primitive.role is Role.CONTRACT and primitive.labels is not None:
            return contracted(node)
        if primitive.role is Role.REDUCE:
            return reduced(node, at, examples)
        if primitive.role is Role.SORT and primitive.axes is not None:
            return Outcome(sorted_term(node))
        raise NoRule

    def _drawn(self, node: Node) -> Outcome:
        if node.primitive is None or (draw := node.primitive.draw) is None:
            raise NoRule
        support = node.format.rounded(between(draw.low, draw.high))
        drawn = Term(Node(node.shape, node.format), support._replace(least=np.float64(draw.is_whole)))
        if not draw.scales:
            return Outcome(drawn, support.flags)
        dtype = node.format.dtype
        product = Node(
            node.shape, node.format, applying(MULTIPLY, dtype), [node.operands[0], drawn], MULTIPLY
        )
        return elementwise(product, [np.empty((), dtype)] * 2)

    def _conformed(self, primitive: Primitive, operands: Sequence[Tensor], dtype: DType) -> Sequence[Tensor]:
        """An operand of another type, such as a Python number, may or may not be converted first."""
        role, dtypes = primitive.role, [operand.dtype for operand in operands]
        skipped = (0,) if role is Role.SELECT else primitive.indices
        if role in (Role.COMPARE, Role.TEST, Role.LOGIC):
            if len(set(dtypes)) < 2:
                return operands
            ranked = [each.dtype for each in operands if each.ndim] or dtypes
            floats = [each for each in ranked if is_float(each)] or [FLOATS["f32"]] * any(
                map(is_float, dtypes)
            )
            dtype = (
                min(floats, key=lambda it: it.itemsize) if floats else max(ranked, key=lambda it: it.itemsize)
            )
            if dtype == BOOL:
                return operands
        elif role in (Role.CAST, Role.BITCAST) or not (role.is_elementwise or role is Role.MOVE):
            return operands
        return [
            operand
            if at in skipped or operand.dtype == dtype or not operand.size
            else self._cast(operand, dtype)
            for at, operand in enumerate(operands)
        ]

    def _rounded_between_steps(self, operand: Tensor, narrow: DType) -> Tensor:
        if operand.dtype != FLOATS["f32"] or not operand.size or _is_widened(self.term(operand), narrow):
            return operand
        return self._cast(self._cast(operand, narrow), operand.dtype)

    def _format_of_step(self, dtype: DType) -> Format:
        """A fused kernel's step may stay in f32, even where each op is rounded."""
        model = self.model._replace(rounds_each_op=False) if dtype == self._narrowest else self.model
        return format_of(dtype, model) or self.format(dtype)

    def _cast(self, operand: Tensor, dtype: DType) -> Tensor:
        if is_float(operand.dtype) and not is_float(dtype):
            raise NoRule
        conversion, format_ = (
            cast(operand.dtype, dtype),
            format_of(dtype, self.model._replace(rounds_each_op=False)),
        )
        (result,) = self.compute(conversion, [example := example_of(operand)])
        if _is_fixed(conversion, [operand], [result], frozenset()):
            return result
        assert format_ is not None
        terms = [self.term(operand)]
        outcome = elementwise(
            Node(operand.shape, format_, conversion, terms, is_constant=not is_free(operand)), [example]
        )
        return self._finished(conversion, [operand], terms, result, outcome, is_free(operand))

    def _remember(self, node: Node) -> None:
        size = sum(term.range.low.size for term in node.operands if term.array is None)
        self._recent.append((node, size))
        self._remembered += size
        while len(self._recent) > _MOST_NODES or (
            self._remembered > _MOST_REMEMBERED and len(self._recent) > 24
        ):
            old, size = self._recent.popleft()
            old.operands, old.alternatives, old.ball = (), (), None
            self._remembered -= size

    # Hazards

    def _finished(
        self,
        primitive: Primitive,
        operands: Sequence[Tensor],
        terms: Sequence[Term],
        result: Array,
        outcome: Outcome,
        free: bool,
    ) -> Tensor:
        """Sees to it that whatever may be bad in the result has a hazard to answer for it."""
        term, note = outcome.term, partial(self._note, primitive, result.dtype, terms)
        broken = self._broken_promises(term, terms)
        if broken.any():
            term = Term(Node(term.shape, term.node.format), term.range.flagged(broken), blur=term.blur)
        flags = np.bitwise_or.reduce(term.range.flags, None)
        if not flags:
            is_one_array = not free and term.range.is_point and not term.blur > 2.0**-23
            return result if is_one_array else Bounded(result, term, free)
        hazards = hazards_of(*operands).union(*map(self.given_hazards, operands))
        made = outcome.made * (term.range.flags != 0)
        if made.any():
            hazards |= note(Kind.UNDEFINED if primitive.role is Role.EMPTY else Kind.MAKES, made)
        elif not hazards and (flags & ~INF or _misuses(primitive, terms)):
            hazards = note(Kind.UNDEFINED if flags & UNDEFINED else Kind.FROM_MASK, term.range.flags)
        value = Bounded(result, term, free, hazards)
        return self.as_chosen(value) if primitive.role is Role.SELECT else value

    def _broken_promises(self, result: Term, operands: Sequence[Term]) -> Any:
        if not self.step.assumes:
            return NO_FLAGS
        ruled_out = NAN * ("nnan" in self.step.assumes) | INF * ("ninf" in self.step.assumes)
        return any(term.range.has(ruled_out).any() for term in (result, *operands)) * UNDEFINED

    def as_chosen(self, value: Tensor) -> Tensor:
        """An inf that is picked may stand in for an overflow which the program has tested for."""
        overflows = frozenset(it for it in self._hazards.values() if it.kind is Kind.MAKES and it.flags & INF)
        if not overflows or hazards_of(value) or not can_be_bad(value.dtype):
            return value
        term = self.term(value)
        return Bounded(example_of(value), term, True, overflows) if term.range.has(INF).any() else value

    def given_hazards(self, value: Tensor) -> frozenset[Hazard]:
        if isinstance(value, Bounded) or all_finite(array := example_of(value)):
            return NO_HAZARDS
        is_nan = np.isnan(widen(compact(array))).any()
        return self._note(None, value.dtype, [], Kind.GIVEN, NAN) if is_nan else NO_HAZARDS

    def _note(
        self, primitive: Primitive | None, dtype: DType | None, terms: Sequence[Term], kind: Kind, flags: Any
    ) -> frozenset[Hazard]:
        site = Site.running(self)
        key = site, kind, primitive and (primitive.role, primitive.function)
        hazard = self._hazards.get(key) or self._hazards.setdefault(key, Hazard(site, kind, primitive, dtype))
        hazard.note(flags, terms)
        return frozenset([hazard])

    def _anything(self, primitive: Primitive, operands: Sequence[Tensor], result: Array) -> Tensor:
        """What has no rule may also raise, so it counts even if its result is not used."""
        terms = [self.term(it) for it in operands if it.size and format_of(it.dtype, self.model) is not None]
        hazards = self._note(primitive, result.dtype, terms, Kind.NO_RULE, ALL_FLAGS)
        self._harm(hazards | hazards_of(*operands))
        format_ = self.format(result.dtype)
        return Bounded(result, Term(Node(result.shape, format_), format_.whole), True, hazards)

    def expose(self, value: Tensor) -> None:
        """The value is used, so whatever may be bad in it is an error."""
        self._harm(hazards_of(value) | self.given_hazards(value))

    def _harm(self, hazards: frozenset[Hazard]) -> None:
        if hazards:
            self.harmful.update((it, None) for it in self._hazards.values() if it in hazards)

    def hazards_at_work(self) -> list[Hazard]:
        """In the order of the program."""
        return [hazard for hazard in self._hazards.values() if hazard in self.harmful]

    def checkpoint(self) -> dict[Hazard, None]:
        return dict(self.harmful)

    def roll_back(self, checkpoint: dict[Hazard, None]) -> None:
        self.harmful = checkpoint

    # What rows ask

    def argument(self, parameter: BlockArgument, value: Value) -> Value:
        if isinstance(value, tuple):
            return tuple(self.argument(parameter, part) for part in value)
        if not isinstance(value, np.ndarray):
            return value
        if (bounds := self._bounds.get(next(self._parameters).position)) is None or not value.size:
            return value
        format_ = self.format(value.dtype)
        return Bounded(value, Term(Node(value.shape, format_), format_.given(bounds).map(shrunk)), True)

    def knows(self, value: Tensor) -> bool:
        return not isinstance(value, Bounded) or (not is_float(value.dtype) and self.is_decided(value))

    def sample(self, value: Tensor) -> Array:
        return example_of(value)

    def scanned(self, value: Tensor) -> Array:
        if isinstance(value, Bounded) and not value.term.range.is_clean:
            self.expose(value)
            raise Undecided("checks a value that may not be finite")
        return example_of(value)

    def use(self, value: Tensor) -> Array:
        self.expose(value)
        if not isinstance(value, Bounded) or not value.is_free:
            return example_of(value)
        if self.is_decided(value):
            return np.array(np.broadcast_to(value.term.range.low, value.shape)).astype(value.dtype)
        if not self.is_recording:
            raise Undecided("uses a value that depends on the inputs, for a branch, a size or a position")
        site = Site.running(self)
        hazard = self._hazards.setdefault(site, Hazard(site, Kind.STOPS, reason=_STEERS, steers=True))
        self.harmful[hazard] = None
        return value.example

    def is_decided(self, value: Tensor) -> bool:
        if not isinstance(value, Bounded) or not value.is_free:
            return True
        return value.term.range.is_point and (self.is_example_inside or not self.is_recording)

    # Memory holds a flat tensor, as any other value.

    @contextmanager
    def speculating(self) -> Iterator[None]:
        """For code that may not run, or may run any number of times."""
        before, self._speculating = self._speculating, True
        yield
        self._speculating = before

    def _contents(self, storage: Storage) -> Tensor:
        if storage.base is not None and isinstance(storage.base.annotations, Bounded):
            raise Undecided("reads memory in another type than it was written in")
        return storage.annotations if isinstance(storage.annotations, Bounded) else storage.data

    def read(self, storage: Storage, positions: Array | int) -> Tensor:
        array, contents = super().read(storage, positions), self._contents(storage)
        return move(self, itemgetter(positions), contents) if isinstance(contents, Bounded) else array

    def write(self, storage: Storage, positions: Array | int, value: Tensor) -> None:
        self.has_memory = True
        if self._speculating:
            raise Undecided("writes to memory, in a branch or a loop that depends on the inputs")
        if isinstance(value, Bounded) and (storage.base is not None or not self.may_write_freely(storage)):
            raise Undecided("writes to memory that is shared, by a view or in a parallel loop")
        old = self._contents(storage)
        if isinstance(value, Bounded) or isinstance(old, Bounded):
            if value.size == old.size and np.array_equal(np.ravel(positions), np.arange(old.size)):
                storage.annotations = move(self, methodcaller("reshape", -1), value)
            else:
                storage.annotations = move(self, partial(updated, positions), old, value)
        super().write(storage, positions, example_of(value))

    def finish(self, results: Sequence[Tensor]) -> None:
        for value in (*results, *map(self.load, self.living_arguments().values())):
            self.expose(value)


def _is_fixed(
    primitive: Primitive, operands: Sequence[Tensor], results: Sequence[Array], assumes: frozenset[str]
) -> bool:
    """Whether every machine gives just these results, and none of them is at fault."""
    role = primitive.role
    if not primitive.is_repeatable or role is Role.EMPTY or any(isinstance(it, Bounded) for it in operands):
        return role is Role.SHAPE
    if role in (Role.MOVE, Role.CONSTANT, Role.SHAPE) or not any(result.size for result in results):
        return True
    arrays = [example_of(operand) for operand in operands]
    if not all(map(all_finite, (*arrays, *results))):
        return False
    if primitive.holds is not None:
        return bool(primitive.holds(arrays[0]).all())
    if primitive.converts:
        is_narrow = is_float(results[0].dtype) and results[0].itemsize < 4
        return not is_narrow or bool((widen(compact(results[0])) == widen(compact(arrays[0]))).all())
    has_one_type = len({each.dtype for each in (*arrays, *results)} - {BOOL}) == 1
    is_exact = (role in _NEVER_ROUND or primitive.picks and not primitive.is_foreign) and has_one_type
    return is_exact or not any(can_be_bad(result.dtype) for result in results)


def _is_widened(term: Term, narrow: DType) -> bool:
    """Whether each element is one of a tensor of that type."""
    node = term.node
    if node.format.dtype == narrow:  # an exact conversion keeps its operand's node
        return True
    is_pick = node.role is Role.REDUCE and node.primitive is not None and node.primitive.picks
    return is_pick and _is_widened(node.operands[0], narrow)


def _flags_of(term: Term) -> Range:
    return NOTHING._replace(flags=term.hull.flags)


def _misuses(primitive: Primitive, operands: Sequence[Term]) -> bool:
    """A mask is never summed, and a +inf never multiplied."""
    if primitive.role.folds_elements:
        return not primitive.picks
    is_product = primitive.function is not None and primitive.function.is_one_of(MULTIPLY, FUSED_MULTIPLY_ADD)
    return is_product and any(term.range.has(PLUS_INF).any() for term in operands)
