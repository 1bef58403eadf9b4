"""The files that the flags of `nanpass-run` name."""

import argparse


def files_read(options: argparse.Namespace) -> list[str]:
    """An input may be written `@x.npy` or `2xf32=@x.bin`, as for IREE."""
    return [
        options.model,
        *options.inputs,
        *(word.partition("@")[2] for word in options.inputs if "@" in word),
    ]


def files_written(options: argparse.Namespace) -> dict[str, str]:
    """By flag."""
    paths = {
        "--outputs": options.outputs,
        "--json": options.json,
        "--html": options.html,
        "--fix": options.fix,
    }
    return {flag: path for flag, path in paths.items() if path is not None}
