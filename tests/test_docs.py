"""Runs the code blocks of README.md and docs/*.md, each page in order, in a scratch copy of the examples.

console          `$ command` lines, then their output. With no output shown, the command must succeed.
python           shares one namespace with the page; with `>>>` it is a doctest; a `text` block right
                 after it is what it prints.
title="name"     after any language: the block is written to that file and not run.

In shown output, `...` matches any text. Other blocks (`sh`, `py`, `mlir`) are not run.
"""

import doctest
import io
import os
import re
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import ROOT, need_module, need_tool

import nanpass

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COPIED = ["examples", "dialects", "filecheck", "tests/data"]
FENCE = re.compile(r'^( *)```(\w*)(?: title="([^"]+)")?\n(.*?)^ *```$', re.MULTILINE | re.DOTALL)
COMMAND = re.compile(
    r"^\$ ((?:[^\n]*\\\n)*(?:[^\n]*<<-? ?'?(\w+)'?[^\n]*\n.*?^\2|[^\n]*))\n(.*?)(?=^\$ |\Z)",
    re.MULTILINE | re.DOTALL,
)
MODULES = {
    "jax": r"import jax|nanpass\.jax|xla",
    "torch": r"import torch|nanpass\.torch",
    "triton": r"import triton",
    "torch_mlir": r"torch_mlir|nanpass\.torch|_tosa",
    "iree.compiler": r"iree|model\.mlir",
}
TOOLS = r"\b(mlir-opt|mlir-runner|mlir-translate)\b"


@dataclass
class Block:
    language: str
    title: str | None
    text: str
    line: int
    prints: str | None = None


def blocks_of(markdown):
    blocks, end = [], 0
    for match in FENCE.finditer(markdown):
        indent, language, title, text = match.groups()
        text = re.sub(f"(?m)^{indent}", "", text)
        if language == "text" and blocks and not markdown[end : match.start()].strip():
            blocks[-1].prints = text
        blocks.append(Block(language, title, text, markdown.count("\n", 0, match.start()) + 1))
        end = match.end()
    return [block for block in blocks if block.title or block.language in ("console", "python")]


def matches(shown, actual):
    shown, actual = (re.sub(r"(?m)[ \t]+$", "", text).strip("\n") + "\n" for text in (shown, actual))
    parts = re.split(r"^ *\.\.\.\n|\.\.\.", shown, flags=re.MULTILINE)
    return re.fullmatch(".*?".join(map(re.escape, parts)), actual, re.DOTALL) is not None


def run_console(block, where):
    """One shell a block, so that `cd`, variables and `$?` carry over from one command to the next."""
    commands = COMMAND.findall(block.text)
    assert commands, f"{where}: a console block starts with `$ `"
    mark = "status=$?; printf '\\0%d\\0' $status; (exit $status)"
    script = "".join(f"{command}\n{mark}\n" for command, _, _ in commands)
    pieces = subprocess.run(
        ["bash", "-c", script], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ).stdout.decode()
    pieces = pieces.split("\0")
    for (command, _, shown), output, status in zip(commands, pieces[:-1:2], pieces[1::2], strict=True):
        is_right = matches(shown, output) if shown.strip() else status == "0"
        assert is_right, f"{where}: `{command}` exits {status} and prints\n{output}\nnot\n{shown}"


def run_python(block, where, namespace):
    if ">>> " in block.text:
        test = doctest.DocTestParser().get_doctest(block.text, namespace, where, where, 0)
        failures = []
        doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(
            test, out=failures.append, clear_globs=False
        )
        assert not failures, "".join(failures)
        namespace.update(test.globs)
        return
    source = Path(f"block_{block.line}.py").resolve()  # a real file: exporters look at their caller's source
    source.write_text(block.text, encoding="utf-8")
    with redirect_stdout(io.StringIO()) as printed:
        exec(compile(block.text, source, "exec"), namespace)
    if block.prints is not None:
        assert matches(block.prints, printed.getvalue()), f"{where} prints\n{printed.getvalue()}"


def run_page(page):
    namespace = {"__name__": "__main__"}
    for block in blocks_of(page.read_text(encoding="utf-8")):
        where = f"{page.name}:{block.line}"
        if block.title:
            Path(block.title).parent.mkdir(parents=True, exist_ok=True)
            Path(block.title).write_text(block.text, encoding="utf-8")
        elif block.language == "console":
            run_console(block, where)
        else:
            run_python(block, where, namespace)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks_of(page.read_text(encoding="utf-8"))],
    ids=lambda page: page.name,
)
def test_a_page_shows_what_its_commands_do(page, tmp_path):
    code = "".join(block.text for block in blocks_of(page.read_text(encoding="utf-8")))
    for name, pattern in MODULES.items():
        if re.search(pattern, code):
            need_module(name)
    tools = [Path(need_tool(tool)).resolve().parent for tool in set(re.findall(TOOLS, code))]
    for folder in COPIED:
        if (ROOT / folder).exists():
            shutil.copytree(ROOT / folder, tmp_path / folder, copy_function=shutil.copyfile)
    path = os.pathsep.join(map(str, [Path(sys.executable).parent, *tools, os.environ["PATH"]]))
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(tmp_path), "PYTHONUTF8": "1", "NO_COLOR": "1"}
    environment["TRITON_CACHE_DIR"] = str(tmp_path / "triton")
    # A process of its own, since a page may configure JAX or register an op.
    done = subprocess.run(
        [sys.executable, __file__, page], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_links_to_files_that_exist(page):
    prose = FENCE.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)[^)]*\)", re.sub(r"`[^`\n]*`", "", prose))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_links_to_headings_that_exist(page):
    def anchors(path):
        headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", path.read_text(encoding="utf-8")))
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if link[1] not in anchors(page.parent / (link[0] or page.name))] == []


def test_the_api_page_has_every_public_name():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text(encoding="utf-8")))
    private = ("run", "is_partial", "untraced_error")
    on_reports = [name for name in dir(nanpass.Report) if not name.startswith("_") and name not in private]
    assert {*nanpass.__all__, *nanpass.transforms.__all__, *on_reports} - words == set()


@pytest.mark.parametrize(
    ("markdown", "is_true"),
    [
        ("```console\n$ echo a; echo b\na\nb\n```", True),
        ("```console\n$ echo a; echo b\na\n```", False),
        ("```console\n$ seq 3\n1\n...\n2\n...\n```", True),
        ("```console\n$ false\n```", False),
        ("```console\n$ echo a; false\na\n$ echo $?\n1\n```", True),
        ("```console\n$ cat \\\n  <<'EOF'\n$ a\nEOF\n...a\n```", True),
        ('```mlir title="a.mlir"\nmodule\n```\n```console\n$ cat a.mlir\nmodule\n```', True),
        ("```python\nx = 1\n```\n```python\n>>> x\n2\n```", False),
        ("```python\nprint(1)\n```\n\n```text\n2\n```", False),
    ],
)
def test_an_untrue_page_is_noticed(markdown, is_true, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (page := tmp_path / "page.md").write_text(markdown)
    try:
        run_page(page)
    except AssertionError:
        assert not is_true
    else:
        assert is_true


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
