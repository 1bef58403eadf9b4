"""Inputs as users keep them: .safetensors, IREE's values, and files that hold more than the arguments."""

import json
import sys
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support import need_module

from nanpass.scalars.elements import FLOATS


def identity(*types):
    arguments = ", ".join(f"%arg{i}: {type_}" for i, type_ in enumerate(types))
    values, results = ", ".join(f"%arg{i}" for i in range(len(types))), ", ".join(types)
    return f"func.func @main({arguments}) -> ({results}) {{\n  return {values} : {results}\n}}\n"


PAIR = identity("tensor<2xf32>")


def write_safetensors(path, **tensors):
    """As the format's specification lays a file out. Each tensor is its type, shape and bytes."""
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for key, (type_, shape, raw) in tensors.items():
        header[key] = {"dtype": type_, "shape": shape, "data_offsets": [len(data), len(data) + len(raw)]}
        data += raw
    text = json.dumps(header).encode()
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + data)


@pytest.mark.parametrize(
    ("stored", "element", "raw", "expected"),
    [
        ("F32", "f32", "0000803f000080c0", [1, -4]),
        ("F16", "f16", "003c00c4", [1, -4]),
        ("BF16", "bf16", "803f80c0", [1, -4]),
        ("F8_E4M3", "f8E4M3FN", "387e", [1, 448]),
        ("F8_E5M2", "f8E5M2", "3c7c", [1, np.inf]),
        ("F8_E4M3FNUZ", "f8E4M3FNUZ", "407f", [1, 240]),
        ("F8_E8M0", "f8E8M0FNU", "7f81", [1, 4]),
        ("I8", "i8", "01fc", [1, -4]),
        ("BOOL", "i1", "0100", [1, 0]),
    ],
)
def test_safetensors_of_each_type(echo, stored, element, raw, expected):
    need_module("safetensors")
    write_safetensors("in.safetensors", arg0=(stored, [2], bytes.fromhex(raw)))
    (received,), notices = echo(identity(f"tensor<2x{element}>"), "in.safetensors")
    assert received.view(FLOATS.get(element, received.dtype)).tolist() == expected and notices == ""


def test_weights_and_a_batch_may_come_in_separate_files(echo, nanpass_run):
    need_module("safetensors")
    write_safetensors("w.safetensors", arg1=("I8", [], b"\2"), packed=("F4", [2], b"\0"))
    np.savez("batch.npz", arg0=np.int8(1))
    received, notices = echo(identity("i8", "i8"), "w.safetensors", "batch.npz")
    assert received == [1, 2] and "`packed`" in notices
    np.savez("batch.npz", arg0=np.int8(1), arg1=np.int8(3))
    assert nanpass_run("model.mlir", "--inputs", "w.safetensors", "batch.npz").is_refusal("twice", "`arg1`")
    assert nanpass_run("model.mlir", "--inputs", "w.safetensors", "i8=1").is_refusal("has no key")


def test_safetensors_that_cannot_be_read(nanpass_run, monkeypatch):
    need_module("safetensors")
    write_safetensors(path := Path("in.safetensors"), arg0=("F32", [2], bytes(8)))
    path.write_bytes(path.read_bytes()[:-1])
    assert nanpass_run("--inputs", path, model=PAIR).is_refusal("in.safetensors is damaged or cut short")
    monkeypatch.setitem(sys.modules, "safetensors", None)
    assert nanpass_run("--inputs", path, model=PAIR).is_refusal("pip install 'nanpass[safetensors]'")


@pytest.mark.parametrize(
    ("type_", "word", "expected"),
    [
        ("tensor<2xf32>", "2xf32=1 -4", np.float32([1, -4])),
        ("tensor<2xf32>", "2xf32=1,-4.5e1", np.float32([1, -45])),
        ("tensor<3xf32>", "3xf32=NAN -INF .5", np.float32([np.nan, -np.inf, 0.5])),
        ("tensor<2x2xi32>", "2x2xi32=[1 2][3 4]", np.int32([[1, 2], [3, 4]])),
        ("tensor<2x2xi32>", "2x2xsi32=[[1, 2],\n [3, 4]]", np.int32([[1, 2], [3, 4]])),
        ("tensor<?x2xf16>", "3x2xf16=7", np.full((3, 2), 7, np.float16)),
        ("tensor<2xf32>", "2xf32", np.float32([0, 0])),
        ("tensor<0xf32>", "0xf32=", np.float32([])),
        ("tensor<2xi1>", "2xi1=1 0", np.array([True, False])),
        ("tensor<2xbf16>", "2xbf16=1 -4", np.array([1, -4], ml_dtypes.bfloat16).view("V2")),
        ("tensor<ui64>", "ui64=18446744073709551615", np.uint64(2**64 - 1)),
        ("tensor<f32>", "f32=2.5", np.float32(2.5)),
        # As iree-run-module reads these.
        ("tensor<4xi8>", "4xi8=0x10 010 255 -0x10", np.int8([16, 8, -1, -16])),
        ("tensor<3xf32>", "3xf32=0x10 010 0x1p-2", np.float32([16, 10, 0.25])),
        ("i32", "4294967295", np.int32(-1)),
        ("f32", "-4", np.float32(-4)),
        ("index", "9007199254740993", np.int64(2**53 + 1)),
    ],
)
def test_irees_values(echo, type_, word, expected):
    (received,), notices = echo(identity(type_), word)
    np.testing.assert_array_equal(received, expected, strict=True)
    assert notices == ""


def test_irees_flag_and_its_files(echo, nanpass_run):
    np.save("x.npy", np.float32([1, 2]))
    np.float32([3, 4]).tofile("y.bin")
    received, _ = echo(
        identity(*["tensor<2xf32>"] * 3), "@x.npy", "--input=2xf32=@y.bin", "--input", "2xf32=5"
    )
    assert np.array(received).tolist() == [[1, 2], [3, 4], [5, 5]]
    assert nanpass_run("--input=3xf32=@y.bin", model=identity("tensor<?xf32>")).is_refusal(
        "12 bytes", "holds 8"
    )
    assert nanpass_run("--input=2xf32=@y.bin", "--json", "y.bin", model=PAIR).is_refusal(
        "an input of this run"
    )


@pytest.mark.parametrize(
    ("word", "reason"),
    [
        ("2xf32=1 2 3", "has 3 elements, but its shape takes 2"),
        ("2xf32=1 two", "`two` is not a number"),
        ("2xi32=1 2.5", "`2.5` is not an integer"),
        ("2xi32=1 08", "a leading 0 means octal"),
        ("2xsi8=1 255", "overflow i8"),
        ("2xf32=1 1e39", "overflow f32"),
        ("2xf32=1 1e999", "overflow f32"),
        ("2xi8=1 300", "overflow i8"),
        ("2xfp32=1 2", "did you mean f32"),
        ("9999999999999xf32=1", "--max-tensor-bytes"),
        ("lr=high.npz", "No such file"),
    ],
)
def test_a_wrong_value_is_refused(nanpass_run, word, reason):
    assert nanpass_run("--inputs", word, model=identity("tensor<?xf32>")).is_refusal(reason)


@pytest.mark.parametrize("key", ["arg0", "x"])
def test_what_is_no_array_is_skipped_if_no_argument_needs_it(echo, key):
    np.savez("in.npz", **{key: np.float32([1, -4])}, config={"lr": 0.1})
    with zipfile.ZipFile("in.npz", "a") as archive:
        archive.writestr("notes.pkl", b"\x80")
    (received,), notices = echo(PAIR, "in.npz")
    assert received.tolist() == [1, -4] and "`config`, `notes.pkl`; ignored" in notices


@pytest.mark.parametrize(("save", "reason"), [(np.save, "after its array"), (np.savez, "several archives")])
def test_a_file_that_was_saved_to_twice_is_refused(nanpass_run, save, reason):
    with open("in", "wb") as file:
        save(file, np.float32([1, 2]))
        save(file, np.float32([1, -4]))
    assert nanpass_run("--inputs", "in", model=PAIR).is_refusal(reason)


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_duplicate_key_is_refused(nanpass_run):
    np.savez("in.npz", arg0=np.float32([1, 2]))
    with zipfile.ZipFile("in.npz", "a") as archive, archive.open("arg0.npy", "w") as member:
        np.save(member, np.float32([1, -4]))
    assert nanpass_run("--inputs", "in.npz", model=PAIR).is_refusal("two arrays with the key `arg0`")
