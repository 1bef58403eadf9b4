"""Chooses the function to run."""

from collections.abc import Iterator, Sequence

from xdsl.ir import Operation

from nanpass.errors import InputError
from nanpass.ir.attributes import decoded
from nanpass.ir.functions import is_defined_function
from nanpass.ir.ops import children, op_name
from nanpass.suggestions import did_you_mean
from nanpass.terminal import option_words

_MOST_LISTED = 12

# The names of the modules around a function, then its own. An unnamed module goes by its number.
_SymbolPath = tuple[str, ...]


def find_entry(module: Operation, name: str | None = None) -> Operation:
    """The function `name` or `module::name`; with no name, `main` or else the only public function."""
    functions = dict(_functions(module))
    if not functions:
        raise InputError("the file defines no function to run")
    wanted = "main" if name is None else name.removeprefix("@").replace("::@", "::")
    found = [op for op, path in functions.items() if f"::{'::'.join(path)}".endswith(f"::{wanted}")]
    public = [op for op in functions if decoded(op, "sym_visibility", "public") == "public"]
    if found:
        outermost = min(len(functions[op]) for op in found)
        found = [op for op in found if len(functions[op]) == outermost]
        problem = f"{len(found)} functions are called {wanted}"
    elif name is None:
        found, problem = public or list(functions), "no function is called main"
    else:
        hint = did_you_mean(wanted, (path[-1] for path in functions.values()))
        choices = _listed(public or list(functions), functions)
        raise InputError(f"no function is called {wanted}{hint or '.'} The file has {choices}")
    if len(found) > 1:
        raise InputError(
            f"{problem}; choose one with {option_words('--entry', 'entry=')}: {_listed(found, functions)}"
        )
    return found[0]


def _functions(module: Operation) -> Iterator[tuple[Operation, _SymbolPath]]:
    pending: list[tuple[Operation, _SymbolPath]] = [(module, ())]
    for scope, path in pending:
        modules = 0
        for op in children(scope):
            if is_defined_function(op):
                yield op, (*path, decoded(op, "sym_name"))
            elif op_name(op) == "builtin.module":
                modules += 1
                pending.append((op, (*path, decoded(op, "sym_name", str(modules)))))


def _listed(ops: Sequence[Operation], functions: dict[Operation, _SymbolPath]) -> str:
    paths = [functions[op] for op in ops]
    is_unique = len({path[-1] for path in paths}) == len(paths)
    names = [path[-1] if is_unique else "::".join(path) for path in paths]
    rest = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + rest
