"""A fault in, before or after a kernel is named at its line, by `explain` and by `checked`."""

import inspect
import json
import pickle

import pytest
from hint_cases import IN_KERNELS, check
from support import need_module

import nanpass
from nanpass.report.diagnostic import op_words
from nanpass.report.reproducer import reproducer

torch, triton, tl, cases = map(need_module, ("torch", "triton", "triton.language", "kernel_cases"))


def line_of(function, words):
    lines, first = inspect.getsourcelines(getattr(function, "fn", function))
    (offset,) = [at for at, line in enumerate(lines) if words in line]
    return f"{inspect.getfile(getattr(function, 'fn', function))}:{first + offset}:"


def only_error(step, *args):
    report = nanpass.torch.explain(step, *args)
    (finding,) = [it for it in report.findings if it.severity != "note"]
    with pytest.raises(nanpass.NanCheckError) as raised:
        nanpass.torch.checked(step)(*args)
    assert raised.value.report.findings[0].locations[0] == finding.locations[0]
    assert finding.severity == "error"
    return finding


def assert_quiet(step, *args):
    report = nanpass.torch.explain(step, *args)
    assert not report.fails("warning"), str(report)
    return nanpass.torch.checked(step, fail_on="warning")(*args)


@triton.jit
def unit_rows(x, y, n, BLOCK: tl.constexpr, OTHER: tl.constexpr):
    row, columns = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * n + columns, columns < n, OTHER)
    squares = tl.sum(values * values)
    tl.store(y + row * n + columns, values / tl.sqrt(squares), columns < n)


def normalised(x, other=0.0, rows=None):
    y = torch.empty_like(x)
    unit_rows[rows or x.shape[1], len(x)](x, y, x.shape[2], BLOCK=8, OTHER=other)
    return y


def test_an_origin_has_its_line_its_program_its_lane_and_a_cause_from_before_the_kernel():
    def step(x):
        hidden = x.relu()
        return normalised(hidden).sum(0)

    x = torch.ones(2, 3, 5)
    x[1, 2] = -1
    finding = only_error(step, x)
    assert (finding.message, finding.op, finding.within) == ("0 / 0 is NaN", "arith.divf", "unit_rows")
    assert finding.locations[0].startswith(line_of(unit_rows, "tl.sqrt"))
    assert finding.locations[1].startswith(line_of(normalised, "unit_rows["))
    assert (finding.program, finding.index, finding.shape, finding.count) == ((2, 1), (0,), (8,), 8)
    assert finding.chain[-1].message == "NaN reaches the result at [2, 0]"
    assert finding.cause.locations[0].startswith(line_of(step, "relu"))


def test_each_form_of_the_report_has_one_programs_block():
    x = torch.ones(2, 3, 5)
    x[1, 0] = 0
    report = nanpass.torch.explain(normalised, x)
    assert "in unit_rows, in program [0, 1]" in str(report) and "row" not in report.findings[0].message
    assert json.loads(report.to_json())["findings"][0]["program"] == [0, 1]
    assert pickle.loads(pickle.dumps(report)).findings[0].program == (0, 1)
    assert "f32[8]" in report.to_html() and "f32[6, 8]" not in report.to_html()
    again = nanpass.explain(nanpass.parse(reproducer(report.findings[0])["reproducer.mlir"])).findings[0]
    assert (again.message, again.shape) == ("0 / 0 is NaN", (8,))


def test_a_nan_from_before_passes_through_only_its_own_row():
    x = torch.ones(2, 3, 5)
    x[0, 1, 4] = -1
    finding = only_error(lambda x: normalised(x.sqrt()), x)
    assert (finding.message, finding.program) == ("sqrt(-1) is NaN", None)
    assert_quiet(lambda x: normalised(x.sqrt())[:, ::2].clone(), x)


@triton.jit
def deviations(x, y, n):
    values = tl.load(x + tl.program_id(0) * n + tl.arange(0, 16), tl.arange(0, 16) < n, 0.0)
    mean = tl.sum(values) / n
    variance = tl.sum(values * values) / n - mean * mean
    tl.store(y + tl.program_id(0), variance)


def test_a_cause_inside_a_kernel_of_an_origin_after_it():
    def step(x):
        deviations[(8,)](x, variances := torch.empty(8), 12)
        return variances.sqrt()

    torch.manual_seed(0)
    cause = only_error(step, 1000 + torch.randn(8, 12) / 1000).cause
    assert cause.kind == "cancellation" and cause.locations[0].startswith(line_of(deviations, "mean * mean"))


def test_a_fault_in_a_backward_kernel_is_in_the_backward_pass_of_its_layer():
    class Norm(torch.nn.Module):
        def forward(self, x):
            return cases.LayerNorm.apply(x, torch.ones(4), 1e-30)

    net = torch.nn.Sequential(torch.nn.Identity(), Norm())
    x = torch.tensor([[1.0, 2, 3, 4], [5, 5, 5, 5]], requires_grad=True)
    finding = only_error(lambda: torch.autograd.grad(net(x), x, torch.eye(2, 4) * 1e30))
    assert (finding.backward, finding.scope, finding.within, finding.program) == (
        True,
        "1",
        "norm_backward",
        (1,),
    )
    assert op_words(finding) == "arith.mulf in norm_backward, in program [1]"


@triton.jit
def late_logs(x, y):
    total = 0.0
    for step in range(tl.program_id(0) + 1):
        if tl.program_id(0) % 2 == 1:
            total += tl.log(tl.load(x + tl.program_id(0)) - step)
    tl.store(y + tl.program_id(0), total)


def test_the_program_is_right_after_others_have_left_a_loop_or_a_branch():
    y = torch.zeros(8)
    finding = only_error(lambda x: late_logs[(8,)](x, y), torch.tensor([0.0, 9, 0, 9, 0, 4.5, 0, 9]))
    assert (finding.message, finding.program, finding.iterations) == ("log(-0.5) is NaN", (5,), (5,))


def test_a_scale_of_255_is_a_nan():
    a, b, scales = (
        torch.ones(64, 64).to(torch.float8_e4m3fn),
        torch.ones(32, 32, dtype=torch.uint8),
        cases.scales(64),
    )
    scales[40, 1] = 255
    finding = only_error(cases.scaled_product, a, scales, b, cases.scales(32))
    assert (finding.message, finding.program) == ("the bits are those of NaN in f8E8M0FNU", (1,))
    assert finding.chain[-1].message == "NaN reaches the result at [40, 0]"


# A kernel's own faults


def test_an_undefined_lane_that_is_used():
    finding = only_error(normalised, torch.ones(2, 3, 5), None)
    assert (finding.op, finding.value, finding.index, finding.count) == ("tt.load", "undefined", (5,), 3)
    assert finding.locations[0].startswith(line_of(unit_rows, "tl.load"))


@triton.jit
def quotients(x, y, out, n, THEN: tl.constexpr):
    at = tl.arange(0, 8)
    values = tl.load(x + at, at < n) // tl.load(y + at, at < n, 0)
    if THEN == "gather":
        values = tl.load(x + values, at < n)
    if THEN == "stray":
        values = tl.load(x + values)
    if THEN == "sign":
        values = tl.sum(values / tl.abs(values)) + 0 * at
    tl.store(out + at, values, at < n)


def divided(y, then):
    quotients[(1,)](torch.tensor([2, 1, 0]), y, out := torch.zeros(3), 3, then)
    return out


def test_lanes_that_are_never_stored_may_be_undefined_or_divide_by_zero():
    assert assert_quiet(divided, torch.tensor([1, 1, 2]), "gather").tolist() == [0, 1, 2]
    assert only_error(divided, torch.tensor([1, 0, 2]), "").message == "an integer is divided by 0"


@pytest.mark.parametrize("then", ["stray", "sign"])
def test_what_comes_of_an_undefined_lane_is_no_fault_of_its_own(then):
    ones, out = torch.ones(3, dtype=torch.long), torch.zeros(3)
    report = nanpass.torch.explain(lambda: quotients[(1,)](ones, ones, out, 3, then))
    assert {it.value for it in report.findings if it.severity == "error"} == {"undefined"}


@pytest.mark.parametrize("garbage", [0.0, torch.nan])
def test_an_element_that_no_program_writes(garbage):
    def step(x):
        y = torch.empty_like(x)
        with torch._C._DisableTorchDispatch():
            y.fill_(garbage)
        unit_rows[3, 1](x, y, 5, BLOCK=8, OTHER=0.0)
        return y.mean(-1)

    finding = only_error(step, torch.ones(4, 5))
    assert (finding.op, finding.index) == ("aten.empty_like", (3, 0)) and "`unit_rows`" in finding.message
    assert finding.locations[0].startswith(line_of(step, "empty_like"))


def test_an_output_may_be_filled_in_parts_or_be_used_in_part():
    def step(x, last):
        y = torch.empty(5, 5)
        y[0] = 7
        for row in (1, 2):
            unit_rows[1, 1](x, y[row], 5, BLOCK=8, OTHER=0.0)
        return y[:last].sum()

    assert assert_quiet(step, torch.ones(5), 3) == pytest.approx(35 + 2 * 5**0.5)
    assert only_error(step, torch.ones(5), 4).index == (3, 0)


def test_an_atomic_on_memory_that_was_never_set():
    def step(make):
        sums, others = make(5), (torch.zeros(5), torch.zeros(6, dtype=torch.int32))
        cases.gathered[(2,)](torch.ones(20), torch.arange(20) % 5, sums, *others, 20)
        return sums

    assert assert_quiet(step, torch.zeros).tolist() == [4] * 5
    assert (
        only_error(step, torch.empty).message == "an element of this aten.empty is used before it is written"
    )


@triton.jit
def copy(x, y, start, step, n):
    at = tl.program_id(0) * 4 + tl.arange(0, 4)
    tl.store(y + at, tl.load(x + start + at * step, at < n), at < n)


@pytest.mark.parametrize(
    "source, target, start, words",
    [
        (slice(2, 8), slice(8), 0, "reads outside `x`, at offset 6; its last element is at 5"),
        (slice(2, 12), slice(8), -2, "reads outside `x`, at offset -2"),
        (
            slice(0, 16, 2),
            slice(8),
            0,
            "reads outside `x`, at offset 1; with strides of (2,), no element lies there",
        ),
        (slice(0), slice(8), 0, "reads outside `x`, at offset 0; it is empty"),
        (slice(8), slice(2, 7), 0, "writes outside `y`, at offset 5; its last element is at 4"),
    ],
)
def test_an_access_outside_its_tensor_even_within_its_storage(source, target, start, words):
    x, y = torch.ones(16), torch.zeros(16)
    finding = only_error(lambda: copy[(2,)](x[source], y[target], start, 1, 8))
    assert (finding.message, finding.value) == (f"the kernel {words}", "out-of-bounds")
    assert not y[: target.start or 0].any() and not y[target.stop :].any()


@triton.jit
def counted(x, y):
    tl.store(y + tl.program_id(0) + 1, tl.load(x + tl.program_id(0)) + 1)


def test_programs_that_depend_on_each_other_run_in_order_and_get_a_warning():
    x = torch.zeros(6)
    (finding,) = nanpass.torch.explain(lambda: counted[(5,)](x, x)).findings
    assert (finding.severity, finding.value, finding.program) == ("warning", "race", (1,))
    assert x.tolist() == [0, 1, 2, 3, 4, 5]
    assert_quiet(lambda: counted[(5,)](x[1:], x))  # each program has its own element


@triton.jit
def running_sums(scores, keep, y, IS_GUARDED: tl.constexpr):
    rows = tl.arange(0, 2)
    top, total = tl.full([2], -float("inf"), tl.float32), tl.zeros([2], tl.float32)
    for start in range(0, 8, 4):
        at = rows[:, None] * 8 + start + tl.arange(0, 4)
        block = tl.where(tl.load(keep + at), tl.load(scores + at), -float("inf"))
        new_top = tl.maximum(top, tl.max(block, 1))
        shift = tl.where(new_top == -float("inf"), 0.0, new_top) if IS_GUARDED else new_top
        total, top = total * tl.exp(top - shift) + tl.sum(tl.exp(block - shift[:, None]), 1), new_top
    tl.store(y + rows, total)


def summed(is_guarded):
    keep = torch.arange(8) >= torch.tensor([[0], [5]])
    running_sums[(1,)](torch.ones(2, 8), keep, y := torch.empty(2), is_guarded)
    return y


def test_a_block_that_is_wholly_masked_is_one_fault():
    finding = only_error(summed, False)
    assert len(finding.folded) == 1
    assert {it.message for it in (finding, *finding.folded)} == {
        "-inf − -inf is NaN",
        "-inf − -inf: every element of this row is masked in this block",
    }


def copied(x, step=1, n=6):
    copy[(2,)](x, y := torch.zeros(8), 0, step, n)
    return y[:6]


def added(is_in_place):
    x = torch.arange(3.0) * 5
    counted[(2,)](x, y := x if is_in_place else x.clone())
    return y


ONES, SIX = torch.ones(1, 2, 4), torch.arange(6.0)
MENDS = {
    "masked_lane": (lambda: normalised(ONES, None), lambda: normalised(ONES, 0.0), 0.5),
    "not_stored": (lambda: normalised(ONES, rows=1), lambda: normalised(ONES, rows=2), 0.5),
    "out_of_bounds": (lambda: copied(SIX, n=8), lambda: copied(SIX), SIX),
    "between_strides": (lambda: copied(torch.ones(12)[::2]), lambda: copied(torch.ones(12)[::2], step=2), 1),
    "race": (lambda: added(True), lambda: added(False), [0, 1, 6]),
    "block_masked": (lambda: summed(False), lambda: summed(True), [8, 3]),
}


@pytest.mark.parametrize("name", sorted(IN_KERNELS))
def test_the_advice_mends_the_kernel(name):
    broken, mended, right = MENDS[name]
    check(nanpass.torch.explain, name, broken, mended, (), torch.as_tensor(right).numpy())
