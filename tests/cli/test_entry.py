import numpy as np
import pytest


def function(name, value, visibility=""):
    return f"""func.func {visibility} @{name}() -> i32 {{
      %0 = arith.constant {value} : i32
      return %0 : i32
    }}\n"""


def module(*parts, name=""):
    return f"module {name} {{\n{''.join(parts)}}}\n"


CHUNKS = function("main", 1) + "// -----\n" + function("main", 2)


@pytest.mark.parametrize(
    ("model", "flags", "value"),
    [
        (function("other", 1) + function("main", 2), [], 2),
        (function("helper", 1, "private") + function("forward", 2), [], 2),
        (function("helper", 1, "private"), [], 1),
        ("func.func private @declared()\n" + function("forward", 2), [], 2),
        (module(module(module(function("forward", 3)))), [], 3),
        (module(module(function("main", 1)), function("main", 2)), [], 2),
        (function("helper", 1, "private") + "// -----\n" + function("main", 2), [], 2),
        (function("main", 1) + function("helper", 2, "private"), ["--entry", "helper"], 2),
        (function("main", 1) + function("other", 2), ["--entry", "@other"], 2),
        (function('"größe"', 4), ["--entry", "größe"], 4),
        (module(function("f", 1), name="@a") + module(function("f", 2), name="@b"), ["--entry", "b::f"], 2),
        (CHUNKS, ["--entry", "2::main"], 2),
    ],
)
def test_the_entry_is_found(nanpass_run, model, flags, value):
    assert nanpass_run(*flags, "--outputs", "out.npz", model=model).status == 0
    assert np.load("out.npz")["out0"] == value


@pytest.mark.parametrize(
    ("model", "flags", "phrases"),
    [
        ("", [], ["no function"]),
        ("func.func private @main()", [], ["no function"]),
        (function("f", 1) + function("g", 2), [], ["--entry", "f, g"]),
        (function("forward", 1), ["--entry", "forwrd"], ["did you mean forward?"]),
        (function("forward", 1), ["--entry", "main"], ["no function is called main", "forward"]),
        (CHUNKS, [], ["1::main, 2::main"]),
    ],
)
def test_no_entry_is_guessed(nanpass_run, model, flags, phrases):
    assert nanpass_run(*flags, model=model).is_refusal(*phrases)


def test_a_token_takes_no_input_and_a_tuple_one_for_each_part(nanpass_run):
    pair = "tuple<tensor<i32>, tensor<f32>>"
    model = f"""func.func @main(%token: !stablehlo.token, %pair: {pair}) -> tensor<f32> {{
      %0 = "stablehlo.get_tuple_element"(%pair) <{{index = 1 : i32}}> : ({pair}) -> tensor<f32>
      return %0 : tensor<f32>
    }}"""
    np.savez("in.npz", np.int32(1), np.float32(2))
    assert nanpass_run("--inputs", "in.npz", "--outputs", "out.npz", model=model).status == 0
    assert np.load("out.npz")["out0"] == 2
