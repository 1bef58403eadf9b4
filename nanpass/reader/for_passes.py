"""`nanpass.load` and `nanpass.parse`: modules that xDSL's passes can work on too.

The commands read with `loading` itself, and so do not wait for xDSL's dialects to be imported.
"""

import os

from xdsl.dialects.builtin import ModuleOp

from nanpass.limits import Limits
from nanpass.reader import loading
from nanpass.reader.op_classes import use_xdsl_classes


def load(path: str | os.PathLike[str], *, limits: Limits | None = None) -> ModuleOp:
    """Reads MLIR text, bytecode or a StableHLO portable artifact. The path "-" is standard input."""
    return parse(*loading.read_file(path), limits=limits)


def parse(text: str | bytes, name: str = "<string>", *, limits: Limits | None = None) -> ModuleOp:
    """As `load`, from memory. Labels and messages give `name` as the file's."""
    module = loading.parse(text, name, limits=limits)
    use_xdsl_classes(module)
    return module
