"""Records a call of a graph that Inductor has compiled as one op, and leaves it compiled."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from nanpass.errors import UnsupportedError
from nanpass.torch import internals
from nanpass.torch.cleanup import cleans_up
from nanpass.torch.graphs import Graph, Node, parse_graph
from nanpass.torch.record.calls import Call, CallKind
from nanpass.torch.record.draws import Draw, Giving, Keeping, may_draw
from nanpass.torch.record.memory import View
from nanpass.torch.record.recorder import CallRecorder, ExpandingRecorder, active_recorder
from nanpass.torch.record.screening import Screening
from nanpass.torch.traced import completed

# Where a bad float can hide in an integer.
_TO_INTEGERS = """
    convert_element_type _to_copy copy copy_ argmax argmin argsort bucketize cummax cummin histc kthvalue max
    median min mode multinomial searchsorted sort topk
"""

Run = Callable[[list[Any]], Any]


class Region(NamedTuple):
    graph: internals.InductorGraph
    run: Run
    outputs: list[View | None]
    """None for what is no tensor, or is only a view of an input."""
    draws: list[Draw]


def call_region(run: Run, graph: Any, inputs: list[Any]) -> Any:
    recorder = active_recorder()
    if recorder is None or internals.is_tracing():
        return run(inputs)
    return _record(recorder, run, completed(graph), inputs)


@cleans_up
def _unrecorded(recorder: CallRecorder, run: Run, inputs: list[Any], keeping: Keeping | None) -> Any:
    recorder.turn_off()
    if keeping is not None:
        keeping.turn_on()
    return run(inputs)


def _record(recorder: CallRecorder, run: Run, graph: internals.InductorGraph, inputs: list[Any]) -> Any:
    """It holds no input, since the graph frees each as soon as it can."""
    plan = _plan(graph.text)
    call, held = _before(recorder, graph, inputs, plan)
    keeping = Keeping() if plan.draws else None
    outputs = _unrecorded(recorder, run, inputs, keeping)
    call.region = Region(graph, run, [], keeping.draws if keeping else [])
    for arguments in keeping.collectives if keeping else ():
        if recorder.listener is not None:
            recorder.listener.on_collective(arguments)
    _after(recorder, call, outputs, plan, held)
    return outputs


@internals.unobserved
def _before(
    recorder: CallRecorder, graph: internals.InductorGraph, inputs: Sequence[Any], plan: "_Plan"
) -> tuple[Call, dict[int, Any]]:
    stack, buffers = recorder.stack_for(None, inputs), recorder.buffers
    known = len(buffers.all)
    views = [buffers.view(value) if torch.is_tensor(value) else value for value in inputs]
    call = Call(CallKind.COMPILED, None, {"inputs": views}, stack)
    call.written = [*filter(None, (views[at] for at in graph.mutated))]
    recorder.prepare(call)
    weights = {view.buffer for _, view in buffers.leaves}
    # A backward graph may overwrite what an earlier recording has saved for it.
    for buffer in buffers.all[known:] if graph.is_backward else ():
        if buffer.before is None and buffer not in weights:
            buffer.before = buffer.given.clone()
    held = {at: inputs[at] for at in plan.inputs}
    at_risk = (at for at in held if torch.is_tensor(held[at]) and (graph.is_backward or at in graph.mutated))
    return call, held | {at: held[at].clone() for at in at_risk}


@internals.unobserved
def _after(recorder: CallRecorder, call: Call, outputs: Any, plan: "_Plan", held: dict[int, Any]) -> None:
    region, buffers, fresh = call.region, recorder.buffers, []
    known = len(buffers.all)
    views = [buffers.view(value, given=False) if torch.is_tensor(value) else None for value in outputs]
    new = set(buffers.all[known:])
    for position, view in enumerate(views):
        if view is not None and view.buffer in new:
            fresh.append((position, view))
        elif (
            view is not None
            and region.graph.is_backward
            and (view.buffer.given is None or view.buffer.before is not None)
        ):
            call.written = [*call.written, view]  # it may have taken the memory of a saved tensor
        else:
            view = None
        region.outputs.append(view)
    call.fresh = fresh
    for view in call.results:
        view.buffer.writes[view.layout] = None
    recorder.calls.append(call)
    recorder.copied_bytes += sum(tensor.nbytes for draw in region.draws for tensor in draw.tensors)
    if (screening := recorder.screening) is not None:
        if screening.excuses is not None:
            screening.excuses.use(list(call.reads()))
            screening.excuses.withdraw(call.written)
        if screening.every_operand or plan.is_opaque:
            screening.summaries.doubt()
        elif plan.nodes:
            _screen(screening, region, plan, held, outputs)


class _Plan(NamedTuple):
    """The part of a graph that is computed again at each call, to see its casts and rankings."""

    draws: bool
    is_opaque: bool = False
    nodes: Sequence[Node] = ()
    inputs: Sequence[int] = ()
    used: frozenset[str] = frozenset()
    """The values of that part which the rest reads or returns."""


@lru_cache(256)
def _plan(text: str) -> _Plan:
    try:
        graph = parse_graph(text)
    except UnsupportedError:
        return _Plan(True, True)
    draws, integers = any(map(may_draw, graph.all_nodes())), _integers_from_floats(graph)
    if any(map(_integers_from_floats, graph.subgraphs.values())):
        return _Plan(draws, True)
    nodes = graph.needed_for(integers, {name for name in graph.outputs if name and name not in integers})
    read = {name for node in nodes for name in node.reads}
    used = {name for node in graph.nodes if node.name not in integers for name in node.reads}
    inputs = [at for at, name in enumerate(graph.inputs) if name in read]
    return _Plan(draws, False, nodes, inputs, frozenset(integers & used.union(graph.outputs)))


def _integers_from_floats(graph: Graph) -> set[str]:
    """With the integers that come of those, since a `where` may yet drop what is undefined."""
    found: set[str] = set()
    for node in graph.nodes:
        may_be_integer = not node.dtype or node.dtype[0] in "iu"
        is_source = node.base in _TO_INTEGERS.split() and any(map(graph.is_float, node.reads))
        if may_be_integer and (is_source or found.intersection(node.reads)):
            found.add(node.name)
    return found


@internals.unobserved
def _screen(screening: Screening, region: Region, plan: _Plan, held: dict[int, Any], outputs: Any) -> None:
    graph, recorder = parse_graph(region.graph.text), ExpandingRecorder(screening=screening)
    values = {name: value for name, value in zip(graph.outputs, outputs) if name}
    values |= {graph.inputs[at]: value for at, value in held.items()}

    def on_node(node: Node, compute: Callable[[], Any]) -> Any:
        value = compute()
        if node.name in plan.used and screening.excuses is not None and torch.is_tensor(value):
            screening.excuses.use([*filter(None, [recorder.buffers.view(value)])])
        return value

    Giving(region.draws).turn_on()
    recorder.turn_on()
    try:
        graph.evaluate(plan.nodes, values, region.graph.constants, on_node)
    except Exception:  # the replay will say why
        screening.summaries.doubt()
