"""Findings that are alike are counted, and the default text stays short."""

import json
import pickle
import random
from dataclasses import replace

import numpy as np
import pytest

import nanpass
from nanpass.errors import ProgramError
from nanpass.ir.locations import Place
from nanpass.origins.findings import Cause, Finding, Link
from nanpass.report.groups import grouped

LOG = Finding(severity="error", op="math.log", value="nan", message="log(-1) is NaN", type="f32")


def at(line, **fields):
    return replace(LOG, source_places=(Place("net.py", line, 4),), **fields)


def test_a_diverged_checkpoint_gives_a_short_text_and_a_whole_json():
    names = [f"%w{n}" for n in range(100)]
    arguments = ", ".join(f'{name}: f32 loc("{name[1:]}")' for name in names)
    types = ", ".join(["f32"] * 100)
    module = nanpass.parse(
        f"func.func @main({arguments}) -> ({types}) {{ return {', '.join(names)} : {types} }}"
    )
    report = nanpass.explain(module, *[np.float32("nan")] * 100)
    headlines = [line for line in str(report).splitlines() if line.startswith(("error", "…"))]
    assert headlines == [
        *(f"error: argument {n} (`w{n}`) holds NaN" for n in range(3)),
        "… and 97 more arguments hold NaN (`w3`, `w4`, `w5`, …); render(verbose=True) lists all",
    ]
    assert str(report).endswith("\n100 errors") and str(pickle.loads(pickle.dumps(report))) == str(report)
    assert (
        report.render(verbose=True).count("holds NaN") == len(json.loads(report.to_json())["findings"]) == 100
    )


def test_one_line_in_many_layers_is_one_group():
    findings = [at(7, scope=f"block.{n}") for n in range(48)]
    first, other = grouped([*findings[:10], at(9), *findings[10:]])
    assert first.findings == tuple(findings) and other.words == ""
    assert first.words == "47 more layers give NaN at this line (block.1, block.2, block.3, …)"
    assert grouped([at(7), at(7)])[0].words == "1 more op gives NaN at this line"


@pytest.mark.parametrize(
    "other",
    [
        at(8),
        at(7, severity="warning"),
        at(7, value="-inf"),
        at(7, backward=True),
        at(7, cause=Cause(kind="underflow", op="math.exp", message="")),
        LOG,
    ],
)
def test_findings_that_differ_stay_apart(other):
    assert [len(group.findings) for group in grouped([at(7), other, at(7)])] == [2, 1]


def test_a_different_finding_is_not_pushed_out_by_many_alike():
    report = nanpass.Report((*[at(7)] * 500, at(9, message="the other one")), None)
    assert "error: the other one\n --> net.py:9:4" in str(report)


@pytest.mark.parametrize("seed", range(40))
def test_the_default_text_is_under_80_lines_and_leads_with_the_first_finding(seed):
    pick = random.Random(seed).choice
    step = Link(event="finite", op="math.exp", value="finite", message="a step")
    cause = Cause(kind="exact", op="arith.subf", message="1 − 1 is 0", source_places=(Place("net.py", 1, 0),))
    lines = range(1, pick([2, 4, 10, 300]))
    findings = [
        at(
            pick(lines),
            message=f"finding {n}",
            chain=(step,) * pick([0, 1, 3, 25, 200]),
            cause=pick([None, cause]),
        )
        for n in range(pick([1, 3, 7, 400]))
    ]
    failure, remarks = pick([None, ProgramError("a check\nfailed")]), ("a remark",) * pick([0, 1, 5, 90])
    text = str(nanpass.Report(tuple(findings), None, failure, remarks=remarks))
    assert len(text.splitlines()) < 80 and "error: finding 0\n" in text
    assert "verbose=True" in text or all(f"error: {finding.message}\n" in text for finding in findings)
