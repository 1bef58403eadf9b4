import gzip
import json

import numpy as np
import pytest

import nanpass
from nanpass.reader import parse
from nanpass.report.policy import Policy

SOURCE = "def f(x):\n\tété = log(x)  # \x1b[2J\n"


def explain(location, x=-1.0, body="math.log %x", name="m.mlir", **options):
    text = f"func.func @main(%x: f32) -> f32 {{\n  %y = {body} : f32 loc({location})\n  return %y : f32\n}}"
    return nanpass.explain(parse(text, name), np.float32(x), **options)


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    (tmp_path / "project" / "net.py").write_text(SOURCE, "utf-8")
    return tmp_path / "project"


def test_the_whole_diagnostic(project):
    frames = '"/env/site-packages/lib.py":1:1 at callsite("net.py":2:9 to :15 at "train.py":7:0)'
    assert str(explain(f"callsite({frames})")) == (
        "error: log(-1) is NaN\n"
        " --> net.py:2:9\n"
        "  |\n"
        "2 |     été = log(x)  # \\x1b[2J\n"
        "  |           ^^^^^^\n"
        "  = op: math.log at m.mlir:2:8\n"
        "  = element: a scalar f32\n"
        "  = via: (1 framework frame), train.py:7\n"
        "  = then: NaN reaches result 0\n"
        "  = hint: it is truly negative; if it is a scale or a variance, make it with softplus or exp\n"
        "cause: `x` is -1\n"
        "\n"
        "1 error"
    )


@pytest.mark.parametrize(
    ("body", "x", "words"),
    [
        ("math.exp %x", 100, "exp(100) overflows f32, whose maximum is 3.4e38"),
        ("arith.divf %x, %x", 0, "0 / 0 is NaN"),
        ("math.log %x", 0, "log(0) is -inf"),
        ("arith.mulf %x, %x", -2e19, "-2e19 × -2e19 overflows f32, whose maximum is 3.4e38"),
        ("arith.subf %x, %x", -np.inf, "-inf − -inf is NaN"),
        ("math.acos %x", np.nextafter(np.float32(1), 2), "acos(1.0000001) is NaN"),
    ],
)
def test_the_cause_in_words(body, x, words):
    assert explain("unknown", x, body).findings[0].message == words


def test_a_healthy_run_is_one_line():
    assert str(explain("unknown", 1)) == "ok: no NaN, inf or bad cast affects the results"


def test_colour_is_asked_for():
    assert "\x1b[1;31merror" in explain("unknown").render(colour=True)


def test_a_model_from_another_machine_finds_its_source_under_a_root(project, monkeypatch):
    monkeypatch.chdir("/usr")
    location = r'"C:\\Users\\me\\project\\net.py":2:9'
    assert "log(x)" not in str(explain(location))
    assert "log(x)" in str(explain(location, source_roots=[project.parent]))
    assert "log(x)" in str(explain(location, name=str(project / "m.mlir")))


def test_a_location_prints_only_source_files_under_the_roots(project):
    (project.parent / "outside.py").write_text("hidden")
    (project / "notes.txt").write_text("hidden")
    (project / "link.py").symlink_to(project.parent / "outside.py")
    for name in (
        "../outside.py",
        project.parent / "outside.py",
        "notes.txt",
        "link.py",
        "a\\00b.py",
        "x" * 9999,
    ):
        assert "hidden" not in str(explain(f'"{name}":1:0'))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("name", ["m.mlir", "m.mlir.gz"])
def test_a_models_line_is_shown_however_it_was_saved(project, name, encoding):
    text = "func.func @main(%x: f32) -> f32 {\r\n%y = math.log %x : f32 // é\r\nreturn %y : f32\r\n}"
    data = text.encode(encoding)
    (project / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    shown = "\ufffd" if encoding == "latin-1" else "é"
    assert f"2 | %y = math.log %x : f32 // {shown}\n" in str(
        nanpass.explain(nanpass.load(name), np.float32(-1))
    )


def test_a_file_name_cannot_steer_the_terminal():
    assert r"--> a\x1b[2J\nb.py:1:0" in str(explain(r'"a\1B[2J\0Ab.py":1:0'))


def test_json_is_strict_and_holds_the_documented_fields():
    def refuse(constant):
        raise AssertionError(constant)

    document = json.loads(explain('"net.py":6:0').to_json(), parse_constant=refuse)
    end = {"event": "result", "op": "func.return", "value": "nan", "message": "NaN reaches result 0"}
    assert document == {
        "schema": 1,
        "failure": None,
        "spoilt": {"parameters": [], "others": ["result 0"]},
        "findings": [
            {
                "severity": "error",
                "op": "math.log",
                "value": "nan",
                "message": "log(-1) is NaN",
                "index": [],
                "locations": ["net.py:6:0", "m.mlir:2:8"],
                "chain": [end | {"locations": ["m.mlir:3:3"], "scope": None}],
                "type": "f32",
                "shape": [],
                "count": 1,
                "iterations": [],
                "stack_indices": [],
                "backward": False,
                "hint": "it is truly negative; if it is a scale or a variance, make it with softplus or exp",
                "within": None,
                "allowed": False,
                "scope": None,
                "device": None,
                "program": None,
                "cause": {
                    "kind": "exact",
                    "op": "argument",
                    "message": "`x` is -1",
                    "locations": ["m.mlir:1:1"],
                    "scope": None,
                    "path": [],
                    "value": "-1",
                    "hint": None,
                    "within": None,
                    "iterations": [],
                    "backward": False,
                    "since": None,
                    "leaders": [],
                },
                "no_cause": None,
                "folded": [],
            }
        ],
    }


@pytest.mark.parametrize("pattern", ["math.log", "net.py", "net.py:16", "src/net.py:16:0", "m.mlir:2"])
def test_allow_accepts_an_op_or_a_place(pattern):
    report = explain('"src/net.py":16:0', allow=[pattern])
    assert not report.fails("warning") and "1 of them allowed" in str(report)


@pytest.mark.parametrize("pattern", ["math.exp", "log", "t.py", "net.py:1", "net.py:160", ""])
def test_allow_accepts_nothing_else(pattern):
    assert explain('"src/net.py":16:0', allow=[pattern]).fails()


def test_attributes_give_the_layer_and_the_backward_pass():
    report = explain('"net.py":6:0', body='math.log %x {nanpass.scope = "head.norm", nanpass.backward}')
    assert (report.findings[0].scope, report.findings[0].backward) == ("head.norm", True)
    assert "= layer: head.norm" in str(report) and "the derivative of" in str(report)


def test_an_error_prints_no_escape_code_of_a_files_name():
    with pytest.raises(nanpass.NanCheckError) as raised:
        Policy().handle(explain('"\\1B[2Jnet.py":6:0'))
    with pytest.raises(nanpass.ReadError) as missing:
        nanpass.load("\x1b[2J.mlir")
    for error in (raised.value, missing.value):
        assert "\x1b" not in str(error) and r"\x1b[2J" in str(error)
