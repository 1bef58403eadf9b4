"""The passes give TTIR that Triton compiles, with assertions that fail only in the lanes that count."""

import pytest
from pass_tools import apply_passes
from support import need_module

import nanpass
from nanpass.reader import parse, to_text

torch, triton, tl = map(need_module, ("torch", "triton", "triton.language"))
cases, tools = map(need_module, ("kernel_cases", "kernel_tools"))
ALL = "nanpass-guard-casts,nanpass-insert-checks,nanpass-lower"
# To compile the others too would take a quarter of a minute.
COMPILED = ("matmul", "described_matmul", "norm_backward", "attention", "folds", "repacked", "parting")


def text_after(text, pipeline):
    return to_text(apply_passes(text, pipeline), generic=True)


@pytest.mark.parametrize("name", cases.CASES)
def test_a_healthy_kernel_passes_its_checks_and_keeps_its_values(name, through_file, tmp_path, caplog):
    def checked(source):
        text = text_after(tools.from_front_end(source), ALL)
        assert "nanpass" not in text.partition("#loc")[0]
        if source.name in COMPILED:
            (path := tmp_path / "checked.ttir").write_text(text)
            assert "__assertfail" in tools.compiled(str(path))["ptx"]
        return text

    plain = nanpass.torch.checked(cases.CASES[name])()
    through_file(checked)
    torch.testing.assert_close(nanpass.torch.checked(cases.CASES[name])(), plain)
    assert (
        ("bounds are not known" in caplog.text) == bool(caplog.text) == (name == "rows_through_descriptors")
    )


@triton.jit
def stages(x, keep, y, q, n, B: tl.constexpr):
    rows, columns = tl.program_id(0) * 2 + tl.arange(0, 2), tl.arange(0, B)
    total = tl.zeros([2], tl.float32)
    for start in range(0, 2 * B, B):
        values = tl.load(x + rows[:, None] * 2 * B + start + columns, rows[:, None] < n, -1.0)
        logs = tl.log(values)
        total += tl.sum(tl.where(values == 7, -float("inf"), logs).exp(), 1)
    share = tl.where(total == 0, 0.0, 1 / total)
    root = tl.sqrt(total - 2)
    tl.store(q + rows, (share * 1e4).to(tl.int8), rows < n)
    tl.store(y + rows, root, tl.load(keep + rows, rows < n, 0))


def failure(through_file, pipeline, row, keep=True):
    """The last of three rows is the given one. A fourth is padding, whose logarithm is NaN."""
    through_file(lambda source: text_after(tools.compiled(source)["ttir"], pipeline))
    x, kept = torch.tensor([[100.0] * 4, [100.0] * 4, row]), torch.tensor([True, True, keep])
    try:
        nanpass.torch.explain(lambda: stages[(2,)](x, kept, torch.zeros(3), torch.zeros(3).char(), 3, 2))
    except nanpass.ProgramError as error:
        return str(error).partition("assertion failed in ")[2].partition(" at ")[0]
    return None


@pytest.mark.parametrize(
    "row, keep, words",
    [
        ([100, 7, 100, 100], True, None),
        ([7, 7, 7, 7], False, None),
        ([100, 100, 100, -3], True, "program [1], lane [0, 1]: NaN in `math.log"),
        ([100, 0, 100, 100], True, "program [1], lane [0, 1]: inf in `math.log"),
        ([100, torch.nan, 100, 100], True, "program [1], lane [0, 1]: NaN in `tt.load"),
        ([3e38, 3e38, 1, 1], True, "program [1], lane [0]: inf in `tt.reduce"),
        ([7, 7, 7, 7], True, "program [1], lane [0]: NaN in `the value of tt.store"),
    ],
    ids=str,
)
def test_an_assertion_names_the_op_in_a_loop_whose_mask_comes_after_it(through_file, row, keep, words):
    assert failure(through_file, ALL, row, keep) == words


def test_the_options_of_the_checks_hold_in_a_kernel(through_file):
    for options, row, words in [
        ("nan_only=true", [100, 0, 100, 100], None),
        ('skip="tt.load"', [100, torch.nan, 100, 100], "program [1], lane [0, 1]: NaN in `math.log"),
        ("report=all", [100, torch.inf, 100, 100], "program [1], lane [0, 1]: inf in `tt.load"),
    ]:
        assert failure(through_file, f"nanpass-insert-checks{{{options}}},nanpass-lower", row) == words


@triton.jit
def to_bytes(x, q):
    tl.store(q + tl.arange(0, 4), tl.load(x + tl.arange(0, 4)).to(tl.int8))


def test_a_guarded_cast_compiles_and_is_defined(tmp_path):
    text = tools.compiled(triton.compiler.ASTSource(to_bytes, {"x": "*fp32", "q": "*i8"}))["ttir"]
    (path := tmp_path / "guarded.ttir").write_text(text_after(text, "nanpass-guard-casts{mode=saturate}"))
    assert tools.compiled(str(path))["cubin"]
    arrays = torch.tensor([torch.nan, 300, -torch.inf, -2.5]).numpy(), [0] * 4
    assert nanpass.run(nanpass.load(path), *arrays)[0].tolist() == [0, 127, -128, -2]
    with pytest.raises(nanpass.PoisonError):
        nanpass.run(parse(text), *arrays)


def test_checks_are_inserted_once_and_stripped_whole(caplog):
    types = {"x": "*fp32", "keep": "*u1", "y": "*fp32", "q": "*i8", "n": "i32", "B": "constexpr"}
    text = tools.compiled(triton.compiler.ASTSource(stages, types, {"B": 2}))["ttir"]
    once = text_after(text, "nanpass-insert-checks")
    assert text_after(once, "nanpass-insert-checks") == once
    assert text_after(text, "nanpass-insert-checks,nanpass-strip-checks") == to_text(
        parse(text), generic=True
    )
    assert "tt.assert" not in text_after(once, "nanpass-lower{mode=status}")
    assert "a kernel cannot return a status" in caplog.text
