"""Calls a function in a child process, so that a crash or a hang in native code cannot reach the user's.

The child runs this file as a script, which therefore imports nothing of nanpass. Requests and replies are
pickles on its standard input and output.
"""

import atexit
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import IO, Any, TypeAlias

_Process: TypeAlias = "subprocess.Popen[bytes]"
_SECONDS_TO_EXIT = 5
# Its standard input closes when the parent dies, however that happens.
_WATCHDOG = 'read line; [ -z "$0" ] || rm -rf -- "$0"; kill -s KILL 0'


class ChildCrashed(Exception):
    """The message names the signal or the exit status."""

    def __init__(self, status: int, stderr: str) -> None:
        super().__init__(signal.strsignal(-status) if status < 0 else f"status {status}")
        self.stderr = stderr


class _ProcessGroup:
    """The child and whatever it starts, such as a compiler. They end when this process does.

    The child cannot watch for that itself, since native code may hold Python's lock for ever. So a shell
    leads the group, waits for this process to go, removes the group's temporary files and kills the group.
    """

    def __init__(self, with_folder: bool) -> None:
        self._folder = tempfile.mkdtemp(prefix="nanpass-") if with_folder else ""
        self._watchdog = None
        if os.name == "posix" and os.path.exists("/bin/sh"):
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, self._folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.defpath},
                process_group=0,
            )

    def start(self, command: list[str], environment: dict[str, str], stderr: IO[bytes] | int) -> _Process:
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env=environment | ({"TMPDIR": self._folder} if self._folder else {}),
            process_group=self._watchdog.pid if self._watchdog else None,
        )

    def end(self) -> None:
        if self._watchdog is not None:
            with suppress(OSError), self._watchdog:
                os.killpg(self._watchdog.pid, signal.SIGKILL)
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


class ChildProcess:
    """Starts on the first call, and serves later ones until it is stopped or crashes."""

    _process: "_Process | None"
    _group: _ProcessGroup | None
    _stderr: IO[bytes] | None

    def __init__(
        self,
        module: str,
        *,
        environment: Mapping[str, str] = {},
        keep_stderr: bool = False,
        own_temporary_folder: bool = False,
    ) -> None:
        """The child calls `serve(notify, *arguments)` of `module`. `environment` holds defaults."""
        self._module, self._environment, self._keep_stderr = module, environment, keep_stderr
        self._own_temporary_folder = own_temporary_folder
        self._forget()

    def call(self, *arguments: object, on_notice: Callable[[Any], None] = lambda notice: None) -> Any:
        """What `serve` returns. Whatever it passes to `notify` before that goes to `on_notice`."""
        if self._parent != os.getpid():
            self._forget()
        with self._lock:
            try:
                return self._exchange(arguments, on_notice)
            except BaseException:  # after Ctrl-C, say, the next reply would be to this request
                self.stop()
                raise

    def stop(self) -> None:
        process, group, self._process, self._group = self._process, self._group, None, None
        if group is None or self._parent != os.getpid():
            return
        atexit.unregister(self.stop)
        group.end()
        if process is not None:
            with suppress(OSError), process:
                process.kill()
        if self._stderr is not None:
            self._stderr.close()

    def _forget(self) -> None:
        """A forked copy of this process must not share the child, or a lock that another thread held."""
        self._parent, self._lock = os.getpid(), threading.Lock()
        self._process = self._group = self._stderr = None

    def _start(self) -> _Process:
        self.stop()
        self._stderr = tempfile.TemporaryFile() if self._keep_stderr else None  # noqa: SIM115
        self._group = _ProcessGroup(self._own_temporary_folder)
        atexit.register(self.stop)
        self._process = self._group.start(
            [sys.executable, "-P", __file__, self._module],
            {**self._environment, **os.environ},
            self._stderr or subprocess.DEVNULL,
        )
        return self._process

    def _exchange(self, arguments: tuple[object, ...], on_notice: Callable[[Any], None]) -> Any:
        process, messages = self._process, list[object]([arguments])
        if process is None or process.poll() is not None:
            process = self._start()
            # The working directory, through which nanpass itself may have been found, can have changed.
            messages.insert(0, [*sys.path, os.path.dirname(os.path.dirname(__file__))])
        assert process.stdin and process.stdout
        try:
            for message in messages:
                pickle.dump(message, process.stdin)
            process.stdin.flush()
            while True:
                is_last, reply = pickle.load(process.stdout)
                if is_last:
                    return reply
                on_notice(reply)
        except (EOFError, OSError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_EXIT)
            process.kill()
            raise ChildCrashed(process.wait(), self._read_stderr()) from None

    def _read_stderr(self) -> str:
        if self._stderr is None:
            return ""
        self._stderr.seek(0)
        return self._stderr.read().decode(errors="replace")


def _main(module: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever native code prints is not a reply

    def send(is_last: bool, reply: object) -> None:
        pickle.dump((is_last, reply), replies)
        replies.flush()

    sys.path[:] = pickle.load(sys.stdin.buffer)
    serve = import_module(module).serve
    while True:
        try:
            request = pickle.load(sys.stdin.buffer)
        except EOFError:
            os._exit(0)  # tearing a native runtime down is slow, and can go wrong
        send(True, serve(lambda notice: send(False, notice), *request))


if __name__ == "__main__":
    _main(sys.argv[1])
