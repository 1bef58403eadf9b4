"""The flags that say which function runs, and on what."""

import argparse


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


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"the seed is a whole number from 0 up, not {text!r}")
    return int(text)
