"""Turns text or bytecode into an xDSL module and back, without changing a bit."""

from nanpass.reader.loading import from_mlir, load, parse
from nanpass.reader.printer import to_text, write_text

__all__ = ["from_mlir", "load", "parse", "to_text", "write_text"]
