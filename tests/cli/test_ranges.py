import numpy as np
import pytest

import nanpass


def table(done):
    rows = done.out.partition("\n\n")[0].splitlines()
    assert rows[0].split()[:7] == ["headroom", "min", "max", "NaN", "inf", "zero", "elements"]
    return [row.split()[:9] for row in rows[1:] if row.split()[8] != "argument"]


def test_the_tightest_op_comes_first_and_a_mask_is_not_an_overflow(nanpass_run):
    model = """func.func @main(%x: T) -> (T, T, tensor<4xf32>) {
      %mask = arith.constant dense<[0.0, 0.0, 0.0, 0xFC00]> : T
      %square = arith.mulf %x, %x : T
      %masked = arith.addf %x, %mask : T
      %wide = arith.extf %square : T to tensor<4xf32>
      %exp = math.exp %masked : T
      return %square, %exp, %wide : T, T, tensor<4xf32>
    }""".replace("T", "tensor<4xf16>")
    np.save("x.npy", np.float16([0, -2, 128, 1]))
    assert table(nanpass_run("--inputs", "x.npy", "--ranges", model=model)) == [
        ["none", "0", "1", "0", "1", "1", "4", "f16", "math.exp"],
        ["4x", "0", "16384", "0", "0", "1", "4", "f16", "arith.mulf"],
        ["512x", "-2", "128", "0", "1", "1", "4", "f16", "arith.addf"],
        ["2.08e+34x", "0", "16384", "0", "0", "1", "4", "f32", "arith.extf"],
        ["-", "0", "0", "0", "1", "3", "4", "f16", "arith.constant"],
    ]


@pytest.mark.parametrize("flags", [[], ["--first"]])
def test_a_range_spans_all_iterations(nanpass_run, flags):
    model = """func.func @main(%x: f16, %zero: index, %one: index, %steps: index) -> f16 {
      %y = scf.for %i = %zero to %steps step %one iter_args(%v = %x) -> f16 {
        %next = arith.addf %v, %v : f16
        scf.yield %next : f16
      }
      return %y : f16
    }"""
    np.savez("in.npz", np.float16(1), 0, 1, 15)
    rows = table(nanpass_run("--inputs", "in.npz", "--ranges", *flags, model=model))
    assert ["2x", "2", "32768", "0", "0", "0", "15", "f16", "arith.addf"] in rows


def test_the_ops_of_a_linalg_body_are_listed(nanpass_run):
    model = """#same = affine_map<(i) -> (i)>
    func.func @main(%x: T) -> T {
      %empty = tensor.empty() : T
      %y = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel"]}
          ins(%x : T) outs(%empty : T) {
      ^body(%in: f16, %out: f16):
        %square = arith.mulf %in, %in : f16
        %root = math.sqrt %square : f16
        linalg.yield %root : f16
      } -> T
      return %y : T
    }""".replace("T", "tensor<2xf16>")
    np.save("x.npy", np.float16([3, 128]))
    rows = table(nanpass_run("--inputs", "x.npy", "--ranges", model=model))
    assert rows[0] == ["4x", "9", "16384", "0", "0", "0", "2", "f16", "arith.mulf"]
    assert "tensor.empty" not in [row[-1] for row in rows]


@pytest.mark.parametrize(
    ("op", "other", "headroom"),
    [
        ("arith.addf", [0, -65504], 65504),  # a mask, so only the 1 counts
        ("arith.mulf", [1, -32752], 1),  # no mask: the op has come this close to an overflow by itself
    ],
)
def test_the_command_and_the_report_give_one_headroom(nanpass_run, op, other, headroom):
    model = f"""func.func @main(%x: T, %y: T) -> T {{
      %z = {op} %x, %y : T
      return %z : T
    }}""".replace("T", "tensor<2xf16>")
    arrays = np.float16([1, 2]), np.float16(other)
    np.savez("in.npz", *arrays)
    (row,) = table(nanpass_run("--inputs", "in.npz", "--ranges", model=model))
    (layer,) = (row for row in nanpass.explain(nanpass.parse(model), *arrays).ranges() if not row.is_data)
    assert (row[0], row[1], layer.headroom) == (f"{headroom}x", "-65504", headroom)


SQUARE = "func.func @main(%x: f32) -> f32 {\n%y = arith.mulf %x, %x : f32\nreturn %y : f32\n}"


def test_the_headroom_in_another_type(nanpass_run):
    lines = nanpass_run("--inputs", "f32=512", "--ranges", "f16", model=SQUARE).out.splitlines()
    assert lines[0].startswith("headroom in f16") and lines[1].split()[0] == "0.25x"
    assert lines[2].split()[::9] == ["128x", "`x`"] and lines[4] == "1 of 1 layer does not fit f16"
    assert nanpass_run("model.mlir", "--ranges", "fp16").is_refusal("did you mean f16")


def test_the_model_may_follow_the_flag(nanpass_run):
    before = nanpass_run("--inputs", "f32=2", "--ranges", model=SQUARE)
    assert nanpass_run("--ranges", "model.mlir", "--inputs", "f32=2") == before and before.status == 0


@pytest.mark.parametrize("flags", [[], ["--first"], ["--allow", "arith.mulf"]])
def test_an_overflow_has_no_headroom_however_the_run_is_judged(nanpass_run, flags):
    done = nanpass_run("--inputs", "f32=1e30", "--ranges", *flags, model=SQUARE)
    assert table(done)[0][0] == "none" and done.out.splitlines()[1].endswith(": overflows")


def test_a_literal_inf_is_no_tight_row_but_an_input_of_infs_is(nanpass_run):
    model = """func.func @main(%x: f32) -> f16 {
      %least = arith.constant 0xFF800000 : f32
      %narrow = arith.truncf %least : f32 to f16
      %y = arith.truncf %x : f32 to f16
      %z = arith.maximumf %narrow, %y : f16
      return %z : f16
    }"""
    for x, headrooms in (("2", ["32752x", "32752x", "-", "-"]), ("inf", ["none", "none", "-", "-"])):
        assert [
            row[0] for row in table(nanpass_run("--inputs", f"f32={x}", "--ranges", model=model))
        ] == headrooms
