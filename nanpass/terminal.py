"""Makes text from a file safe to show, decides on colour, and names an option as its reader would give it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TextIO

# C0 and C1 controls but tab and newline; line separators; bidirectional controls; lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_STYLES = {"error": "1;31", "warning": "1;33", "note": "1;36", "strong": "1", "gutter": "1;34"}
_IN_COMMAND = ContextVar("in_command", default=False)


def printable(text: str) -> str:
    r"""Spells out each character that could steer a terminal, as `\x1b`. Tabs and newlines stay."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """As `printable`, for a name or a label, which must not start a line of its own."""
    return printable(text).replace("\n", r"\n").replace("\t", r"\t")


def styled(style: str, text: str) -> str:
    """`style` is a severity, "strong" or "gutter"."""
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"


def is_terminal(stream: TextIO | None) -> bool:
    """Whether the stream is a terminal that understands escape sequences."""
    return stream is not None and not stream.closed and stream.isatty() and os.environ.get("TERM") != "dumb"


def wants_colour(stream: TextIO | None) -> bool:
    """Follows no-color.org and force-color.org."""
    return not os.environ.get("NO_COLOR") and (bool(os.environ.get("FORCE_COLOR")) or is_terminal(stream))


def option_words(flag: str, in_python: str) -> str:
    return flag if _IN_COMMAND.get() else in_python


@contextmanager
def in_command() -> Iterator[None]:
    """Messages that are made in this block name flags."""
    token = _IN_COMMAND.set(True)
    try:
        yield
    finally:
        _IN_COMMAND.reset(token)
