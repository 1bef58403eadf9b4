"""The Python functions behind a module's callbacks, and when a run on the interpreter may call them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from nanpass.errors import UnsupportedError
from nanpass.interpreter.callbacks import Host
from nanpass.interpreter.parameters import is_token
from nanpass.interpreter.tables.stablehlo import host_callbacks
from nanpass.ir.attributes import decoded
from nanpass.ir.locations import location_name
from nanpass.ir.ops import walk
from nanpass.jax import internals
from nanpass.scalars.elements import Array


class Record(NamedTuple):
    """One call, in a compiled run, of a callback that has side effects and gives data."""

    callback: int
    operands: Sequence[Array]
    results: Sequence[Array]


@dataclass(frozen=True, kw_only=True)
class _Callback:
    tokens: int
    """1 if it is ordered. It then takes and gives a token first."""
    has_side_effects: bool
    gives_data: bool
    only_prints: bool


class HostFunctions:
    def __init__(self, lowered: Any, module: ModuleOp) -> None:
        self._callbacks = {
            host_callbacks.index_of(op): _Callback(
                tokens=sum(map(is_token, op.operand_types)),
                has_side_effects=decoded(op, "has_side_effect", False),
                gives_data=not all(map(is_token, op.result_types)),
                only_prints=(location_name(op.location) or "").endswith(("debug_print", "debug_callback")),
            )
            for op in walk(module)
            if decoded(op, "call_target_name", None) in host_callbacks.TARGETS
        }
        self._compiled_calls = internals.host_callbacks(lowered)
        self._functions = list(self._compiled_calls)
        self._records: list[Record] = []
        self._lock = threading.Lock()
        self.exist = bool(self._callbacks)
        self.keep_records = False

    def for_only_run(self, index: int, operands: Sequence[Array]) -> Sequence[Array]:
        """A `Host` for a function that has not run yet. It calls all but `jax.debug`'s callbacks."""
        return () if self._callbacks[index].only_prints else self._call(index, operands)

    def for_replay(self, records: Sequence[Record]) -> Host:
        """Calls a pure callback again. One with side effects gives what it gave in the compiled run."""
        unused = list(records)

        def host(index: int, operands: Sequence[Array]) -> Sequence[Array]:
            callback = self._callbacks[index]
            if not callback.gives_data:
                return ()
            if not callback.has_side_effects:
                return self._call(index, operands)
            own = [at for at, record in enumerate(unused) if record.callback == index]
            if not own:
                raise UnsupportedError("a callback with side effects would have to run once more")
            # Devices call in no fixed order, so the operands say which call this was, if they can.
            same = (at for at in own if all(map(_same_bits, unused[at].operands, operands)))
            return unused.pop(next(same, own[0])).results

        return host

    def _call(self, index: int, operands: Sequence[Array]) -> Sequence[Array]:
        if index >= len(self._functions):
            raise UnsupportedError("this release of JAX does not give nanpass the function of a callback")
        tokens = self._callbacks[index].tokens
        results = self._functions[index](*[None] * tokens, *map(np.array, operands))
        return [np.array(result) for result in results[tokens:]]

    @cached_property
    def muted(self) -> tuple[Callable[..., Any], ...]:
        """The functions for a compiled run that has happened already. Not if `keep_records`."""
        callbacks = (self._callbacks.get(index) for index in range(len(self._functions)))
        return tuple(
            function if callback is None or callback.gives_data else partial(_only_tokens, callback.tokens)
            for function, callback in zip(self._functions, callbacks)
        )

    def mute(self) -> None:
        """To be called before the module is compiled."""
        self._compiled_calls[:] = self.muted

    def start_keeping_records(self) -> None:
        """To be called before the module is compiled."""
        for index, function in enumerate(self._functions):
            callback = self._callbacks.get(index)
            if callback is not None and callback.has_side_effects and callback.gives_data:
                self._compiled_calls[index] = partial(
                    _recorded, function, index, callback.tokens, self._records
                )
                self.keep_records = True

    @contextmanager
    def recording(self) -> Iterator[list[Record]]:
        """The list is filled as the block ends. The block must wait for its run: there is one at a time."""
        records: list[Record] = []
        with self._lock:
            try:
                yield records
            finally:
                records += self._records
                self._records.clear()


def _only_tokens(tokens: int, *args: Any) -> Any:
    return args[:tokens]


def _recorded(
    function: Callable[..., Any], index: int, tokens: int, records: list[Record], *args: Any
) -> Any:
    operands = [np.array(operand) for operand in args[tokens:]]
    results = function(*args)
    records.append(Record(index, operands, [np.array(result) for result in results[tokens:]]))
    return results


def _same_bits(first: Array, second: Array) -> bool:
    return first.tobytes() == second.tobytes()
