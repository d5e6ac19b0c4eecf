from unsmear.media.read import read_picture


def test_the_demo_restores_both_kinds_and_keeps_an_earlier_one(cli, tmp_path):
    run = cli("demo", "-o", tmp_path)
    assert (run.code, run.out) == (0, f"{tmp_path / 'index.html'}\n")
    assert (tmp_path / "index.html").read_text("utf-8").count('alt="After"') == 2
    pictures = {path.stem: read_picture(path).tensor() for path in tmp_path.glob("*.png")}
    error = {name: (picture - pictures["sharp"]).square().mean() for name, picture in pictures.items()}
    edges = {name: picture.diff().abs().mean() for name, picture in pictures.items()}
    assert error["motion.restored"] < 0.8 * error["motion"]
    assert edges["turbulence.restored"] > 1.3 * edges["turbulence"]  # the slow warp stays, so the error need not fall

    (tmp_path / "index.html").unlink()
    again = cli("demo", "-o", tmp_path)
    assert (again.code, "exists and was kept" in again.err) == (1, True)
