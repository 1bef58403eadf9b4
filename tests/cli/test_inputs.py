import io
import os
import pickle
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import nanpass
from nanpass.scalars.elements import FLOATS


def identity(*types, names=None):
    places = [f' loc("{name}")' for name in names] if names else [""] * len(types)
    arguments = ", ".join(f"%arg{i}: {type_}{place}" for i, (type_, place) in enumerate(zip(types, places)))
    values, results = ", ".join(f"%arg{i}" for i in range(len(types))), ", ".join(types)
    return f"func.func @main({arguments}) -> ({results}) {{\n  return {values} : {results}\n}}\n"


MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    ("type_", "array"),
    [
        ("tensor<2x3xf32>", np.asfortranarray(MATRIX)),
        ("tensor<2x3xf32>", MATRIX.astype(">f4")),
        ("tensor<2x3xi32>", np.asfortranarray(MATRIX.astype(">i4"))),
        ("tensor<2xcomplex<f32>>", np.array([1 + 2j, 3j], ">c8")),
        ("tensor<?x3xf32>", MATRIX),
        ("memref<2x3xf32>", MATRIX),
        ("tensor<f32>", np.float32(2.5)),
        ("f64", np.float64(2.5)),
        ("index", np.int64(7)),
        ("tensor<0x3xf32>", MATRIX[:0]),
        ("tensor<2xi1>", np.array([True, False])),
    ],
)
def test_any_layout_arrives_as_the_same_values(echo, save, type_, array):
    save("in.npz", array)
    (received,), notices = echo(identity(type_), "in.npz")
    np.testing.assert_array_equal(received, array.astype(array.dtype.newbyteorder("=")), strict=True)
    assert notices == ""


@pytest.mark.parametrize("key", ["arg{}", "arr_{}", "out{}", "n{}"])
def test_keys_are_matched_by_number_or_name_and_not_by_order(echo, key):
    np.savez("in.npz", **dict(sorted((key.format(i), np.int32(i)) for i in range(12))))
    received, _ = echo(identity(*["i32"] * 12, names=[f"n{i}" for i in range(12)]), "in.npz")
    assert received == list(range(12))


def test_npy_files_from_a_glob_are_taken_by_number(echo):
    for i in range(12):
        np.save(f"arg{i}.npy", np.int32(i))
    assert echo(identity(*["i32"] * 12), *sorted(os.listdir()))[0] == list(range(12))
    assert echo(identity("i32", "i32"), "arg1.npy", "arg0.npy")[0] == [1, 0]


def test_positions_and_names_mix_and_a_spare_key_is_mentioned(echo):
    np.savez("in.npz", np.int32(1), y=np.int32(2), label=np.int32(3))
    received, notices = echo(identity("i32", "i32", names="xy"), "in.npz")
    assert received == [1, 2] and "`label`" in notices


def test_a_key_may_be_an_ssa_name(echo):
    np.savez("in.npz", b=np.int32(2), a=np.int32(1))
    model = identity("i32", "i32").replace("%arg0", "%a").replace("%arg1", "%b")
    assert echo(model, "in.npz")[0] == [1, 2]


def test_any_key_fits_the_one_argument_that_has_no_name(echo):
    np.savez("in.npz", x=MATRIX)
    assert (echo(identity("tensor<2x3xf32>"), "in.npz")[0][0] == MATRIX).all()


@pytest.mark.parametrize("name", [name for name, dtype in FLOATS.items() if dtype.itemsize <= 2])
def test_small_floats_survive_saving_and_a_second_trip(echo, name):
    array = np.array([0.5, 1, 4], FLOATS[name])
    np.save("x.npy", array)
    model = identity(f"tensor<3x{name}>")
    echo(model, "x.npy")
    Path("out.npz").rename("again.npz")
    (received,), notices = echo(model, "again.npz")
    assert received.tobytes() == array.tobytes() and notices == ""


@pytest.mark.parametrize(
    ("element", "given", "expected", "notice"),
    [
        ("f32", np.array([0.1, -np.inf]), np.float32([0.1, -np.inf]), "converted from f64 to f32"),
        ("f16", np.array([65519.0, np.nan]), np.float16([65504, np.nan]), "converted from f64 to f16"),
        ("f32", np.array([1e-60, 0]), np.float32([0, 0]), "1 small element is zero"),
        ("f64", np.float32([1, 2]), np.array([1.0, 2]), "converted from f32 to f64"),
        ("complex<f32>", np.array([1j, 2]), np.complex64([1j, 2]), "to complex<f32>"),
        ("i32", np.array([-(2**31), 2**31 - 1]), np.int32([-(2**31), 2**31 - 1]), "from i64 to i32"),
        ("i1", np.array([0, 1]), np.array([False, True]), "from i64 to i1"),
        ("i8", np.uint8([200, 1]), np.int8([-56, 1]), "the bits of ui8"),
    ],
)
def test_another_width_is_converted_with_a_notice(echo, element, given, expected, notice):
    np.save("x.npy", given)
    (received,), notices = echo(identity(f"tensor<2x{element}>"), "x.npy")
    np.testing.assert_array_equal(received, expected, strict=True)
    assert notice in notices


@pytest.mark.parametrize(
    ("element", "given", "reason"),
    [
        ("f32", np.array([1, 1e39]), "1e+39 at index 1, which would overflow f32"),
        ("f16", np.array([-65520.0, 0]), "overflow f16"),
        ("f8E4M3FN", np.array([465.0, 0]), "overflow f8E4M3FN"),
        ("f8E4M3FN", np.array([np.inf, 0]), "f8E4M3FN cannot hold"),
        ("f8E8M0FNU", np.array([1.0, 0]), "f8E8M0FNU cannot hold"),
        ("f4E2M1FN", np.array([100.0, 0]), "overflow f4E2M1FN"),
        ("f4E2M1FN", np.array([np.nan, 0]), "f4E2M1FN cannot hold"),
        ("complex<f32>", np.array([1e39j, 0]), "overflow"),
        ("i32", np.array([0, 2**31]), "overflow i32"),
        ("ui8", np.array([0, -1]), "overflow ui8"),
        ("i1", np.array([0, 2]), "overflow i1"),
        ("i32", np.array([1.0, 2]), "the input is f64"),
        ("f32", np.array([1, 2]), "the input is i64"),
        ("f32", np.array([1j, 2]), "the input is complex<f64>"),
        ("f32", np.array(["a", "b"]), "the input is <U1"),
        ("f16", np.ones(2, ml_dtypes.bfloat16), "how NumPy saves bf16"),
        ("f4E2M1FN", np.ones(2, ml_dtypes.float8_e4m3fn), "more than 4 bits"),
        ("f8E4M3FN", np.ones(2, ml_dtypes.bfloat16), "raw 2-byte data"),
        ("f32", np.ones(3, np.float32), "shape (3,)"),
        ("f32", np.ones((2, 1), np.float32), "shape (2, 1)"),
    ],
)
def test_a_misfit_is_refused_with_the_signature(nanpass_run, element, given, reason):
    np.save("x.npy", given)
    done = nanpass_run("--inputs", "x.npy", model=identity(f"tensor<2x{element}>"))
    assert done.is_refusal(reason, f"@main(arg0: tensor<2x{element}>)")


def test_stablehlo_reads_no_unsigned_value_as_negative(nanpass_run):
    np.save("x.npy", np.uint8(200))
    model = """func.func @main(%x: tensor<i8>) -> tensor<i8> {
      %0 = "stablehlo.abs"(%x) : (tensor<i8>) -> tensor<i8>
      return %0 : tensor<i8>
    }"""
    assert nanpass_run("--inputs", "x.npy", model=model).is_refusal("overflow i8")


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ([], "got 0"),
        (["arg0"], "none is given for arg1 (bias)"),
        (["arg1", "arg2"], "a key `arg2`"),
        (["x", "bais"], "did you mean `bias`?"),
        (["x", "arg0", "bias"], "both `x` and `arg0`"),
    ],
)
def test_wrong_keys_are_refused_with_the_signature(nanpass_run, keys, reason):
    np.savez("in.npz", **dict.fromkeys(keys, np.int32(0)))
    done = nanpass_run("--inputs", "in.npz", model=identity("i32", "i32", names=["x", "bias"]))
    assert done.is_refusal(reason, "@main(arg0 (x): i32, arg1 (bias): i32)")


def test_no_inputs_points_to_the_flags(nanpass_run):
    assert nanpass_run(model=identity("f32")).is_refusal("--inputs", "--random-inputs", "arg0: f32")


@pytest.mark.parametrize("type_", ["i128", f"tensor<{'1x' * 70}f32>"])
def test_an_argument_that_no_array_fits_is_named(nanpass_run, type_):
    assert nanpass_run("--random-inputs", "0", model=identity(type_)).is_refusal("no array can")


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    "save",
    [
        lambda file, thing: np.save(file, np.array(thing, object)),
        lambda file, thing: np.savez(file, np.array(thing, object)),
        lambda file, thing: pickle.dump(thing, file),
    ],
)
def test_a_pickle_is_never_loaded(nanpass_run, save):
    with open("in", "wb") as file:
        save(file, MakesAFolder())
    assert nanpass_run("--inputs", "in", model=identity("f32")).is_refusal("pickle")
    assert not os.path.exists("unpickled")


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_file_cut_short_is_refused(nanpass_run, tmp_path, save):
    save(whole := io.BytesIO(), MATRIX)
    for length in range(0, whole.tell(), 7):
        (tmp_path / "cut").write_bytes(whole.getvalue()[:length])
        assert nanpass_run("--inputs", "cut", model=identity("tensor<2x3xf32>")).is_refusal("cut")


def test_a_changed_byte_in_an_npz_is_noticed(nanpass_run, tmp_path):
    np.savez(whole := io.BytesIO(), MATRIX)
    (tmp_path / "in.npz").write_bytes(whole.getvalue().replace(MATRIX.tobytes(), (-MATRIX).tobytes()))
    assert nanpass_run("--inputs", "in.npz", model=identity("tensor<2x3xf32>")).is_refusal("damaged")


def test_a_header_that_declares_a_huge_array_allocates_nothing(nanpass_run):
    with zipfile.ZipFile("in.npz", "w") as archive, archive.open("arg0.npy", "w") as member:
        np.lib.format.write_array_header_1_0(
            member, {"descr": "<f4", "fortran_order": False, "shape": (2**50,)}
        )
    assert nanpass_run("--inputs", "in.npz", model=identity("tensor<?xf32>")).is_refusal("declares")


def test_an_input_is_held_to_the_size_limit(nanpass_run):
    np.savez_compressed("in.npz", np.zeros(1000, np.float32))
    done = nanpass_run("--inputs", "in.npz", "--max-tensor-bytes", "1K", model=identity("tensor<?xf32>"))
    assert done.is_refusal("4,000 bytes", "1,024", "--max-tensor-bytes")


def test_the_library_warns_of_a_conversion_but_not_for_python_numbers(tmp_path, recwarn):
    (tmp_path / "model.mlir").write_text(identity("f32", "tensor<2xi8>"))
    module = nanpass.load(tmp_path / "model.mlir")
    scalar, vector = nanpass.run(module, 3, [1, 2])
    assert (scalar, scalar.dtype, vector.dtype, len(recwarn)) == (3, np.float32, np.int8, 0)
    with pytest.warns(UserWarning, match="arg0: converted from f64 to f32") as caught:
        nanpass.run(module, np.float64(3), [1, 2])
    assert caught[0].filename == __file__
    with pytest.raises(nanpass.NanpassError, match="overflow f32"):
        nanpass.run(module, 1e39, [1, 2])
    with pytest.raises(nanpass.NanpassError, match="no array"):
        nanpass.run(module, 1, [[1], 2])
