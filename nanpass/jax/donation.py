"""Brings back the arguments that a call has donated.

A copy on the device would undo the donation, and a copy to the host at each call would be slow. So a journal
starts with a host copy of one call's arguments. Of each later call it holds only those that the call before
did not take or give, such as the batch. The calls are made again from there.
"""

import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from nanpass.compare.tolerance import are_equal
from nanpass.jax import internals
from nanpass.jax.calls import StepCall
from nanpass.jax.executables import Executable
from nanpass.jax.lowering import is_deleted, on_host, own_transfers, platform_of

# A new journal is begun once the calls have taken so many times as long as the first copy did,
_TIMES_THE_COPY = 100
# or once the later copies take this many bytes, or this share of the first if that is more.
_MOST_BYTES, _MOST_SHARE = 256 << 20, 0.25
_MOST_CALLS = 10_000


class HostCopy:
    """Of one leaf."""

    def __init__(self, leaf: Any) -> None:
        self._is_array = isinstance(leaf, jax.Array)
        if not self._is_array:
            self.value = leaf.copy() if isinstance(leaf, np.ndarray) else leaf
            return
        self._type, self._original = jax.typeof(leaf), weakref.ref(leaf)
        self._place = leaf.sharding if leaf.committed else None
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        self._key_kind = jax.random.key_impl(leaf) if is_key else None
        # On a CPU, NumPy would see the very buffer, and keep it from being donated.
        self.value = on_host(leaf).copy() if platform_of([leaf]) == "cpu" else on_host(leaf)

    @property
    def nbytes(self) -> int:
        return int(getattr(self.value, "nbytes", 0))

    def leaf(self, *, may_share: bool = False) -> Any:
        """A new array like the one that was copied. With `may_share` that one itself, if it is alive."""
        if not self._is_array:
            return self.value
        if may_share and (original := self._original()) is not None and not original.is_deleted():
            return original
        array = jax.device_put(self.value.copy(), self._place)
        if self._key_kind is not None:
            return jax.random.wrap_key_data(array, impl=self._key_kind)
        return internals.weakly_typed(array) if self._type.weak_type else array


# A leaf's copy, or its position among the outputs of the call before.
Source = HostCopy | int


@dataclass(slots=True)
class Entry:
    call: StepCall
    executable: Executable
    sources: list[Source]
    before: "Entry | None"
    witnesses: dict[int, Any] = field(default_factory=dict)
    """Small outputs, such as a loss, by position. They show whether the call gives the same again."""


class Journal:
    def __init__(self) -> None:
        self._last: Entry | None = None
        self._known: dict[int, tuple[weakref.ref[Any], Source]] = {}
        """The arrays that the last call took or gave, by `id`."""
        self._calls = self._room = 0
        self._due = 0.0

    @property
    def is_full(self) -> bool:
        return self._room < 0 or self._calls >= _MOST_CALLS or time.monotonic() >= self._due

    def close(self) -> None:
        """The next call begins a new journal. The copies of arguments that never change stay."""
        self._last = None
        self._known = {key: item for key, item in self._known.items() if isinstance(item[1], HostCopy)}

    def entry(self, call: StepCall, executable: Executable) -> Entry | None:
        """Before the call is made. None if an argument cannot be copied, as when other hosts hold a part."""
        began, copied, sources = time.monotonic(), 0, []
        for leaf in call.leaves:
            known = self._known.get(id(leaf))
            if known is not None and known[0]() is leaf:
                sources.append(known[1])
            elif isinstance(leaf, jax.Array) and (leaf.is_deleted() or not leaf.is_fully_addressable):
                return None
            else:
                sources.append(copy := _copy(leaf))
                copied += copy.nbytes
        if self._last is None:
            self._calls, self._room = 0, int(max(_MOST_BYTES, _MOST_SHARE * copied)) + copied
            self._due = began + _TIMES_THE_COPY * (time.monotonic() - began)
        self._calls, self._room = self._calls + 1, self._room - copied
        return Entry(call.without_arrays(), executable, sources, self._last)

    def add(self, entry: Entry, call: StepCall, outputs: Sequence[Any]) -> None:
        """Once the call has been made."""
        donated = entry.executable.donated
        self._known = {id(array): (weakref.ref(array), at) for at, array in enumerate(outputs)}
        for at, (leaf, source) in enumerate(zip(call.leaves, entry.sources)):
            if at not in donated and isinstance(source, HostCopy) and isinstance(leaf, jax.Array):
                self._known[id(leaf)] = weakref.ref(leaf), source
        entry.witnesses = {at: outputs[at] for at in entry.executable.small_outputs}
        if entry.before is not None and entry.before.before is not None:
            entry.before.before.witnesses = {}
        self._last = entry
        if not entry.executable.is_repeatable:
            self.close()


_copy = own_transfers(HostCopy)


@own_transfers
def recover(
    entry: Entry, muted: Callable[[Executable, StepCall], Executable], real_outputs: Sequence[Any]
) -> tuple[list[HostCopy], bool]:
    """The leaves of the entry's call, and whether the calls gave what they had given before."""
    entries = [entry]
    while (before := entries[-1].before) is not None and int in map(type, entries[-1].sources):
        entries.append(before)
    outputs: Sequence[Any] = ()
    is_same = True
    for each in reversed(entries):
        donated = each.executable.donated
        if each is entry:
            copies = [HostCopy(outputs[it]) if isinstance(it, int) else it for it in each.sources]
            if len(entries) == 1 or not real_outputs or not each.executable.is_repeatable:
                break
        leaves = [
            outputs[source] if isinstance(source, int) else source.leaf(may_share=at not in donated)
            for at, source in enumerate(each.sources)
        ]
        call = each.call.with_leaves(leaves)
        outcome, _ = muted(each.executable, call).compiled(*call.arrays, **call.keyword_arrays)
        outputs = jax.tree.leaves(outcome)
        seen = enumerate(real_outputs) if each is entry else each.witnesses.items()
        is_same = is_same and all(
            is_deleted(it) or are_equal(on_host(it), on_host(outputs[at])) for at, it in seen
        )
    return copies, is_same
