"""Runs a list of passes as `nanpass-opt -p` does."""

from pathlib import Path

from nanpass.cli.pipeline import build_passes
from nanpass.reader import load, parse
from nanpass.reader.custom_forms import new_context


def apply_passes(source, pipeline):
    """`source` is MLIR text, a path, or a module, which stays as it is."""
    if isinstance(source, str | Path):
        module = parse(source) if isinstance(source, str) else load(source)
    else:
        module = source.clone()
    for item in build_passes(pipeline):
        item.apply(new_context(), module)
    return module
