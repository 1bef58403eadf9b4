"""`nanpass-opt`: reads IR, runs passes on it and prints it."""

import io
from collections.abc import Sequence

from nanpass.cli.common import FINE, Parser, add_limit_flags, limits_from, run_command
from nanpass.cli.files import whole_file


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("nanpass-opt", lambda: _main(argv))


def _main(argv: Sequence[str] | None) -> int:
    from xdsl.passes import PassPipeline
    from xdsl.transforms import get_all_passes

    from nanpass import reader
    from nanpass.reader.custom_forms import new_context
    from nanpass.transforms import PASSES

    parser = Parser("nanpass-opt", "Rewrites MLIR.")
    parser.add_argument("input", nargs="?", default="-")
    parser.add_argument("-p", "--passes", default="")
    parser.add_argument("-o", "--output-file", default="-")
    parser.add_argument("--print-op-generic", action="store_true")
    add_limit_flags(parser, ["max_region_depth"])
    arguments = parser.parse(argv)
    pipeline = PassPipeline.parse_spec(get_all_passes() | PASSES, arguments.passes)
    module = reader.load(arguments.input, limits=limits_from(arguments))
    pipeline.apply(new_context(), module)
    with whole_file(arguments.output_file) as stream:
        text = io.TextIOWrapper(stream, "utf-8")
        reader.write_text(module, text, generic=arguments.print_op_generic)
        text.detach()
    return FINE
