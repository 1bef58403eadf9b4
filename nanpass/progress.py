"""A line on a terminal that says what a long run is doing."""

import io
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TextIO

from nanpass.terminal import is_terminal, one_line

if TYPE_CHECKING:
    from xdsl.ir import Operation

QUIET_SECONDS, SLOW_SECONDS, _LOG_SECONDS = 1.0, 5.0, 15.0
_REDRAW_SECONDS = 0.2
_ERASE_LINE = "\r\x1b[K"


class Progress:
    """Also an `Observer`. A thread draws, so the clock moves during one long op and an op costs one count."""

    def __init__(self, stream: TextIO | None, quiet_seconds: float | None = None) -> None:
        """Without a stream it shows nothing."""
        self.stream, self._quiet = (
            stream or io.StringIO(),
            QUIET_SECONDS if quiet_seconds is None else quiet_seconds,
        )
        self.is_shown = is_terminal(self.stream)
        self.detail = ""
        """How far the activity has come."""
        self.start = time.monotonic()
        self.count = 0
        self.op: Operation | None = None

    def __call__(self, op: "Operation", *_: object) -> None:
        self.count += 1
        self.op = op

    @property
    def observers(self) -> "tuple[Progress, ...]":
        """For a run. Off a terminal there is none, so it costs nothing."""
        return (self,) if self.is_shown else ()

    @contextmanager
    def stage(self, activity: str) -> Iterator[None]:
        """The line is erased when the block ends. Print nothing inside it."""
        if not self.is_shown:
            yield
            return
        done = threading.Event()
        drawer = threading.Thread(target=self._draw_until, args=(done, activity), daemon=True)
        drawer.start()
        try:
            yield
        finally:
            done.set()
            drawer.join()

    @contextmanager
    def telling_if_slow(self, news: str) -> Iterator[None]:
        """Prints the news if the block takes long. Off a terminal, the detail follows now and then."""
        done = threading.Event()

        def tell() -> None:
            with suppress(OSError):
                if not done.wait(SLOW_SECONDS):
                    print(
                        f"{_ERASE_LINE * self.is_shown}note: {one_line(news)}", file=self.stream, flush=True
                    )
                while not self.is_shown and not done.wait(_LOG_SECONDS):
                    print(self._line(self.detail), file=self.stream, flush=True)

        teller = threading.Thread(target=tell, daemon=True)
        teller.start()
        try:
            yield
        finally:
            done.set()
            teller.join()

    def _draw_until(self, done: threading.Event, activity: str) -> None:
        has_drawn = False
        with suppress(OSError):
            while not done.wait(_REDRAW_SECONDS):
                if time.monotonic() - self.start >= self._quiet:
                    width = os.get_terminal_size(self.stream.fileno()).columns or 80
                    print(
                        _ERASE_LINE + self._line(self.detail or activity)[: width - 1],
                        end="",
                        file=self.stream,
                        flush=True,
                    )
                    has_drawn = True
            if has_drawn:
                print(_ERASE_LINE, end="", file=self.stream, flush=True)

    def _line(self, activity: str) -> str:
        line = f"[{time.monotonic() - self.start:.0f} s] {activity}"
        if self.op is not None:
            from nanpass.ir.locations import describe

            line += f": {self.count:,} ops, {describe(self.op)}"
        return one_line(line)
