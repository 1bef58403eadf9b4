"""Finds the user's source lines. A location in a model is no licence to print any file."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path, PureWindowsPath

from nanpass.errors import ReadError
from nanpass.ir.locations import Place
from nanpass.origins.findings import Where
from nanpass.origins.sites import call_place
from nanpass.reader.loading import read_file

_SOURCE_SUFFIXES = frozenset(
    [
        ".py",
        ".mlir",
        ".ttir",
        ".jl",
        ".c",
        ".cc",
        ".cpp",
        ".cu",
        ".h",
        ".hpp",
        ".f",
        ".f90",
        ".rs",
        ".swift",
        ".mojo",
        ".zig",
    ]
)
_LARGEST_SOURCE = 8 << 20
_FRAMEWORK = re.compile(
    r"(^|/)(site-packages|dist-packages|jax/_src|torch/(nn|_\w+|fx|export|utils)|torch_mlir|lib/python3[.\d]*)/"
    r"|/nanpass/(jax|torch|compare|compiled)[/.]|^<"
)


def is_framework(place: Place) -> bool:
    return _FRAMEWORK.search(place.file.replace("\\", "/")) is not None


def users_place(places: Sequence[Place]) -> Place | None:
    """The innermost place in the user's own code; failing that, the innermost."""
    return next((place for place in places if not is_framework(place)), next(iter(places), None))


def place_of(item: Where) -> Place | None:
    """The one place to show for it: in the source, or else in the .mlir file."""
    return source_place_of(item) or item.file_place


def source_place_of(item: Where) -> Place | None:
    """A kernel's line is shown even if the kernel is a library's."""
    return (item.is_in_kernel and call_place(item.source_places)) or users_place(item.source_places)


class Sources:
    """Source files under the given folders, the model's folder or the working directory."""

    def __init__(self, roots: Iterable[Path]) -> None:
        self._roots = list(roots)
        self._lines = cache(self._read)

    def line(self, place: Place, model: Place | None) -> str | None:
        lines = self._lines(place.file, model.file if model else None)
        if not 0 < place.line <= len(lines):
            return None
        return lines[place.line - 1].encode(errors="surrogateescape").decode(errors="replace")

    def _read(self, name: str, model: str | None) -> list[str]:
        folders = [*self._roots, *([] if model is None else [Path(model).parent]), Path()]
        try:
            roots = [folder.resolve() for folder in folders]
            for path in _candidates(name, roots):
                is_source = Path(path.name.removesuffix(".gz")).suffix.lower() in _SOURCE_SUFFIXES
                allowed = is_source and any(map(path.is_relative_to, roots))
                if allowed and path.is_file() and path.stat().st_size <= _LARGEST_SOURCE:
                    text, _ = read_file(path)
                    return re.split(r"\r\n?|\n", text) if isinstance(text, str) else []
        except (OSError, ValueError, RuntimeError, ReadError):  # no such name can be a file here
            pass
        return []


def _candidates(name: str, roots: list[Path]) -> Iterator[Path]:
    """The path as written, then ever shorter tails of it, since the model may come from another machine."""
    yield from ((root / name).resolve() for root in roots)
    parts = PureWindowsPath(name).parts
    for start in range(1, len(parts)):
        yield from (root.joinpath(*parts[start:]).resolve() for root in roots)
