"""The flags that say which function runs, on what, and where its source is."""

import argparse
import os
import re
from collections.abc import Callable

from nanpass.errors import InputError


def add_input_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument_group("what to run").add_argument
    flag(
        "--inputs",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help=".npz or .safetensors files (keys arg0, arg1, ... or the arguments' names), "
        "or for each argument a .npy or a value such as '2xf32=1 -4'",
    )
    flag(
        "--input", dest="inputs", action="append", metavar="VALUE", help="one input, as IREE's tools take it"
    )
    flag("--random-inputs", type=_seed, metavar="SEED", help="make up the inputs instead")
    flag("--entry", metavar="NAME", help="the function to run (default: main, or the only public one)")


def add_grid_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument_group("for a Triton kernel").add_argument(
        "--grid", type=_grid, metavar="X[,Y[,Z]]", help="how many programs run (default: one)"
    )


def check_input_flags(options: argparse.Namespace) -> None:
    if options.inputs and options.random_inputs is not None:
        raise InputError("give --inputs or --random-inputs, not both")


def add_source_root_flag(add_argument: Callable[..., object]) -> None:
    add_argument(
        "--source-root",
        action="append",
        default=[],
        metavar="DIR",
        help="another folder in which to look for source lines; may be repeated",
    )


def check_source_roots(options: argparse.Namespace) -> None:
    for folder in options.source_root:
        if not os.path.isdir(folder):
            raise InputError(f"--source-root: {folder} is not a folder")


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"the seed is a whole number from 0 up, not {text!r}")
    return int(text)


def _grid(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]+([,x] *[0-9]+){0,2}", text):
        raise argparse.ArgumentTypeError(
            f"a grid is one to three whole numbers, such as 8 or 4,2; not {text!r}"
        )
    return tuple(map(int, re.findall("[0-9]+", text)))
