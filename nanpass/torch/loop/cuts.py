"""Tells when to drop a recording that no optimizer step ends, so that memory does not grow with the run."""

from threading import get_ident
from typing import Any

from nanpass.torch import internals
from nanpass.torch.record.recorder import CallRecorder
from nanpass.torch.record.stacks import Stack

_BUDGET = 8 << 20
_BYTES_OF_A_CALL = 2_000
_CALLS_BETWEEN_LOOKS = 256
# Of the tensors that a forward pass makes, autograd keeps more than this share.
_LEAST_SAVED = 0.05


class Cuts:
    """A cut hides what came before from the search for a cause. So it waits for a loop to come round."""

    def __init__(self, recorder: CallRecorder) -> None:
        self._recorder, self._thread = recorder, get_ident()
        self._node = internals.next_node_number()
        self.awaits_forward = False
        """A backward pass or an update has run, and autograd has made no node since."""
        self.restart()

    def restart(self) -> None:
        self._buffers_seen = self._next_look = self._new_bytes = self._orphaned = self._spared = 0
        self._given: list[Any] = []
        self._sites: set[object] = set()

    def note_backward(self) -> None:
        """At each op of a backward pass, which may make nodes too."""
        self.awaits_forward, self._spared = True, -1
        if get_ident() == self._thread:
            self._node = internals.next_node_number()

    def begins_forward(self) -> bool:
        """To be asked at each other op."""
        if get_ident() != self._thread:
            return False
        last, self._node = self._node, internals.next_node_number()
        if self.awaits_forward and last != self._node:
            self.awaits_forward = False
            return True
        return False

    def is_due(self, stack: Stack, begins_forward: bool) -> bool:
        if not (begins_forward or self._sites or self._spared < 0) and len(self._recorder.calls) % 4:
            return False
        weight = self._weight()
        if self._spared < 0:  # the gradients are about to be clipped and used
            self._spared = weight
        if begins_forward:
            self._spared = 0
            return weight > _BUDGET and not self._recorder.awaits_collective
        if weight - self._spared < (_BUDGET if stack.module is None else 2 * _BUDGET):
            return False
        site = id(stack.module), len(stack.frames), *((id(code), at) for code, at in stack.frames[:3])
        if site not in self._sites:
            self._sites.add(site)
            return False
        self.postpone()
        return not (self._recorder.awaits_collective or self._builds_graph())

    def postpone(self) -> None:
        self._spared, self._sites = self._weight(), set()

    def _weight(self) -> int:
        """About the bytes that only the recording keeps alive."""
        recorder, buffers = self._recorder, self._recorder.buffers.all
        for buffer in buffers[self._buffers_seen :]:
            if buffer.given is not None:
                self._given.append(buffer.given)
                self._new_bytes += buffer.given.nbytes()
        self._buffers_seen = len(buffers)
        if len(recorder.calls) >= self._next_look or self._new_bytes > max(_BUDGET, len(self._given) << 18):
            self._next_look, self._new_bytes = len(recorder.calls) + _CALLS_BETWEEN_LOOKS, 0
            self._orphaned = sum(
                storage.nbytes() for storage in self._given if not internals.tensors_on(storage)
            )
        return len(recorder.calls) * _BYTES_OF_A_CALL + recorder.copied_bytes + self._orphaned

    def _builds_graph(self) -> bool:
        """Then the recording grows no faster than the program's own memory."""
        stacks, made = self._recorder.stacks, [it for it in self._recorder.buffers.all if it.given is None]
        alive = sum(buffer.storage() is not None for buffer in made)
        return bool(
            stacks and stacks.has_graph and not self.awaits_forward and alive > _LEAST_SAVED * len(made)
        )
