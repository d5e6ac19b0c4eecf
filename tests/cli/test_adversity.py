"""A full disk, a read-only folder, no memory and signals, through the commands that write."""

import errno
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pytest
from footage import make_clip, write_ser
from PIL import Image

from unsmear.media.drafts import atomic
from unsmear.media.files import find_pictures

resource = pytest.importorskip("resource")

KILLED = """
import os, pathlib, signal, sys
from unsmear.media.drafts import atomic
with atomic(pathlib.Path("out/a.png")) as a, atomic(pathlib.Path("out/b.png")) as b:
    a.write_text("half"), b.write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(autouse=True)
def inputs(tmp_path, patch, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("in", "out"):
        Path(folder).mkdir()
    Image.fromarray(patch).save("in/a.png")
    make_clip(Path("a.mp4"), range(3))
    write_ser(Path("a.ser"), np.stack([patch] * 2), colour=100)


def written():
    return {path.as_posix(): path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


@contextmanager
def room_for(size):
    """As on a full disk, the write that crosses the limit is cut short, and only the next one fails."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(sys, "dont_write_bytecode", True)  # Python would keep a truncated .pyc
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("words", "target"),
    [
        *[
            (f"restore in/a.png --strength 0 -o out/b.{suffix}", f"out/b.{suffix}")
            for suffix in ("jpg", "png", "tif", "webp", "bmp")
        ],
        ("restore a.mp4 --strength 0 -o out/b.mp4", "out/b.mp4"),
        ("simulate motion a.mp4 --length 3 -o out/b.mp4", "out/b.mp4"),
        ("stack a.ser --no-restore -o out/b.png", "out/b.png"),
        ("stack a.ser --no-restore -o out/b.fits", "out/b.fits"),
        ("conditions in --random -o out", "out/a.npy"),
        ("pairs in --preset plain -o out", "out/blur/00000/00000.png"),
    ],
)
def test_a_full_disk_is_named_and_leaves_the_old_output_and_no_debris(cli, words, target):
    assert cli(*words.split()).code == 0
    Path("out/manifest.jsonl").write_text("")  # or pairs would delete the old ones first, as asked
    whole = written()
    with room_for(len(whole[target]) - 1):
        done = cli(*words.split(), "--overwrite", "--quiet")
    assert (done.code, done.err.count("\n"), f"cannot write {target}: File too large" in done.err) == (1, 1, True)
    assert written() == whole


def test_a_full_disk_is_named_in_training(cli, patch):
    Image.fromarray(patch).save("in/b.png")
    words = "train motion in -o out --batch 2 --crop 32 --width 0.125 --device cpu --quiet"
    with room_for(2000):
        done = cli(*words.split())
    assert (done.code, done.err) == (1, "error: cannot write out/checkpoint.pt: File too large\n")


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_disk_that_fills_under_the_curves_gets_one_line(cli, patch, monkeypatch):
    def write(_, record):
        if b"validation" in record:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tensorboard.summary.writer.record_writer.RecordWriter.write", write)
    Image.fromarray(patch).save("in/b.png")
    words = "train motion in -o out --steps 1 --batch 2 --crop 32 --width 0.125 --device cpu --quiet"
    done = cli(*words.split())
    assert (done.code, done.err) == (1, "error: No space left on device\n")


def test_stack_names_a_read_only_folder_before_any_work(cli, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: str(path) != "out")  # permissions do not bind root
    done = cli("stack", "a.ser", "-o", "out/b.png")
    assert (done.code, "out/b.png: its folder is read-only" in done.err, written()) == (1, True, {})


def test_opencv_out_of_memory_gets_one_line(cli, monkeypatch):
    def exhausted(*_):
        raise cv2.error("(-4:Insufficient memory) Failed to allocate 7200000 bytes")

    monkeypatch.setattr("unsmear.jobs.stack.fuse", exhausted)
    done = cli("stack", "a.ser", "-o", "out/b.png")
    assert (done.code, done.err.count("\n"), "not enough memory" in done.err) == (1, 1, True)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda stop: stop.name)
def test_a_signal_while_writing_leaves_the_old_output_and_no_debris(cli, monkeypatch, request, stop):
    before = signal.signal(stop, signal.default_int_handler)  # whatever the tests were started with
    request.addfinalizer(lambda: signal.signal(stop, before))
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(stop))
    Path("out/b.mp4").write_text("old")
    done = cli("simulate", "motion", "a.mp4", "--length", 3, "-o", "out/b.mp4", "--overwrite")
    assert (done.code, written()) == (128 + stop, {"out/b.mp4": b"old"})
    assert signal.getsignal(stop) is signal.default_int_handler


def test_a_killed_writer_leaves_a_hidden_draft_until_that_file_is_written_again():
    Path("out/a.png").write_text("old")
    assert subprocess.run([sys.executable, "-c", KILLED]).returncode == -signal.SIGKILL
    assert (find_pictures(Path("out")), sorted(written().values())) == ([Path("out/a.png")], [b"half", b"half", b"old"])
    with atomic(Path("out/a.png")) as draft:
        draft.write_text("new")
    assert sorted(written().values()) == [b"half", b"new"]  # the other may have a living writer
