"""What docs/architecture.md says of the source, where import-linter cannot see it."""

import ast
import re
from pathlib import Path

import pytest

import nanpass
from nanpass.interpreter.registry import rows_of
from nanpass.interpreter.rows import UNKNOWN, find_row
from nanpass.interpreter.tables import dialects

PACKAGE = Path(nanpass.__file__).parent
PAGE = Path(__file__).parents[1] / "docs" / "architecture.md"


def nodes(folder, kind):
    for path in sorted((PACKAGE / folder).rglob("*.py")):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        yield from ((path, node) for node in ast.walk(tree) if isinstance(node, kind))


def test_each_table_is_registered():
    assert [dialect for dialect in dialects() if not rows_of(dialect)] == []


def test_no_analysis_quotes_the_name_of_an_op():
    texts = {node.value for _, node in nodes("analysis", ast.Constant) if isinstance(node.value, str)}
    assert [
        text for text in texts if re.fullmatch(r"\w+\.[\w.]+", text) and find_row(text) is not UNKNOWN
    ] == []


def test_nothing_asks_which_machine_runs_it():
    tests = (ast.unparse(call) for _, call in nodes("", ast.Call))
    assert [text for text in tests if re.match(r"(isinstance|type|hasattr)\([\w.]*machine[,)]", text)] == []


@pytest.mark.parametrize("folder", ["origins", "causes", "proofs", "torch"])
def test_the_page_maps_every_file(folder):
    table = PAGE.read_text(encoding="utf-8").partition(f"| File in `{folder}/`")[2].partition("\n\n")[0]
    listed = {name for row in table.splitlines()[2:] for name in re.findall("`(.+?)`", row.split("|")[1])}
    paths = (path.relative_to(PACKAGE / folder) for path in (PACKAGE / folder).rglob("[!_]*.py"))
    assert listed == {path.with_suffix("").as_posix() for path in paths}
