import errno
import json
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

import unsmear
from unsmear.cli import console
from unsmear.models.vardiff import VarDiff
from unsmear.models.weights import save as save_weights

OFFLINE = """
import sys
def forbid(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit(f"used the network: {arguments}")
sys.addaudithook(forbid)
sys.modules.update(dict.fromkeys(["accelerate", "timm", "torchmetrics", "rawpy", "pi_heif", "spandrel", "av"]))
from unsmear.cli.app import main
main()
"""


def save(path, picture):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(picture).save(path)
    return path


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def test_one_command_sharpens_a_jpeg_offline_and_without_extras(tmp_path, photo, streaked):
    Image.fromarray(streaked).save(tmp_path / "photo.jpg", quality=92)
    (tmp_path / "raw.nef").write_bytes(b"II*\0")
    command = [sys.executable, "-c", OFFLINE, "restore", "photo.jpg", "raw.nef"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "photo.restored.jpg\n"
    assert "raw.nef: rawpy is not installed: run `pip install '.[camera]'`" in done.stderr
    assert cv2.PSNR(np.asarray(Image.open(tmp_path / "photo.restored.jpg")), photo) > cv2.PSNR(streaked, photo) + 2


@pytest.mark.parametrize("words", [["--help"], ["restore", "--help"], ["models"]])
def test_help_and_models_do_not_import_torch(words):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "unsmear", *words], capture_output=True, text=True)
    assert (done.returncode, "typer" in done.stderr, " torch\n" in done.stderr) == (0, True, False)


def test_a_command_that_loads_the_compiler_ends_in_silence():
    script = "import torch._dynamo; from unsmear.cli.app import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "models"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_models_lists_provenance_and_scores(cli):
    listed = {model["name"]: model for model in json.loads(cli("models", "--json").out)}
    assert {"motion", "turbulence"} <= listed.keys()
    for model in listed.values():
        assert model["bytes"] < 12e6
        assert all(model[key] for key in ("summary", "data", "hardware", "scores"))


def test_a_batch_survives_bad_files(cli, tmp_path, patch):
    good = [f"{name}.png" for name in ("a", "b [red]", "写真", "é/ü", "é/deep/f", "g", "h")] + [
        "i.JPG",
        "j.Tiff",
        "k.bmp",
    ]
    for index, name in enumerate(good):
        save(tmp_path / "in" / name, patch[index // 3 :])
    (tmp_path / "in/bad [bold].jpg").write_bytes(b"\xff\xd8\xff\xe0 cut short")
    (tmp_path / "in/empty.png").touch()
    (tmp_path / "in/._a.png").write_text("a resource fork")
    (tmp_path / "in/notes.txt").write_text("not a picture")
    done = cli("restore", tmp_path / "in", "-o", tmp_path / "out", "--quiet")
    assert (done.code, files_in(tmp_path / "out"), len(done.out.splitlines())) == (1, sorted(good), 10)
    first, second = done.err.splitlines()
    assert "bad [bold].jpg: the file is damaged" in first
    assert "empty.png: the file is empty" in second


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_odd_bytes_in_a_name_do_not_reach_the_terminal(cli, tmp_path):
    (tmp_path / os.fsdecode(b"caf\xe9\x1b[2J\n.png")).touch()
    assert cli("restore", tmp_path).err.endswith("caf\\udce9\\x1b[2J\\n.png: the file is empty\n")


def test_a_folder_gives_a_folder_beside_it(cli, tmp_path, patch, monkeypatch):
    save(tmp_path / "trip/day/a.png", patch)
    monkeypatch.chdir(tmp_path / "trip")
    assert cli("restore", ".").code == 0
    assert files_in(tmp_path) == ["trip.restored/day/a.png", "trip/day/a.png"]


def test_results_inside_the_input_folder_are_not_restored_again(cli, tmp_path, patch):
    save(tmp_path / "a.png", patch)
    for _ in range(2):
        assert cli("restore", tmp_path, "-o", tmp_path / "out", "--overwrite").code == 0
    assert files_in(tmp_path) == ["a.png", "out/a.png"]


def test_an_existing_output_is_kept_unless_overwrite_is_given(cli, tmp_path, patch):
    source, target = save(tmp_path / "a.png", patch), tmp_path / "a.restored.png"
    target.write_text("precious")
    kept = cli("restore", source)
    assert (kept.code, "--overwrite" in kept.err, target.read_text()) == (1, True, "precious")
    assert cli("restore", source, "--overwrite").code == 0
    assert Image.open(target).size == patch.shape[1::-1]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_a_replaced_output_stays_private(cli, tmp_path, patch):
    (target := tmp_path / "b.png").touch(0o600)
    assert cli("restore", save(tmp_path / "a.png", patch), "-o", target, "--overwrite").code == 0
    assert (target.stat().st_size > 0, target.stat().st_mode & 0o777) == (True, 0o600)


def test_a_closed_subfolder_stops_no_other(cli, tmp_path, patch, monkeypatch):
    def scandir(path, real=os.scandir):
        if str(path).endswith("lost+found"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return real(path)

    save(tmp_path / "in/a.png", patch)
    (tmp_path / "in/lost+found").mkdir()
    monkeypatch.setattr(os, "scandir", scandir)  # permissions do not bind root
    done = cli("restore", tmp_path / "in", "-o", tmp_path / "out")
    assert (done.code, files_in(tmp_path / "out"), "lost+found: Permission denied" in done.err) == (1, ["a.png"], True)


@pytest.mark.parametrize("words", [["-o", "card/b.png"], ["--report", "card/new/b.html"]])
def test_a_read_only_folder_is_named_before_any_work(cli, tmp_path, patch, monkeypatch, words):
    (tmp_path / "card").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "access", lambda path, mode: str(path) != "card")
    done = cli("restore", save(tmp_path / "a.png", patch), *words)
    assert (done.code, "read-only" in done.err, files_in(tmp_path)) == (1, True, ["a.png"])


def test_uncertainty_in_a_folder_is_png_and_leaves_videos_out(tmp_path, patch):
    source, model = save(tmp_path / "in/a.jpg", patch), VarDiff([8] * 4)
    (video := tmp_path / "b.mp4").touch()
    for inputs, folder in (([source], "v1.0/"), ([source.parent], "v1.1"), ([source, video], "v1.2")):
        unsmear.restore_files(inputs, tmp_path / "out", model=model, uncertainty=f"{tmp_path}/{folder}", overwrite=True)
        assert files_in(tmp_path / folder) == ["a.png"]
    with pytest.raises(unsmear.UsageError, match="not for videos"):
        unsmear.restore_files(video, model=model, uncertainty=tmp_path / "u.png")


@pytest.mark.parametrize("globbed", [False, True])
def test_a_second_run_adds_the_uncertainty_of_pictures_that_are_restored_already(tmp_path, patch, globbed):
    source, model = save(tmp_path / "a.png", patch), VarDiff([8] * 4)
    restored = unsmear.restore(source, model=model)
    inputs = [source, restored] if globbed else [source]
    kept, shown = unsmear.restore_files(inputs, model=model, uncertainty=tmp_path / "unsure")
    assert (bool(kept.error), shown.error, files_in(tmp_path / "unsure")) == (True, None, ["a.png"])


def test_no_input_is_ever_overwritten(cli, tmp_path, patch):
    sources = [save(tmp_path / name, patch) for name in ("a.png", "a.restored.png")]
    (tmp_path / "link.png").symlink_to(sources[0])
    before = sources[0].read_bytes()
    for words in ([sources[0], "-o", tmp_path / "link.png"], [sources[0], "-o", tmp_path], [tmp_path, "-o", tmp_path]):
        assert cli("restore", *words, "--overwrite").code == 2
    assert "is one of the inputs" in cli("restore", *sources, "--overwrite").err
    assert [source.read_bytes() for source in sources] == [before, before]
    assert not (tmp_path / "a.restored.restored.png").exists()


def test_two_inputs_never_share_an_output(cli, tmp_path, patch):
    sources = [save(tmp_path / name, patch) for name in ("x/a.png", "x/a.jpg", "y/a.png")]
    done = cli("restore", *sources, "-o", tmp_path / "out", "--format", "png", "--overwrite")
    assert (done.code, "is also that of" in done.err) == (1, True)
    assert files_in(tmp_path / "out") == ["a.jpg.png", "a.png"]


def test_outputs_that_differ_only_in_case_are_not_both_written(cli, tmp_path, patch):
    done = cli("restore", save(tmp_path / "x/a.png", patch), save(tmp_path / "y/A.png", patch), "-o", tmp_path / "out")
    assert (done.code, "is also that of" in done.err, files_in(tmp_path / "out")) == (1, True, ["a.png"])


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that tells letter case apart")
def test_inputs_that_differ_only_in_case_both_get_outputs(cli, tmp_path, patch):
    for name in ("a.png", "A.png"):
        save(tmp_path / "in" / name, patch)
    assert cli("restore", tmp_path / "in", "-o", tmp_path / "out", "--strength", 0).code == 0
    assert files_in(tmp_path / "out") == ["A.png", "a.png"]


def test_an_input_that_cannot_be_reached_stops_no_other(cli, tmp_path, patch):
    done = cli("restore", tmp_path / ("x" * 300), save(tmp_path / "a.png", patch), "--strength", 0)
    assert (done.code, done.err.count("\n"), files_in(tmp_path)) == (1, 1, ["a.png", "a.restored.png"])


def test_the_report_shows_restorations_and_not_their_uncertainty(cli, tmp_path, patch):
    save_weights(VarDiff([8] * 4), model := tmp_path / "tiny.safetensors")
    words = ["--model", model, "--uncertainty", tmp_path / "u.png", "--report", tmp_path / "page.html"]
    assert len(cli("restore", save(tmp_path / "a.png", patch), *words).out.splitlines()) == 3
    assert (tmp_path / "page.html").read_text("utf-8").count('alt="After"') == 1


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["--strength", "2"], "strength"),
        (["--strength", "nan"], "strength"),
        (["--scale", "0"], "scale"),
        (["--quality", "0"], "quality"),
        (["--device", "cpu:x"], "device"),
        (["--device", "cuda:99"], "device"),
        (["--kind", "fog"], "kind"),
        (["--model", "absent"], "absent"),
        (["--model", "motion", "--steps", "5"], "steps"),
        (["-o", "b.xyz"], ".xyz"),
        (["-o", "b.png", "--format", "jpg"], "format"),
        (["--report", "a.png"], "report"),
    ],
)
def test_misuse_exits_with_2_before_any_work(cli, tmp_path, patch, monkeypatch, words, named):
    monkeypatch.chdir(tmp_path)
    done = cli("restore", save(tmp_path / "a.png", patch), *words)
    assert (done.code, named in done.err, files_in(tmp_path)) == (2, True, ["a.png"])


def test_the_time_estimate_follows_the_pace(capfd, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(console.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(console._stderr, "get_time", lambda: now[0])
    with console.progress_bar("Restoring") as advance:
        for seconds in [1] * 20 + [4] * 30:
            now[0] += seconds
            advance(0.01)
    lines = [line.replace("%,", "").split() for line in capfd.readouterr().err.splitlines()]
    paces = [(60 * int(left[2:4]) + int(left[5:])) / (100 - int(done)) for _, done, _, left, _ in lines]
    assert (paces[0], paces[-1]) == pytest.approx((1, 4), rel=0.1)


def test_a_kept_report_stops_no_picture_and_a_new_one_shows_the_whole_batch(cli, tmp_path, patch):
    (folder := tmp_path / "in").mkdir()
    Image.fromarray(patch).save(folder / "a.png")
    page = tmp_path / "page.html"
    assert cli("restore", folder, "--report", page).code == 0
    first = page.read_bytes()
    Image.fromarray(patch).save(folder / "b.png")
    assert "page.html exists and was kept" in cli("restore", folder, "--report", page).err
    assert page.read_bytes() == first and (tmp_path / "in.restored/b.png").exists()
    (tmp_path / "in.restored/a.png").write_text("mine")
    cli("restore", folder, "--report", page := tmp_path / "new.html")
    assert (page.read_text("utf-8").count('alt="After"'), page.read_text("utf-8").count("Not restored")) == (1, 1)


def test_pictures_in_other_formats_are_counted_and_named_for_what_they_are(cli, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name in ("a.png", "b.gif", "c.avif"):
        Image.new("RGB", (20, 20)).save(folder / name)
    run = cli("restore", folder)
    assert run.code == 0
    assert "left out 2 in other formats, such as b.gif" in run.err
    for name, words in ("b.gif", "it is a GIF"), ("c.avif", "it is an AVIF"):
        assert words in cli("restore", (folder / name).rename(tmp_path / "misnamed.jpg")).err
