"""The time that a proof may take."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real

from nanpass.errors import InputError


class OutOfTime(Exception):
    pass


class Budget:
    def __init__(self, seconds: object) -> None:
        if isinstance(seconds, bool) or not isinstance(seconds, Real) or not 0 < float(seconds) < math.inf:
            raise InputError(f"seconds must be a positive number, not {seconds!r}")
        self.seconds = float(seconds)
        self._end = math.inf

    def start(self) -> None:
        self._end = time.monotonic() + self.seconds

    def tick(self, *_: object) -> None:
        """Also an `Observer`."""
        if time.monotonic() > self._end:
            raise OutOfTime

    @contextmanager
    def share(self, part: float) -> Iterator[None]:
        """The block is left once it has taken that part of the remaining time."""
        end, now = self._end, time.monotonic()
        self._end = now + (end - now) * part
        try:
            yield
        except OutOfTime:
            pass
        finally:
            self._end = end
