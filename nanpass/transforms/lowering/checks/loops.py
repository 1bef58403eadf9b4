"""Abort mode in a loop on scalars, where a branch at each check would keep LLVM from vectorising.

The loop runs to its end and is tested once. The message is that of the first check to fail all the same.
"""

from collections.abc import Mapping, Sequence
from functools import reduce

from xdsl.dialects.builtin import i1, i8, i32, i64
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from nanpass.analysis.simple_loops import SimpleLoop
from nanpass.interpreter.rows import function_of, role_of
from nanpass.ir.build.arith import ArithBuilder
from nanpass.ir.build.attributes import string_attribute
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.scf import either, when
from nanpass.ir.types import element_width
from nanpass.semantics.arithmetic import DIVIDE
from nanpass.semantics.roles import Role
from nanpass.semantics.transcendental import RSQRT, SQRT
from nanpass.status import INF, KINDS_END, NAN, NEGATIVE_INF, POSITIVE_INF
from nanpass.transforms.lowering.checks.bit_tests import has_inf, magnitude
from nanpass.transforms.lowering.checks.message import LABEL, Message
from nanpass.transforms.lowering.checks.probes import Probe, Prober, is_check
from nanpass.transforms.lowering.checks.runtime import Runtime
from nanpass.transforms.lowering.checks.signatures import add_argument, add_operand, add_result

_Probes = Mapping[Operation, Probe]


def defer_checks(op: Operation, prober: Prober, runtime: Runtime, message: Message) -> None:
    """Rewrites the op if it is such a loop. Checks that are left in it are lowered as any other."""
    if (loop := SimpleLoop.of(op)) is None:
        return
    probes = {check: probe for check in filter(is_check, loop.body.ops) if (probe := prober.probe(check))}
    values = [value for probe in probes.values() for value in (probe.value, *probe.reads)]
    if not probes or not all(map(has_inf, (value.type for value in values))):
        return
    is_known_to_run = not loop.cells or loop.bounds is not None or (loop.span or 0) > 0
    if loop.can_run_again and is_known_to_run:
        _screen(loop, probes, runtime)
    elif not loop.carries_floats and all(map(_has_instruction, loop.steps)):
        _keep_first_failure(loop, probes, runtime, message)


def _has_instruction(op: Operation) -> bool:
    """A call of the C library is not vectorised, and beside it a branch costs less."""
    function = function_of(op)
    is_library = (
        function is not None and role_of(op) in (Role.ARITHMETIC, Role.KEEPING) and not function.symbol
    )
    return not is_library or function in (DIVIDE, SQRT, RSQRT)


# A copy without checks runs first, and only notes whether it has met any NaN or inf.


def _screen(loop: SimpleLoop, probes: _Probes, runtime: Runtime) -> None:
    op, totals = loop.op, loop.totals()
    checked = dict.fromkeys(probe.value for probe in probes.values())
    types, starts = op.result_types, op.operands[len(op.operands) - len(op.results) :]
    uses = [list(result.uses) for result in op.results]

    def is_suspect(builder: OpBuilder, value: SSAValue, so_far: SSAValue) -> SSAValue:
        return runtime.call(builder, "screen", [value, so_far], _is_bad_too).results[0]

    def screened(builder: OpBuilder) -> Sequence[SSAValue]:
        saved = [builder.insert(load.clone()).results[0] for load in loop.cells.values()]
        clean, copies = ArithBuilder(builder).constant(0, i1), dict[SSAValue, SSAValue]()
        copy = builder.insert(op.clone(copies))
        body = copy.regions[0].block
        assert body.last_op is not None
        for check in list(filter(is_check, body.ops)):
            Rewriter.erase_op(check)
        # To look at a running sum would fix its order, so only its end is looked at.
        suspect, inner = add_argument(body, i1), OpBuilder.before(body.last_op)
        for value in (it for it in checked if it not in totals):
            suspect = is_suspect(inner, copies.get(value, value), suspect)
        add_operand(copy, clean)
        add_operand(body.last_op, suspect)
        suspect = add_result(copy, i1)
        for end in (totals[value] for value in checked if value in totals):
            total = builder.insert(end.clone()).results[0] if isinstance(end, Operation) else copies[end]
            suspect = is_suspect(builder, total, suspect)

        def again(rare: OpBuilder) -> Sequence[SSAValue]:
            for store, value in zip(loop.cells, saved):
                rare.insert(store.clone({store.operands[0]: value}))
            op.detach()
            return rare.insert(op).results

        return either(builder, suspect, types, again, lambda _: copy.results[:-1])

    assert op.next_op is not None
    builder = OpBuilder(OpBuilder.before(op.next_op).insertion_point, op.location)
    if loop.cells and loop.bounds is not None and (loop.span or 0) <= 0:  # its cells may not exist
        runs = ArithBuilder(builder).compare("slt", *loop.bounds)
        results = either(builder, runs, types, screened, lambda _: starts)
    else:
        results = screened(builder)
    for result, old in zip(results, uses):
        for use in old:
            use.operation.operands[use.index] = result


def _is_bad_too(builder: OpBuilder, value: SSAValue, so_far: SSAValue) -> list[SSAValue]:
    arith = ArithBuilder(builder)
    _, size, inf = magnitude(arith, value)
    return [arith.or_(so_far, arith.compare("sge", size, inf))]


# A loop that overwrites what it reads cannot run again. It keeps the least number of any failure, which is
# made up of the iteration, the check and the kind.


def _keep_first_failure(loop: SimpleLoop, probes: _Probes, runtime: Runtime, message: Message) -> None:
    op, body, per_iteration = loop.op, loop.body, KINDS_END * len(probes)
    type_ = i32 if loop.span is not None and loop.span * per_iteration < 1 << 31 else i64
    assert body.last_op is not None
    base, first = add_argument(body, type_), add_argument(body, type_)
    for number, (check, probe) in enumerate(probes.items()):
        arith = ArithBuilder(builder := OpBuilder.before(check))
        key, wanted = arith.apply("arith.addi", base, KINDS_END * number), arith.constant(probe.wanted, i8)
        call = runtime.call(builder, "note", [probe.value, wanted, key, first, *probe.reads], _note)
        call.attributes[LABEL] = string_attribute(probe.label)
        first = call.results[0]
        Rewriter.erase_op(check)
    before, inside = (ArithBuilder(OpBuilder.before(each)) for each in (op, body.last_op))
    none = _none(element_width(type_))
    for start, following in ((0, inside.apply("arith.addi", base, per_iteration)), (none, first)):
        add_operand(op, before.constant(start, type_))
        add_operand(body.last_op, following)
        first = add_result(op, type_)

    def fail(builder: OpBuilder) -> None:
        arith = ArithBuilder(builder)
        key = arith.apply("arith.remui", arith.resize(first, 64), per_iteration)
        label, *later = (message.label(builder, probe.label) for probe in probes.values())
        for number, other in enumerate(later, 1):
            label = arith.select(arith.compare("uge", key, KINDS_END * number), other, label)
        message.fail(builder, arith.apply("arith.remui", key, KINDS_END), arith.constant(0, i64), label)

    after = OpBuilder.after(op)
    when(after, ArithBuilder(after).compare("ne", first, none), fail)


def _none(width: int) -> int:
    return (1 << width - 1) - 1


def _note(
    builder: OpBuilder, value: SSAValue, wanted: SSAValue, key: SSAValue, first: SSAValue, *reads: SSAValue
) -> list[SSAValue]:
    arith = ArithBuilder(builder)
    (bits, size, inf), others = magnitude(arith, value), [magnitude(arith, read)[1:] for read in reads]

    def is_new(kinds: int, has: str, lacks: str) -> SSAValue:
        tests = [arith.compare("ne", arith.and_(wanted, kinds), 0), arith.compare(has, size, inf)]
        return reduce(arith.and_, [*tests, *(arith.compare(lacks, *other) for other in others)])

    sign = arith.select(arith.compare("slt", bits, 0), NEGATIVE_INF, POSITIVE_INF, key.type)
    own = arith.select(
        is_new(INF, "eq", "ne"), arith.apply("arith.addi", key, sign), _none(element_width(key.type))
    )
    own = arith.select(is_new(NAN, "sgt", "sle"), arith.apply("arith.addi", key, NAN), own)
    return [arith.apply("arith.minsi", first, own)]
