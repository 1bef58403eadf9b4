import errno
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import nanpass
from nanpass.errors import InputError
from nanpass.files import whole_file


def write(path, data=b"new"):
    with whole_file(path) as stream:
        stream.write(data)


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
def test_a_failure_leaves_the_folder_as_it_was(tmp_path, failure):
    (old := tmp_path / "old").write_bytes(b"old")
    for path in (old, tmp_path / "new"):
        with pytest.raises(failure), whole_file(path) as stream:
            stream.write(b"half")
            stream.flush()
            raise failure
    assert old.read_bytes() == b"old" and os.listdir(tmp_path) == ["old"]


def test_nothing_has_a_name_until_the_end(tmp_path):
    with whole_file(tmp_path / "new") as stream:
        stream.write(b"new")
        assert os.listdir(tmp_path) == []
    assert os.listdir(tmp_path) == ["new"]


def test_closing_the_stream_writes_nothing(tmp_path):
    with whole_file(tmp_path / "new") as stream:
        stream.close()
    assert os.listdir(tmp_path) == []


def test_a_symlink_stays_and_its_target_keeps_its_permissions(tmp_path):
    (target := tmp_path / "target").write_bytes(b"old")
    target.chmod(0o640)
    (link := tmp_path / "link").symlink_to("target")
    write(link)
    assert link.is_symlink() and target.read_bytes() == b"new" and target.stat().st_mode & 0o777 == 0o640


def test_a_new_file_has_the_usual_permissions(tmp_path):
    (tmp_path / "plain").touch()
    write(tmp_path / "new")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_named_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=write, args=(pipe,), daemon=True)
    writer.start()
    assert pipe.read_bytes() == b"new" and pipe.is_fifo()


@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/dev/fd/1"])
def test_redirected_standard_output_is_appended_to(tmp_path, name):
    (log := tmp_path / "log").write_bytes(b"old ")
    code = f"from nanpass.files import whole_file\nwith whole_file({name!r}) as f: f.write(b'new')"
    with log.open("ab") as stream:
        subprocess.run([sys.executable, "-c", code], stdout=stream, check=True)
    assert log.read_bytes() == b"old new"


@pytest.mark.parametrize("name", ["missing/file", "", "new/", "file/inside"])
def test_a_path_that_cannot_be_written_is_refused_before_any_work(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot write"), whole_file(f"{tmp_path}/{name}"):
        pytest.fail("the work began")


@pytest.mark.parametrize("flag", ["--outputs", "--json", "--html"])
@pytest.mark.parametrize("name", ["in.npz", "./in.npz", "link.npz"])
def test_no_output_replaces_an_input(nanpass_run, flag, name):
    np.savez("in.npz", x=np.float32(3))
    os.symlink("in.npz", "link.npz")
    model = "func.func @main(%x: f32) -> f32 { return %x : f32 }"
    assert nanpass_run("--inputs", "in.npz", flag, name, model=model).is_refusal("it is an input")
    assert np.load("in.npz")["x"] == 3


def test_a_full_disk_leaves_the_old_page_and_the_old_step(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    module = nanpass.parse("func.func @main(%x: f32) -> f32 { return %x : f32 }")
    old, new = (nanpass.explain(module, np.float32(x)) for x in (1, np.nan))
    old.to_html(tmp_path / "page.html"), old.save(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(os, "fsync", full)
    for write in (lambda: new.to_html(tmp_path / "page.html"), lambda: new.save(tmp_path)):
        with pytest.raises(InputError, match="No space left"):
            write()
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
