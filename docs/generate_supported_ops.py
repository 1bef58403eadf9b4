"""Rewrites the lists at the end of supported-ops.md from the interpreter's tables.

The names of unsupported ops come from the installed MLIR bindings, and from the page itself.
"""

import re
from importlib import import_module
from pathlib import Path
from textwrap import fill

from nanpass.interpreter.registry import rows_of
from nanpass.interpreter.tables import dialects
from nanpass.interpreter.tables.stablehlo.custom_calls import TARGETS

PAGE = Path(__file__).with_name("supported-ops.md")
MARK = "<!-- What follows is written by generate_supported_ops.py. -->\n"
BINDINGS = ("jaxlib.mlir.dialects", "iree.compiler.dialects")
# These stand outside functions, or are read by the op around them, so they need no row.
DECLARATIONS = {"builtin.module", "func.func", "memref.global", "ml_program.global", "sdy.mesh"}
DECLARATIONS |= {"util.func", "util.global", "util.initializer", "flow.executable", "flow.executable.export"}
DECLARATIONS |= {"tt.func"}
# Most of their ops belong to IREE's later stages, which the page does not list.
PARTLY_RUN = ("hal", "util")


def ops_in_bindings() -> set[str]:
    names = set()
    for module in (
        f"{package}.{dialect}" for package in BINDINGS for dialect in {*dialects()} - {*PARTLY_RUN}
    ):
        try:
            classes = vars(import_module(module)).values()
        except ImportError:
            continue
        names |= {
            cls.OPERATION_NAME for cls in classes if isinstance(getattr(cls, "OPERATION_NAME", None), str)
        }
    return names


def ops_in_page(page: str) -> set[str]:
    sections = re.findall(r"^### (\w+)\n(.*?)(?=^#|\Z)", page.partition(MARK)[2], re.MULTILINE | re.DOTALL)
    return {
        f"{dialect}.{name}"
        for dialect, text in sections
        for name in re.findall("`(.+?)`", text.partition("Not supported:")[2])
    }


def paragraph(title: str, names: set[str]) -> str:
    listed = ", ".join(f"`{name}`" for name in sorted(names, key=lambda name: (name.lower(), name)))
    return fill(f"{title}: {listed}.", 110, break_on_hyphens=False) + "\n\n" if names else ""


def updated(page: str, known_ops: set[str]) -> str:
    text = page.partition(MARK)[0] + MARK + "\n## Custom calls\n\n" + paragraph("Supported", set(TARGETS))
    text += "## Ops by dialect\n\n"
    for dialect in sorted({*dialects()} - {"triton"}):  # its one op is nanpass's own
        prefix, rows = f"{dialect}.", {name for name, row in rows_of(dialect).items() if row.runs}
        rows |= {"tt.call"} if dialect == "tt" else set()  # it is inlined
        missing = {name for name in known_ops - rows - DECLARATIONS if name.startswith(prefix)}
        text += f"### {dialect}\n\n"
        for title, names in (("Supported", rows), ("Not supported", missing)):
            text += paragraph(title, {name.removeprefix(prefix) for name in names})
    return text.rstrip() + "\n"


if __name__ == "__main__":
    before = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(updated(before, ops_in_page(before) | ops_in_bindings()), encoding="utf-8")
