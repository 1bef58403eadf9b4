"""The files that the flags of `nanpass-run` name."""

import argparse


def files_read(options: argparse.Namespace) -> list[str]:
    return [options.model, *options.inputs]


def files_written(options: argparse.Namespace) -> dict[str, str]:
    """By flag."""
    paths = {
        "--outputs": options.outputs,
        "--json": options.json,
        "--html": options.html,
        "--fix": options.fix,
    }
    return {flag: path for flag, path in paths.items() if path is not None}
