"""Has Triton's bindings print TTIR in generic form. For a file, that is done in the reader's child process.

It stands outside `reader/` so that the child starts without importing xDSL.
"""

import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

_MARK = "printed_by_nanpass"
_ALIAS = re.compile(r"^(#loc\d*) = (loc\(.*\))$", re.MULTILINE)


def generic_form(module: Any, context: Any) -> str:
    """The bindings have no switch for this. But MLIR prints so what does not verify, as the mark does not."""
    from triton._C.libtriton import ir

    module.set_attr(_MARK, ir.builder(context).get_bool_attr(True))
    return re.sub(rf" \{{{_MARK} = true\}}|{_MARK} = true, |, {_MARK} = true", "", module.str())


def serve(notify: object, package: str, data: bytes, outline: bool) -> tuple[bool, bytes | str]:
    """As `mlir_bindings.serve`. Triton reads only files, and complains only on standard error."""
    try:
        from triton._C.libtriton import ir
    except Exception as error:
        return False, f"cannot import {package}: {error}"
    os.environ.pop("USE_IR_LOC", None)
    ir.load_dialects(context := ir.context())
    with TemporaryDirectory() as folder, TemporaryFile() as complaints:
        (path := Path(folder, "kernel.ttir")).write_bytes(data)
        usual = os.dup(2)
        os.dup2(complaints.fileno(), 2)
        try:
            text = generic_form(ir.parse_mlir_module(str(path), context), context).replace(str(path), "-")
        except RuntimeError as error:
            complaints.seek(0)
            return False, complaints.read().decode(errors="replace").replace(str(path), "-") or str(error)
        finally:
            os.dup2(usual, 2)
            os.close(usual)
    if outline:
        aliases = dict(_ALIAS.findall(text))
        text = re.sub(r"loc\((#loc\d*)\)$", lambda match: aliases[match[1]], text, flags=re.MULTILINE)
    return True, text.encode()
