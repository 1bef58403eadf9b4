"""Output files that appear whole or not at all. Every file that nanpass leaves is written here."""

import errno
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import combinations
from pathlib import Path
from shutil import copyfileobj
from tempfile import SpooledTemporaryFile, TemporaryDirectory, TemporaryFile
from typing import IO

from nanpass.errors import InputError

_SPOOL_BYTES = 64 << 20


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A seekable stream whose bytes reach `path` only if the block ends well. `-` is standard output.

    A file is replaced in one step, behind any symlink, and keeps its permissions. A path that cannot be
    written is refused on entry, so enter before long work. Close the stream to write nothing after all.
    """
    name = os.fspath(path)
    try:
        with _replacing(name) if _is_replaceable(name) else _spooling(name) as stream:
            yield stream
    except OSError as error:
        if isinstance(error, BrokenPipeError) or not _is_about_writing(error, name):
            raise
        where = "standard output" if name == "-" else name
        raise InputError(f"cannot write {where}: {error.strerror}") from None


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """For a caller in Python, to whom `-` is a name like any other."""
    with whole_file(os.path.abspath(path)) as stream:
        stream.write(text.encode())


def is_standard_output(name: str) -> bool:
    try:
        return name == "-" or os.path.samestat(os.stat(name), os.fstat(1))
    except OSError:
        return False


def is_one_file(first: str, second: str) -> bool:
    """Whether writing one would replace the other."""
    target = os.path.realpath(first)
    with suppress(OSError):  # one file may have names that differ in case, or be standard input
        other = os.fstat(0) if second == "-" else os.stat(second)
        if first != "-" and os.path.isfile(target) and os.path.samestat(os.stat(target), other):
            return True
    is_file = os.path.isfile(target) or not os.path.exists(target)
    return "-" not in (first, second) and is_file and target == os.path.realpath(second)


def refuse_one_target(paths: Mapping[str, str]) -> None:
    """`paths` are those that a command writes, by flag."""
    for (flag, path), (other_flag, other) in combinations(paths.items(), 2):
        if all(map(is_standard_output, (path, other))) or is_one_file(path, other):
            raise InputError(f"{flag} and {other_flag} name the same file")


def refuse_overwriting(path: str | None, kept: Iterable[str]) -> None:
    files = (name for other in kept for name in (other, other.partition("@")[2] or other))  # `2xf32=@x.bin`
    if path is not None and any(is_one_file(path, other) for other in files):
        raise InputError(f"cannot write {path}: it is an input of this run")


def write_folder(
    folder: str, contents: Mapping[str, bytes], kept: Sequence[str], files: ExitStack
) -> list[str]:
    """Gives the files' paths. They land when `files` closes, and replace none of `kept`."""
    os.makedirs(folder, exist_ok=True)
    paths = [os.path.join(folder, name) for name in contents]
    for path, data in zip(paths, contents.values()):
        refuse_overwriting(path, kept)
        files.enter_context(whole_file(path)).write(data)
    return paths


@contextmanager
def whole_files(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """A scratch folder, whose files replace those `names` in `folder` only if the block ends well.

    The last name goes first and comes last, so where that file is, all are of one set.
    """
    with TemporaryDirectory(prefix=".nanpass-", dir=folder) as scratch:
        yield Path(scratch)
        written = [path for name in names if (path := Path(scratch, name)).exists()]
        for path in written:
            with open(path, "ab") as stream:
                os.fsync(stream.fileno())
        for name in reversed(names):
            (folder / name).unlink(missing_ok=True)
        for path in written:
            path.replace(folder / path.name)


def _is_about_writing(error: OSError, name: str) -> bool:
    """The caller's block may fail on some other file."""
    return error.filename == name or error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _is_replaceable(name: str) -> bool:
    """Pipes, devices and open descriptors can only be written to."""
    if is_standard_output(name) or name.startswith(("/dev/fd/", "/proc/")) or name == "/dev/stderr":
        return False
    if not name or name.endswith(os.sep) or os.path.isdir(name):
        raise OSError(errno.EISDIR, "it names no file", name)
    try:
        return stat.S_ISREG(os.stat(name).st_mode)
    except FileNotFoundError:
        return True


@contextmanager
def _replacing(name: str) -> Iterator[IO[bytes]]:
    """The bytes wait in a file that has no name, so a process that is killed meanwhile leaves nothing."""
    target = os.path.realpath(name)
    with _failing_as(name):
        if os.path.exists(target) and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        spool = TemporaryFile(dir=os.path.dirname(target))  # noqa: SIM115
    with spool:
        yield spool
        if not spool.closed:
            with _failing_as(name):
                _replace(target, spool)


@contextmanager
def _failing_as(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error.filename = name
        raise


def _replace(target: str, spool: IO[bytes]) -> None:
    scratch = os.path.join(os.path.dirname(target), f".nanpass-{os.urandom(6).hex()}.tmp")
    try:
        with open(scratch, "xb") as stream:
            if os.path.exists(target):
                _inherit(target, scratch)
            spool.seek(0)
            copyfileobj(spool, stream)
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(scratch, target)
    finally:
        with suppress(OSError):
            os.unlink(scratch)


def _inherit(target: str, scratch: str) -> None:
    old = os.stat(target)
    with suppress(OSError, AttributeError):  # only root may give a file away, and not on Windows
        os.chown(scratch, old.st_uid, old.st_gid)
    os.chmod(scratch, stat.S_IMODE(old.st_mode))


@contextmanager
def _spooling(name: str) -> Iterator[IO[bytes]]:
    with SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        yield spool
        if spool.closed:
            return
        spool.seek(0)
        if is_standard_output(name):
            sys.stdout.flush()
            copyfileobj(spool, sys.stdout.buffer)
            sys.stdout.buffer.flush()
        else:
            with open(name, "ab") as destination:
                copyfileobj(spool, destination)
