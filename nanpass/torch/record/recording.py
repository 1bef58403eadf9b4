"""One call of the user's function, recorded."""

import gc
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from nanpass.scalars.elements import Array, can_be_bad
from nanpass.scalars.scan import all_finite
from nanpass.torch import internals
from nanpass.torch.cleanup import Override, cleans_up
from nanpass.torch.record.calls import CallKind
from nanpass.torch.record.memory import Buffer, View
from nanpass.torch.record.names import Names
from nanpass.torch.record.objects import Named, Search, arguments_by_name, contents
from nanpass.torch.record.readouts import see_readouts
from nanpass.torch.record.recorder import CallRecorder
from nanpass.torch.record.results import known_results, other_results, tested_by_scaler, written_buffers
from nanpass.torch.record.screening import Screening, any_bad
from nanpass.torch.record.stacks import Stacks

_MOST_IN_ARGUMENTS = 2_000
_OBJECTS_BETWEEN_COLLECTIONS = 200_000

# A recording is many small objects without cycles. Counting them would bring on full collections.
RARE_COLLECTIONS = Override(
    gc.get_threshold,
    lambda thresholds: gc.set_threshold(*thresholds),
    lambda usual: (usual[0] and max(usual[0], _OBJECTS_BETWEEN_COLLECTIONS), *usual[1:]),
)


class Recording:
    stacks: Stacks

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        screening: Screening | None = None,
    ) -> None:
        self.function, self._args, self._kwargs = function, args, kwargs
        self.recorder = CallRecorder(screening=screening)
        self.returned: Any = None
        self.error: Exception | None = None
        self._optimizers: dict[int, Any] = {}
        self._names = Names(self.recorder.buffers)
        self.arguments = arguments_by_name(function, args, kwargs)
        self.own_aliases = Counter[Buffer]()
        """How many tensors nanpass itself keeps on each storage."""
        self._name_arguments()

    @internals.unobserved
    def _name_arguments(self) -> None:
        """Now, since the function may take its batch apart."""
        for name, tensor in Search(_MOST_IN_ARGUMENTS)(self.arguments):
            if (view := self._names.add_argument(name, tensor)) is not None:
                self.recorder.watch_if_shared(view)

    def run(self) -> None:
        """Calls the function. An exception of its own is kept in `error`."""
        self._call()
        self.recorder.close()

    @cleans_up
    def _call(self) -> None:
        self.stacks = self.recorder.stacks = Stacks(sys._getframe())
        internals.before_optimizer_steps(self._steps)
        internals.EAGER_STANCE.hold()
        see_readouts()
        self.recorder.turn_on()
        try:
            self.returned = self.function(*self._args, **self._kwargs)
        except Exception as error:
            self.error = error

    def take_error(self) -> Exception:
        """Its traceback holds this recording. Without the cycle, memory is freed once it is caught."""
        error, self.error = self.error, None
        assert error is not None
        return error

    def _steps(self, optimizer: Any, *_: Any) -> None:
        self._optimizers[id(optimizer)] = optimizer

    @cached_property
    def names(self) -> Names:
        roots = [*self.arguments, ("", self.function)]
        roots += [item for item in self.in_result if not isinstance(item[1], torch.Tensor)]
        self._names.search(roots, self.stacks.modules.values(), self._optimizers.values())
        return self._names

    @cached_property
    def in_result(self) -> list[Named]:
        return list(contents([("result", self.returned)]))

    @cached_property
    def outputs(self) -> list[Named]:
        return [item for item in self.in_result if isinstance(item[1], torch.Tensor)]

    @cached_property
    def bad_numbers(self) -> list[tuple[str, Array]]:
        """The returned Python numbers and NumPy arrays that hold a NaN or an inf."""
        kinds = (float, complex, np.ndarray, np.generic)
        arrays = ((name, np.asarray(value)) for name, value in self.in_result if isinstance(value, kinds))
        return [(name, array) for name, array in arrays if can_be_bad(array.dtype) and not all_finite(array)]

    @property
    def unexplained_numbers(self) -> list[tuple[str, Array]]:
        """`bad_numbers`, unless a tensor that was read out may have given them."""
        return [] if self.recorder.read_out_bad else self.bad_numbers

    @cached_property
    def excused(self) -> set[Any]:
        """The buffers that are no results."""
        return tested_by_scaler(self.recorder.calls)

    @cached_property
    def results(self) -> list[tuple[str, View]]:
        """The tensors that the call returned or left behind. Numbers that it read out are among its calls."""
        return self._results(self._written)

    @cached_property
    def _written(self) -> list[Buffer]:
        written = written_buffers(self.recorder, self.names, self.own_aliases)
        return [buffer for buffer in written if buffer not in self.excused]

    def _results(self, written: Sequence[Buffer]) -> list[tuple[str, View]]:
        views = [(name, self.recorder.buffers.part(tensor)) for name, tensor in self.outputs]
        views += [*self._at_the_error(), *known_results(written, self.names)]
        if self.error is None:  # a traceback keeps every variable alive
            known = [view for _, view in views if view]
            views += other_results(self.recorder.buffers, written, known, has_graph=self.stacks.has_graph)
        results: dict[View, str] = {}
        for name, view in views:
            if view is not None and view.buffer not in self.excused and view.buffer.storage() is not None:
                self.recorder.take_pending(view)
                results.setdefault(View(view.buffer, view.layout), name)
        return [(name, view) for view, name in results.items()]

    def _at_the_error(self) -> Sequence[tuple[str, View | None]]:
        """The operands of the op that raised, or else the variables of the innermost frame with a bad one."""
        if self.error is None:
            return []
        operands: list[tuple[str, View | None]] = [
            ("an operand of the op that raised", view) for view in self.recorder.failed
        ]
        frames = [frame for frame, _ in traceback.walk_tb(self.error.__traceback__)][1:]
        scopes = [frame.f_locals for frame in frames if not internals.is_plumbing(frame.f_code)]
        variables = (
            [(name, self.recorder.buffers.part(it)) for name, it in scope.items() if type(it) is torch.Tensor]
            for scope in reversed(scopes)
        )
        for candidates in (operands, *variables):
            if bad := [(name, view) for name, view in candidates if view is not None and any_bad([view])]:
                return bad
        return []

    @internals.unobserved
    def may_have_failed(self, screening: Screening) -> bool:
        """False only if a replay would find nothing. Most steps are cleared without a search for names."""
        if self.recorder.read_out_bad or screening.fired():
            return True
        views = [self.recorder.buffers.part(tensor) for _, tensor in self.outputs]
        alive = (buffer for buffer in self.recorder.buffers.all if buffer.storage() is not None)
        views += [View(buffer, layout) for buffer in alive for layout in buffer.writes]
        if self.bad_numbers or self._at_the_error():
            return True
        if not any_bad(views):
            return False
        bad = [buffer for buffer in self._written if any_bad(View(buffer, part) for part in buffer.writes)]
        return any_bad(view for _, view in self._results(bad))

    @property
    def ran_compiled_code(self) -> bool:
        stacks = (
            call.stack for call in self.recorder.calls if call.stack and call.kind is not CallKind.READOUT
        )
        return any(map(internals.is_compile_wrapper, {code for s in stacks for code, _ in s.frames}))
