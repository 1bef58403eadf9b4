"""`nanpass-keep-nans`."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult

from nanpass.analysis.accumulations import accumulations
from nanpass.analysis.comparisons import is_select
from nanpass.analysis.nan_tests import nan_tests
from nanpass.analysis.slicing import SliceNode, Slicer
from nanpass.ir.functions import References, is_function
from nanpass.ir.locations import describe
from nanpass.ir.ops import all_ops, enclosing
from nanpass.transforms.base import NanpassPass
from nanpass.transforms.fastmath import (
    FINITE_MATH,
    Promise,
    drop_flags,
    drop_promise,
    flags_of,
    places_for_promises,
    promises_of,
)
from nanpass.transforms.warn import warn


@dataclass(frozen=True)
class KeepNansPass(NanpassPass):
    """Drops `nnan` and `ninf` where they would let a compiler delete a NaN test."""

    name = "nanpass-keep-nans"

    strict: bool = False
    """Also drop `reassoc` outside reductions."""
    warn_only: bool = False
    """Change nothing, and name each test that is at risk."""

    def rewrite(self, module: ModuleOp) -> None:
        if not self.warn_only:
            keep_nans(module, nan_tests(module), strict=self.strict)
            return
        risks = _Risks(module, nan_tests(module), self.strict)
        for test, culprit in risks.nearest_culprits():
            flags = " and ".join(f"`{flag}`" for flag in sorted(risks.flags.get(culprit, ["llvm.nofpclass"])))
            source = "it" if culprit is test else describe(culprit)
            warn(self.name, f"a compiler may delete the test {describe(test)}, since {source} has {flags}")


def keep_nans(module: Operation, tests: Iterable[Operation], *, strict: bool = False) -> None:
    """Drops the flags from the tests, from all that feeds them, and from the functions that hold either."""
    risks = _Risks(module, tests, strict)
    for op, flags in risks.flags.items():
        drop_flags(op, flags)
    for promise in risks.promises:
        drop_promise(promise)


class _Risks:
    """The flags and promises that put some test at risk."""

    def __init__(self, module: Operation, tests: Iterable[Operation], strict: bool) -> None:
        unwanted = FINITE_MATH | {"reassoc"} if strict else FINITE_MATH
        ops = all_ops(module)
        flagged = {op: flags for op in ops if (flags := flags_of(op) & unwanted)}
        promised = {promise for op in ops for promise in promises_of(op)}
        self.tests = list(tests) if flagged or promised else []
        self.graph: Mapping[SliceNode, Sequence[SliceNode]] = (
            Slicer(module).slice(self.tests) if self.tests else {}
        )
        for op in accumulations(self.graph) & flagged.keys() if strict else ():
            flagged[op] -= {"reassoc"}

        self.flags: dict[Operation, frozenset[str]] = {}
        self.culprits: dict[SliceNode, Operation] = {}
        tested = set(self.tests)
        for node in self.graph:
            for op in _ops_at(node, is_test=node in tested):
                if flagged.get(op):
                    self.flags[op] = flagged[op]
                    self.culprits.setdefault(node, op)

        self.promises: set[Promise] = set()
        if promised:
            references = References(ops)
            for node in self.graph:
                for promise in filter(promised.__contains__, places_for_promises(node, references)):
                    self.promises.add(promise)
                    self.culprits.setdefault(node, promise.op)

    def nearest_culprits(self) -> Iterator[tuple[Operation, Operation]]:
        fed: dict[SliceNode, list[SliceNode]] = defaultdict(list)
        for node, feeders in self.graph.items():
            for feeder in feeders:
                fed[feeder].append(node)
        nearest, pending = dict(self.culprits), deque(self.culprits)
        while pending:
            feeder = pending.popleft()
            for node in fed[feeder]:
                if node not in nearest:
                    nearest[node] = nearest[feeder]
                    pending.append(node)
        return ((test, nearest[test]) for test in self.tests if test in nearest)


def _ops_at(node: SliceNode, is_test: bool) -> Iterator[Operation]:
    """The ops whose flags bear on a node of the slice."""
    op = node.op if isinstance(node, OpResult) else node
    if not isinstance(op, Operation):
        return
    yield op
    if (function := enclosing(op, is_function)) is not None:
        yield function
    if is_test:
        # With `nnan`, a select between the tested value and its replacement may be folded too.
        yield from (use.operation for result in op.results for use in result.uses if is_select(use.operation))
