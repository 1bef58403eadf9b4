"""Runs each compiled graph twice on the inputs that it had: compiled, and op by op under a recorder.

The ops stand for the graph where both give the same bad elements. Elsewhere the compiled values stand.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from nanpass.errors import UnsupportedError
from nanpass.ir import metadata
from nanpass.torch import internals
from nanpass.torch.expand.layers import Layers
from nanpass.torch.expand.narrowing import HINT, Culprit, narrow
from nanpass.torch.graphs import Node, parse_graph
from nanpass.torch.record.calls import Call, CallKind
from nanpass.torch.record.draws import Giving
from nanpass.torch.record.memory import Kept, View
from nanpass.torch.record.names import Names
from nanpass.torch.record.recorder import ExpandingRecorder
from nanpass.torch.record.regions import Region
from nanpass.torch.record.rerun import Rerun
from nanpass.torch.record.scans import has_numbers, is_finite, real

_ONLY_COMPILED = {
    metadata.NAME: "torch.compile",
    metadata.MESSAGE: "this call gives {value} under torch.compile, and not in eager PyTorch",
    metadata.HINT: HINT,
}
_OPAQUE = {metadata.NAME: "torch.compile", metadata.MESSAGE: "this call of compiled code gives {value}"}


class Expanded(NamedTuple):
    calls: Sequence[Call]
    remarks: Sequence[str] = ()


@internals.unobserved
def expand_regions(calls: Sequence[Call], names: Names, *, exactly: bool = False) -> Expanded:
    """With `exactly`, what follows a graph gets the very bits that it gave, and no cause is found beyond."""
    end = max((at + 1 for at, call in enumerate(calls) if call.kind is CallKind.COMPILED), default=0)
    if not end:
        return Expanded(calls)
    rerun, layers, expanded, remarks = Rerun(calls[:end]), Layers(names), list[Call](), list[str]()
    try:
        for call in rerun:
            if call.kind is CallKind.COMPILED:
                expanded += _Expansion(call, rerun, layers, remarks).calls(exactly)
            else:
                rerun.run(call)
                expanded.append(call)
    except (RuntimeError, IndexError, AssertionError) as error:
        raise UnsupportedError(f"compiled code cannot be run again: {_first_line(error)}") from error
    return Expanded([*expanded, *calls[end:]], [*dict.fromkeys(remarks)])


class _Ops(NamedTuple):
    calls: list[Call]
    results: list[tuple[View, Any]]
    """For each of the graph's results."""


class _Expansion:
    def __init__(self, call: Call, rerun: Rerun, layers: Layers, remarks: list[str]) -> None:
        self._call, self._rerun, self._layers, self._remarks = call, rerun, layers, remarks
        self._region: Region = call.region
        self._views: list[Any] = call.arguments["inputs"]
        self._positions = [at for at, view in enumerate(self._region.outputs) if view is not None]
        self._mutated = [at for at in self._region.graph.mutated if self._views[at] is not None]
        self._results = [*(self._views[at] for at in self._mutated), *filter(None, self._region.outputs)]

    def calls(self, exactly: bool) -> list[Call]:
        compiled = None if self._region.graph.has_own_memory else self._compiled()
        try:
            ops = self._ops(None)
        except Exception as error:  # the graph may name anything that a pass has put there
            if compiled is None:
                raise UnsupportedError(
                    f"a compiled graph cannot be run op by op: {_first_line(error)}"
                ) from error
            self._remarks.append(
                f"a compiled graph is opaque, since it cannot be run op by op: {_first_line(error)}"
            )
            calls = [_kept(self._call, [*self._call.reads()], [*zip(self._results, compiled)], _OPAQUE)]
        else:
            compiled = compiled or [value for _, value in ops.results]
            ops = self._narrowed(ops, compiled)
            joins = zip(self._results, ops.results, compiled)
            calls = [*ops.calls, *(self._join(*join, exactly) for join in joins)]
        for view, value in zip(self._results, compiled):
            self._rerun.set(view, value)
        return calls

    def _inputs(self) -> list[Any]:
        """With copies of what the graph may overwrite."""
        graph, inputs = self._region.graph, self._rerun.arguments(self._views)
        at_risk = {view.buffer for view in self._call.written}
        for view in self._call.reads() if graph.is_backward else ():
            if view.buffer.given is None or view.buffer.before is not None:
                at_risk.add(view.buffer)
        copies: dict[object, Any] = {}
        for at, view in enumerate(self._views):
            if type(view) is View and view.buffer in at_risk:
                if view.buffer not in copies:
                    copies[view.buffer] = inputs[at].untyped_storage().clone()
                inputs[at] = view.on(copies[view.buffer])
        return inputs  # type: ignore[no-any-return]

    @internals.unobserved
    def _compiled(self) -> list[Any]:
        inputs = self._inputs()
        mutated = [inputs[at] for at in self._mutated]
        if self._region.draws:
            Giving(self._region.draws).turn_on()
        outputs = self._region.run(inputs)
        return [*mutated, *(outputs[at] for at in self._positions)]

    @internals.unobserved
    def _ops(self, culprit: Culprit | None) -> _Ops:
        graph, recorder, inputs = parse_graph(self._region.graph.text), ExpandingRecorder(), self._inputs()
        stack, calls = self._call.stack, recorder.calls
        assert stack is not None
        scopes = self._layers.in_graph(graph, self._views)
        for view, value in zip(self._views, inputs):
            if type(view) is View:
                calls.append(_same(self._call, view, recorder.buffers.view(value, given=False)))

        def on_node(node: Node, compute: Callable[[], Any]) -> Any:
            first, value = len(calls), compute()
            if culprit is not None and culprit.name == node.name:
                eager, value = value, _like(value, culprit.value)
                views = [recorder.buffers.view(each, given=False) for each in (eager, value)]
                calls.append(_kept(self._call, views[:1], [(views[1], value)], culprit.words))
            for call in calls[first:]:
                if call.stack is None or call.stack is stack:
                    call.stack = stack._replace(line=node.line, scope=scopes.get(node.name))
            return value

        Giving(self._region.draws).turn_on()
        recorder.turn_on()
        outputs = graph.as_function(self._region.graph.constants, on_node)(*inputs)
        recorder.close()
        values = [*(inputs[at] for at in self._mutated), *(outputs[at] for at in self._positions)]
        return _Ops([*calls], [(recorder.buffers.view(value), value) for value in values])  # type: ignore[misc]

    def _narrowed(self, ops: _Ops, compiled: Sequence[Any]) -> _Ops:
        for at, ((_, eager), value) in enumerate(zip(ops.results, compiled)):
            if at >= len(self._mutated) and (_badness(value) > _badness(eager)).any():
                with suppress(Exception):  # whatever the compiler raises, the call as a whole is still named
                    output = self._positions[at - len(self._mutated)]
                    culprit = narrow(self._region.graph, self._inputs, output)
                    return ops if culprit is None else self._ops(culprit)
                break
        return ops

    def _join(self, result: View, eager: tuple[View, Any], compiled: Any, exactly: bool) -> Call:
        view, value = eager
        ours, theirs = _badness(value), _badness(compiled)
        if (ours == theirs).all() and not (exactly and not torch.equal(value, compiled)):
            return _same(self._call, view, result)
        # What only the ops make did not happen.
        is_origin_among_ops = (ours * theirs).any() or not ours.any()
        return _kept(self._call, [view] * bool(is_origin_among_ops), [(result, compiled)], _ONLY_COMPILED)


def _badness(tensor: Any) -> Any:
    """0 for a finite element, 1 for an inf and 2 for a NaN."""
    if not has_numbers(tensor) or is_finite(tensor):
        return torch.zeros((), dtype=torch.uint8, device=tensor.device)
    return real(tensor).isinf().byte() + 2 * real(tensor).isnan().byte()


@internals.unobserved
def _like(example: Any, values: Any) -> Any:
    return torch.empty_like(example).copy_(values)


def _same(region: Call, source: View, target: Any) -> Call:
    return Call(CallKind.SAME, None, {"self": source}, region.stack, [target])


@internals.unobserved
def _kept(
    region: Call, reads: list[Any], results: Sequence[tuple[Any, Any]], words: Mapping[str, str]
) -> Call:
    kept = [Kept(view).holding(value) for view, value in results]
    views = [view for view, _ in results]
    return Call(CallKind.KEPT, None, {"self": reads}, region.stack, views, kept=kept, words=words)


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
