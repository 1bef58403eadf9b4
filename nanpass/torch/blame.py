"""For a run that is too large to trace: the one call that its bad results go back to, tensor by tensor."""

import math
from collections.abc import Sequence
from typing import Any

from nanpass.torch import internals
from nanpass.torch.record.calls import Call, CallKind
from nanpass.torch.record.memory import Buffer, Kept, View
from nanpass.torch.record.rerun import Rerun
from nanpass.torch.record.scans import is_finite, real
from nanpass.torch.room import Guard


@internals.unobserved
def blamed_call(calls: Sequence[Call], results: Sequence[View]) -> list[Call] | None:
    """That call, after literals that give it its operands."""
    origin = _origin(calls, {view.buffer for view in results})
    if origin is None:
        return None
    rerun = Rerun(calls[: origin + 1])
    for call in rerun:
        if call is calls[origin]:
            made = [
                view for view in call.reads() if view.buffer.given is None or view.buffer.before is not None
            ]
            return [*(_literal(call, view, rerun.tensor(view)) for view in dict.fromkeys(made)), call]
        rerun.run(call)
    return None


def _literal(reader: Call, view: View, value: Any) -> Call:
    return Call(CallKind.LITERAL, None, {}, reader.stack, fresh=[(0, view)], kept=[Kept(view).holding(value)])


def _origin(calls: Sequence[Call], results: set[Buffer]) -> int | None:
    origins: dict[Buffer, int] = {}
    read_out: list[int] = []
    rerun, guard = Rerun(calls), Guard()
    for at, call in enumerate(rerun):
        bad = [view for view in call.reads() if view.buffer in origins and not is_finite(rerun.tensor(view))]
        earliest = min((origins[view.buffer] for view in bad), default=None)
        if call.kind is CallKind.READOUT and earliest is not None:
            read_out.append(earliest)
        has_mask = earliest is None and _gives_inf(call, rerun)
        guard.note(sum(view.layout.size * view.layout.dtype.itemsize for _, view in call.fresh) // 4)
        rerun.run(call)
        for view in call.results if call.kind is not CallKind.EMPTY else ():
            if not is_finite(value := rerun.tensor(view)) and not (
                has_mask and not real(value).isnan().any()
            ):
                origins[view.buffer] = at if earliest is None else earliest
    return min([*(origins[buffer] for buffer in results & origins.keys()), *read_out], default=None)


def _gives_inf(call: Call, rerun: Rerun) -> bool:
    """Whether it is handed a bad element that no call is to blame for."""
    if call.kind is CallKind.LITERAL or any(
        type(it) is float and math.isinf(it) for it in call.arguments.values()
    ):
        return True
    return not all(is_finite(rerun.tensor(view)) for view in call.reads())
