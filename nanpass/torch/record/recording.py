"""A stretch of a run, recorded, and its results: a whole call, or what lies between two optimizer steps."""

import copy
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from nanpass.history.series import History
from nanpass.scalars.elements import Array, can_be_bad
from nanpass.scalars.scan import all_finite
from nanpass.torch import internals
from nanpass.torch.cleanup import cleans_up
from nanpass.torch.record.intercepting import intercept
from nanpass.torch.record.memory import Buffer, View
from nanpass.torch.record.names import Names
from nanpass.torch.record.objects import Named, Search, contents, is_initialised_tensor, variables_in_sight
from nanpass.torch.record.recorder import CallRecorder
from nanpass.torch.record.results import known_results, left_to_scaler, other_results, written_buffers
from nanpass.torch.record.scans import any_bad
from nanpass.torch.record.stacks import Stacks

_MOST_IN_ARGUMENTS = 2_000


class Choice(NamedTuple):
    """Which tensors are results. By default they are all that the run has left behind."""

    only: Collection[Buffer] | None = None
    also: Sequence[Named] = ()
    """These count even if the run has not written them."""
    excused: frozenset[Buffer] = frozenset()
    trusts_scaler: bool = True
    """Scaled gradients are left to their `GradScaler`."""


@cleans_up
def record_call(recorder: CallRecorder, call: Callable[[], Any]) -> tuple[Any, Exception | None]:
    """What the call returns, or else what it raises."""
    recorder.stacks = Stacks(id(sys._getframe()))
    intercept(recorder)
    try:
        return call(), None
    except Exception as error:
        return None, error


class Recording:
    def __init__(
        self,
        recorder: CallRecorder,
        function: Callable[..., Any] | None = None,
        arguments: Sequence[Named] = (),
    ) -> None:
        """Of what the recorder writes down from now on."""
        self.recorder, self.function, self.arguments = recorder, function, arguments
        self.returned: Any = None
        self.error: Exception | None = None
        self.own_aliases = Counter[Buffer]()
        """How many tensors nanpass itself keeps on each storage."""
        self.finite: set[View] = set()
        """What has been scanned since the run ended."""
        self.history: Callable[[Names], History | None] = lambda names: None
        self._choice = Choice()
        self._find_arguments()

    @internals.unobserved
    def _find_arguments(self) -> None:
        """Now, since the function may take its batch apart."""
        found = (
            item for item in Search(_MOST_IN_ARGUMENTS)(self.arguments) if is_initialised_tensor(item[1])
        )
        self.tensor_arguments = [(name, tensor, self.recorder.buffers.part(tensor)) for name, tensor in found]
        for _, _, view in self.tensor_arguments:
            if view is not None:
                self.recorder.watch_if_shared(view)

    @property
    def stacks(self) -> Stacks:
        assert self.recorder.stacks is not None
        return self.recorder.stacks

    def chosen(self, choice: Choice) -> "Recording":
        """The run up to here, with other results."""
        self.recorder.close()
        recording = copy.copy(self)
        recording._choice = choice
        return recording

    def ending_in(self, results: list[tuple[str, View]]) -> "Recording":
        recording = copy.copy(self)
        recording.results, recording.bad_numbers = results, []
        return recording

    def take_error(self) -> Exception:
        """Its traceback holds this recording. Without the cycle, memory is freed once it is caught."""
        error, self.error = self.error, None
        assert error is not None
        return error

    @cached_property
    def names(self) -> Names:
        names = Names(self.recorder.buffers)
        for argument in self.tensor_arguments:
            names.add_argument(*argument)
        roots = [*self.arguments, ("", self.function)] if self.function else variables_in_sight()
        roots += [item for item in self.in_result if not isinstance(item[1], torch.Tensor)]
        names.search(roots, self.stacks.modules.values(), self.recorder.optimizers.values())
        return names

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
        return [] if self.recorder.bad_readouts else self.bad_numbers

    @cached_property
    def excused(self) -> set[Any]:
        """The buffers that are no results."""
        return (left_to_scaler(self.recorder) if self._choice.trusts_scaler else set()) | self._choice.excused

    @cached_property
    def results(self) -> list[tuple[str, View]]:
        """The tensors that the call returned or left behind. Numbers that it read out are among its calls."""
        return self._results(self._written)

    @cached_property
    def _written(self) -> list[Buffer]:
        written = written_buffers(self.recorder, self.names, self.own_aliases)
        only = self._choice.only
        return [it for it in written if it not in self.excused and (only is None or it in only)]

    def _results(self, written: Sequence[Buffer]) -> list[tuple[str, View]]:
        views = [(name, self.recorder.buffers.part(tensor)) for name, tensor in self.outputs]
        views += [
            (self.names.of(it) or name, self.recorder.buffers.part(it)) for name, it in self._choice.also
        ]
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
            [(name, self._if_set(it)) for name, it in scope.items() if type(it) is torch.Tensor]
            for scope in reversed(scopes)
        )
        for candidates in (operands, *variables):
            if bad := [(name, view) for name, view in candidates if view is not None and any_bad([view])]:
                return bad
        return []

    def _if_set(self, tensor: Any) -> View | None:
        """An output that the error has kept from being written may hold anything."""
        view = self.recorder.buffers.part(tensor)
        return None if view is not None and view.buffer.was_empty and not view.buffer.writes else view

    def alive(self) -> list[View]:
        """What the run has written, and something still holds."""
        buffers = (it for it in self.recorder.buffers.all if it.writes and it.storage() is not None)
        return [View(buffer, layout) for buffer in buffers for layout in buffer.writes]

    @internals.unobserved
    def may_have_failed(self) -> bool:
        """False only if a replay would find nothing. Most steps are cleared without a search for names."""
        screening, buffers, only = self.recorder.screening, self.recorder.buffers, self._choice.only
        assert screening is not None

        def any_unexcused(views: Iterable[View | None]) -> bool:
            return any_bad(view for view in views if view not in self.finite and not screening.excuse(view))

        read_out = (view for view in self.recorder.bad_readouts if not screening.excuse(view))
        if screening.fired() or any(view.buffer not in self.excused for view in read_out):
            return True
        if self.unexplained_numbers or self._at_the_error():
            return True
        views = [buffers.part(tensor) for _, tensor in (*self.outputs, *self._choice.also)]
        views += [view for view in self.alive() if only is None or view.buffer in only]
        if not any_unexcused(views):
            return False
        bad = [buffer for buffer in self._written if any_unexcused(View(buffer, it) for it in buffer.writes)]
        return any_unexcused(view for _, view in self._results(bad))
