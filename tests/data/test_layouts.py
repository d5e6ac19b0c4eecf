import pytest

from unsmear.data.layouts import find_pairs
from unsmear.errors import UnsmearError, UsageError

REALBLUR = {"J": "RealBlur-J_ECC_IMCORR_centroid_itensity_ref", "R": "RealBlur-R_BM3D_ECC_IMCORR_centroid_itensity_ref"}


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def listed(root, split):
    pairs = find_pairs(root, split).pairs
    return [(pair.blur.relative_to(root).as_posix(), pair.sharp.relative_to(root).as_posix()) for pair in pairs]


def scenes(root, split="train"):
    contents = find_pairs(root, split)
    return [item.scene for item in contents.pairs or contents.sharp]


@pytest.mark.parametrize(("blur", "sharp"), [("blur", "sharp"), ("input", "target")])
@pytest.mark.parametrize("split", ["train", "test"])
def test_plain_pairs_match_across_extensions_and_name_the_rest(tmp_path, blur, sharp, split):
    pairs = [(f"{blur}/a.1.png", f"{sharp}/a.1.jpg"), (f"{blur}/süd/a.png", f"{sharp}/süd/a.png")]
    lonely = [f"{blur}/a.2.png", f"{sharp}/a.png"]
    touch(tmp_path, *pairs[0], *pairs[1], *lonely, "restored/a.1.png", f"{blur}/.hidden.png")
    contents = find_pairs(tmp_path, split)
    assert listed(tmp_path, split) == pairs
    assert [pair.name for pair in contents.pairs] == ["a.1.png", "süd/a.png"]
    assert contents.unmatched == [tmp_path / name for name in lonely]
    assert contents.sharp == []


def test_an_ambiguous_partner_is_not_guessed(tmp_path):
    touch(tmp_path, "blur/a.png", "sharp/a.png", "sharp/a.jpg", "blur/b.png", "sharp/b.tif", "sharp/b.jpg")
    assert listed(tmp_path, "test") == [("blur/a.png", "sharp/a.png")]
    assert [path.name for path in find_pairs(tmp_path, "test").unmatched] == ["b.png", "a.jpg", "b.jpg", "b.tif"]


def test_gopro(tmp_path):
    clips = ["train/GOPR0372_07_00", "train/GOPR0374_11_00", "test/GOPR0384_11_00"]
    sides = ["blur", "blur_gamma", "sharp"]
    touch(tmp_path, *(f"{clip}/{side}/00000{i}.png" for clip in clips for side in sides for i in (1, 2)))
    training = find_pairs(tmp_path, "train")
    assert scenes(tmp_path) == ["GOPR0372_07_00"] * 2 + ["GOPR0374_11_00"] * 2
    assert (training.unmatched, training.held_out) == ([], 2)
    assert listed(tmp_path, "test") == [
        (f"{clips[2]}/blur/00000{i}.png", f"{clips[2]}/sharp/00000{i}.png") for i in (1, 2)
    ]
    assert len(listed(tmp_path / "train", "test")) == 4  # a split's own folder is taken whole


def test_generated_variants_share_their_sharp_picture(tmp_path):
    touch(tmp_path, *(f"blur/0000{i}/0000{j}.png" for i in (0, 1) for j in (0, 1)))
    touch(tmp_path, "sharp/00000/sharp.png", "sharp/00001/sharp.png", "condition/00000/00000.npy")
    assert listed(tmp_path, "train")[2] == ("blur/00001/00000.png", "sharp/00001/sharp.png")
    first, second, third, fourth = scenes(tmp_path)
    assert first == second != third == fourth


def test_hide(tmp_path):
    blurred = ["test/test-close-ups/1fromGOPR0950.png", "test/test-long-shot/2fromGOPR0950.png"]
    touch(tmp_path, *blurred, "train/3fromGOPR1037.MP4.png")
    touch(tmp_path, "GT/1fromGOPR0950.png", "GT/2fromGOPR0950.png", "GT/3fromGOPR1037.MP4.png")
    assert listed(tmp_path, "test") == [(blurred[0], "GT/1fromGOPR0950.png"), (blurred[1], "GT/2fromGOPR0950.png")]
    assert listed(tmp_path, "train") == [("train/3fromGOPR1037.MP4.png", "GT/3fromGOPR1037.MP4.png")]
    assert scenes(tmp_path, "test") == ["GOPR0950"] * 2
    assert find_pairs(tmp_path, "test").unmatched == []


def make_realblur(root, letter):
    for split, scene in (("train", "scene001"), ("test", "scene002")):
        base = f"{REALBLUR[letter]}/{scene}"
        lines = [(f"{base}/gt/gt_{i}.png", f"{base}/blur/blur_{i}.png") for i in (1, 2)]
        touch(root, *lines[0], *lines[1], f"{base}/kernel/kernel_1.png")
        (root / f"RealBlur_{letter}_{split}_list.txt").write_text("".join(f"{a} {b}\n" for a, b in lines))


def test_realblur_follows_its_lists(tmp_path):
    make_realblur(tmp_path, "J")
    scene = f"{REALBLUR['J']}/scene002"
    (tmp_path / scene / "gt/gt_2.png").unlink()
    assert listed(tmp_path, "test") == [(f"{scene}/blur/blur_1.png", f"{scene}/gt/gt_1.png")]
    assert find_pairs(tmp_path, "test").unmatched == [tmp_path / scene / "blur/blur_2.png"]
    assert scenes(tmp_path / REALBLUR["J"]) == ["scene001"] * 2
    assert listed(tmp_path / scene, "test") == [("blur/blur_1.png", "gt/gt_1.png")]


def test_realblur_is_never_mixed_or_used_without_its_list(tmp_path):
    make_realblur(tmp_path, "J")
    make_realblur(tmp_path, "R")
    with pytest.raises(UsageError, match="name one set's folder"):
        find_pairs(tmp_path, "test")
    assert len(find_pairs(tmp_path / REALBLUR["R"], "test").pairs) == 2
    (tmp_path / "RealBlur_R_train_list.txt").unlink()
    with pytest.raises(UnsmearError, match="RealBlur_R_train_list"):
        find_pairs(tmp_path / REALBLUR["R"], "train")


@pytest.mark.parametrize("outer", ["", "{}/"])
def test_reds_is_sharp_pictures_until_its_blur_is_there(tmp_path, outer):
    def frames(split, side):
        return [f"{outer.format(split)}{split}_{side}/00{clip}/0000000{i}.png" for clip in (0, 1) for i in (0, 1)]

    touch(tmp_path, *frames("train", "sharp"), *frames("val", "sharp"), *frames("train", "sharp_bicubic"))
    contents = find_pairs(tmp_path, "train")
    assert [picture.path for picture in contents.sharp] == [tmp_path / name for name in frames("train", "sharp")]
    assert (contents.pairs, contents.held_out, len(set(scenes(tmp_path)))) == ([], 4, 2)

    touch(tmp_path, *frames("train", "blur"), *frames("val", "blur"), *frames("test", "blur"))
    for split, folder in (("train", "train"), ("test", "val")):
        assert listed(tmp_path, split) == list(zip(frames(folder, "blur"), frames(folder, "sharp"), strict=True))


def test_a_plain_folder_is_sharp_pictures_each_its_own_scene(tmp_path):
    touch(tmp_path, "1.jpg", "2.jpg", "contest/IMG_1.jpg", "contest/IMG_2.jpg", "train/1.png", "train/2.png")
    touch(tmp_path, "test/a.jpg", "my_validation/a.jpg")
    assert len(set(scenes(tmp_path))) == 6
    assert find_pairs(tmp_path, "train").held_out == 2


def test_flattened_clips_keep_their_scene(tmp_path):
    names = ["003_00000000", "003_00000009", "GOPR0384_11_00-000002", "GOPR0384_11_00-000004"]
    touch(tmp_path, *(f"{side}/{name}.png" for side in ("blur", "sharp") for name in names))
    assert scenes(tmp_path) == ["003", "003", "GOPR0384_11_00", "GOPR0384_11_00"]


def test_blurred_pictures_are_never_taken_for_sharp_ones(tmp_path):
    touch(tmp_path, "blur/a.png", "sharp/b.png")
    contents = find_pairs(tmp_path, "train")
    assert (contents.pairs, contents.sharp, len(contents.unmatched)) == ([], [], 2)


@pytest.mark.parametrize(("blur", "sharp"), [("blurry", "sharp"), ("set/lq", "set/gt"), ("source", "target")])
def test_blurred_pictures_under_an_unknown_name_are_not_taken_for_sharp_ones(tmp_path, blur, sharp):
    touch(tmp_path, *(f"{side}/{name}.png" for side in (blur, sharp) for name in "abc"))
    with pytest.raises(UsageError, match=f"{blur} has the same file names"):
        find_pairs(tmp_path, "train")
    touch(tmp_path, *(f"{sharp}/{name}.png" for name in "defg"))  # now they look like chance
    assert len(find_pairs(tmp_path, "train").sharp) == 10


def test_the_blurred_half_of_pairs_is_not_taken_for_sharp_pictures(tmp_path):
    touch(tmp_path, "input/a.png", "input/@eaDir/a.png/SYNOPHOTO_THUMB_M.jpg")
    assert len(find_pairs(tmp_path / "input", "train").sharp) == 1
    touch(tmp_path, "target/00000.png")
    assert len(find_pairs(tmp_path / "input", "train").sharp) == 1
    touch(tmp_path, "target/a.png")
    with pytest.raises(UsageError, match="blurred half"):
        find_pairs(tmp_path / "input", "train")


def test_blurred_pictures_beside_a_ground_truth_are_not_taken_for_sharp_ones(tmp_path):
    touch(tmp_path, "Ground_Truth/a.png", "blurred/b.png")
    assert len(find_pairs(tmp_path, "train").sharp) == 2
    touch(tmp_path, "blurred/a.png")
    with pytest.raises(UsageError, match="blurred has the same file names"):
        find_pairs(tmp_path, "train")


@pytest.mark.parametrize(
    ("clip", "truths"), [("train_blur/000", "train_sharp/000"), ("input/c", "target/c"), ("test/test-close-ups", "GT")]
)
def test_one_blurred_clip_is_not_taken_for_sharp_pictures(tmp_path, clip, truths):
    touch(tmp_path, f"{clip}/1.png", f"{truths}/2.png")
    assert len(find_pairs(tmp_path / clip, "train").sharp) == 1
    touch(tmp_path, f"{truths}/1.png")
    with pytest.raises(UsageError, match="part of the blurred half"):
        find_pairs(tmp_path / clip, "train")


def test_a_truth_of_hide_without_a_partner_may_be_for_testing(tmp_path):
    touch(tmp_path, "train/a.png", "GT/a.png", "GT/b.png")
    assert find_pairs(tmp_path, "train").lone_sharp == {}


def test_a_simulated_picture_beside_its_source_is_not_sharp(tmp_path):
    touch(tmp_path, "a.png", "a.simulated.png")
    assert [each.path.name for each in find_pairs(tmp_path, "train").sharp] == ["a.png"]


def test_a_simulated_folder_is_not_sharp_unless_it_is_named(tmp_path):
    touch(tmp_path, "photos/trip/a.png", "photos.simulated/trip/a.png")
    assert [each.path for each in find_pairs(tmp_path, "train").sharp] == [tmp_path / "photos/trip/a.png"]
    assert len(find_pairs(tmp_path / "photos.simulated", "train").sharp) == 1
