"""The programs of tests/data/reports, each against the answer that its comments and `expect` give."""

import runpy

import pytest
from support import ROOT, need_module

import nanpass

PROGRAMS = sorted((ROOT / "tests" / "data" / "reports").glob("*.py"))


def is_at(marker, path, locations):
    """Whether one of the locations is the line that has the marker in its comment, if any line has."""
    comments = [line.partition("  # ")[2] for line in path.read_text("utf-8").splitlines()]
    lines = [number for number, comment in enumerate(comments, 1) if marker in comment]
    return not lines or any(f"{path.name}:{lines[0]}:" in location for location in locations)


def explained(front_end, program):
    return front_end.explain(program["f"], *program["args"])


def raised(front_end, program):
    try:
        front_end.checked(program["f"])(*program["args"])
    except nanpass.NanCheckError as error:
        return error.report
    return None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("report_on", [explained, raised])
@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_a_program_gets_its_answer(path, report_on):
    family, source = path.name.partition("_")[0], path.read_text("utf-8")
    framework = need_module(family)
    if "import transformers" in source:
        need_module("transformers")
    program = runpy.run_path(str(path))
    expected = {"severity": "error"} | program.get("expect", {})
    is_quiet = "  # healthy" in source or (report_on is raised and expected["severity"] != "error")
    if expected.get("compiled"):  # only XLA makes this NaN, and not on every processor
        result = framework.jit(program["f"])(*program["args"])
        is_quiet = report_on is explained or not framework.numpy.isnan(result).any()

    report = report_on(getattr(nanpass, family), program)
    if is_quiet:
        assert report is None or not report.fails("warning"), report
        return
    first = report.findings[0]
    assert is_at("origin", path, first.locations), report
    for field in expected.keys() & {"severity", "op", "backward"}:
        assert getattr(first, field) == expected[field], report
    assert (first.scope or "").endswith(expected.get("scope", "")), report
    assert any(expected.get("says", "") in line for line in str(report).splitlines() if " | " not in line)
    if "cause" in expected:
        assert first.cause.kind == expected["cause"] and is_at("cause", path, first.cause.locations), report
