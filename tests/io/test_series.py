import random
import re

import pytest

from flowkit import InputError
from flowkit.io.frames import Frames, find_clips, list_images
from flowkit.io.series import shot_pairs
from tests.helpers import accelerating, save, save_frames, save_video, texture


def folder(path, names):
    for name in random.Random(0).sample(names, len(names)):
        (path / (name if re.search(r"\.[a-z]{3,4}$", name) else f"{name}.png")).touch()
    return path


def names(frames):
    return [frame.name for frame in frames]


ORDERS = [
    "f8|f9|f10|f11",
    "f0|f5|f10|f15",
    "a|b|c",
    "img_y|img_z|img_aa",
    "first|second|third|fourth",
    "B001_a|B001_b",
    "shot|Shot (2)|shot (10)",
    "shot|shot (2)",
    "1_b7|2_a",
    "8_a8f3|9_77bc|10_1e1e|11_2f2f",
    "t0|t0.25|t0.5|t0.75|t1",
    "t0.5s|t1s|t1.5s|t10s",
    "t0.8|t0.9|t1.0|t1.1",
    "v1.9|v1.10|v1.11",
    "shot1.0009|shot1.0010|shot1.0011",
    "z-2|z-1|z0|z1",
    "z-1.5|z-0.5|z+0.5|z+1.5",
    "z-20.00|z-10.00|z00.00|z10.00",
    "z_-3|z_-2|z_-1",
    "-10|-5|0|5",
    "frame-1|frame-2|frame-10",
    "frame--1|frame-0|frame-1",
    "1305031102.975304|1305031103.011214|1305031103.043211",
    "0009_1700000000.9|0010_1700000001.02|0011_1700000001.1",
    "loss0.53_step1|loss0.41_step2|loss0.47_step3",
    "2023-12-30|2023-12-31|2024-01-01",
    "2024-1-9|2024-1-10|2024-2-1",
    "2023-11|2023-12|2024-01",
    "09-12-2023|10-12-2023|11-12-2023",
    "cam2_30Jan2024|cam2_31Jan2024|cam2_01Feb2024",
    "Dec 31, 2023|Jan 1, 2024|Jan 2, 2024",
    "cam2_1700000000.0|cam2_1700000000.125|cam2_1700000000.25",
    "10_800000000|10_900000000|11_0|11_100000000",
    "2024Jan31|2024Feb01|2024Feb02",
    "jan_9|jan_10|jan_11",
    "take2.8|take2.9|take2.11",
    "take2.8|take2.12|take2.16",
    "t0.25|t0.5|t0.75",
    "t0.05|t0.1|t0.15",
    "00_00_01_22|00_00_01_23|00_00_01_24|00_00_02_00|00_00_02_01",
    "A_01.00.59.23|A_01.01.00.00|A_01.01.00.01",
    "|".join(f"tc_01_{n // 1440:02}_{n // 24 % 60:02}_{n % 24:02}" for n in range(1392, 1488)),
    "day1_08h|day1_12h|day1_16h|day2_08h|day2_12h|day2_16h",
    "day9_08h|day9_16h|day10_08h|day10_16h",
    "1700000000_900000000|1700000000_966666666|1700000001_33333333|1700000001_100000000",
    "9_000000000|9_500000000|10_000000000|10_500000000",
    "1403636579763555584|1403636579813555456|1403636579863555584",
    "IMG_20240131_235958|IMG_20240131_235959|IMG_20240201_000000",
    "2024-01-31T23-59-59.5|2024-02-01T00-00-00|2024-02-01T00-00-00.5",
    "2024_01_31_23_59_59_500|2024_02_01_00_00_00_000|2024_02_01_00_00_00_500",
    "20240131_101|20240131_102|20240201_103",
    "Shot 2024-01-05 at 11.59.58 AM|Shot 2024-01-05 at 12.00.02 PM|Shot 2024-01-05 at 1.00.02 PM",
    "2024-01-05 11.30 PM|2024-01-06 12.30 AM|2024-01-06 1.30\u202fAM",
    "11am|12pm|1pm",
    "cam_11-58-00_AM|cam_12-00-00_PM|cam_01-02-00_PM",
    "09-58|09-59|10-00",
    "12_59_58|12_59_59|13_00_00",
    "0m58s|0m59s|1m0s",
    "cam2_0001|cam2_0002|cam2_0003",
    "000007_09|000007_10|000007_11",
]


@pytest.mark.parametrize("order", ORDERS, ids=lambda order: order[:40])
def test_clear_names_come_in_order(tmp_path, order):
    assert names(Frames(folder(tmp_path, order.split("|")))) == order.split("|")


@pytest.mark.parametrize(
    ("one", "rest"),
    [
        ("0001_left|0002_left", "0001_right|0002_right"),
        ("0001_left|0003_left", "0002_right|0004_right"),
        ("left1|left2", "right1|right2"),
        ("frame_1|frame_2|frame_10", "frame_1_mask|frame_2_mask"),
        ("cam1_0001|cam1_0002", "cam2_0001|cam2_0002"),
        ("cam1_0001|cam1_0002", "cam2_0003|cam2_0004"),
        ("cam1.0001|cam1.0002", "cam2.0001|cam2.0002"),
        ("01_01|01_02|01_03", "02_01|02_02|02_03"),
        ("t1_c1|t2_c1|t3_c1", "t1_c2|t2_c2|t3_c2"),
        ("B001_a|B002_a", "B001_b|B002_b"),
        ("20240101_120000_1|20240101_120001_1", "20240101_120000_2|20240101_120001_2"),
        ("00|10", "01|11"),
        ("f1|f2", "f01|f02"),
        ("f1.jpg|f2.jpg", "f1.png|f2.png"),
    ],
)
def test_two_series_are_refused_with_a_pattern_that_picks_one(tmp_path, one, rest):
    folder(tmp_path, f"{one}|{rest}".split("|"))
    with pytest.raises(InputError, match="pattern '") as refusal:
        Frames(tmp_path)
    pattern = re.search("pattern '(.*?)'", str(refusal.value))[1]
    picked = "|".join(path.name.removesuffix(".png") for path in Frames(tmp_path, pattern).files)
    assert picked in (one, rest) or picked == "20240101_120000_1|20240101_120000_2"


@pytest.mark.parametrize(
    "unclear",
    [
        "before|after",
        "0001_left|0001_right",
        "0001_L|0001_R",
        "01-02-2024|02-01-2024",
        "30-12-2023|31-12-2023|01-01-2024",
        "12-30-2023|12-31-2023|01-01-2024",
        "30012024|31012024|01022024",
        "cam12_30_01_2024|cam12_31_01_2024|cam12_01_02_2024",
        "t0.1|t0.25|t0.9|t0.95",
        "30-01-24|31-01-24|01-02-24",
        "23-59-58|23-59-59|00-00-00",
        "f1|f2|f-1|f-2",
        "f1|f01|f2",
        "frame_1|frame_2_mask",
        "jan_30|jan_31|feb_01",
        "IMG_9998|IMG_9999|IMG_0001",
        "235950|235955|000000",
        "000000_10|000000_11|000001_10|000001_11",
    ],
)
def test_names_without_one_order_are_refused(tmp_path, unclear):
    with pytest.raises(InputError, match=tmp_path.name):
        Frames(folder(tmp_path, unclear.split("|")))
    forced = Frames(tmp_path, "*")
    assert sorted(names(forced)) == sorted(unclear.split("|"))
    assert forced.files[0].name in forced.notes[0]


@pytest.mark.parametrize(
    "shots", ["00|01|10|11", "9_a|9_b|10_a|10_b", "A_1|B_1|A_2|B_2", "1|2|3|4"]
)
def test_double_shots_come_in_pairs(tmp_path, shots):
    frames = Frames(folder(tmp_path, shots.split("|")), doubles=True)
    assert (names(frames), frames.notes) == (shots.split("|"), [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_list_gives_the_order(tmp_path, encoding, ending):
    folder(tmp_path, ["é 2", "b", "a"])
    lines = ["# by hand", "é 2.png ", "", f'"{tmp_path / "b.png"}"', ".\\a.png"]
    (tmp_path / "order.txt").write_bytes(ending.join(lines).encode(encoding))
    assert names(Frames(tmp_path / "order.txt")) == ["é 2", "b", "a"]


def test_listed_files_may_share_a_name_and_must_exist(tmp_path):
    paths = [save(tmp_path / day / "f.png", texture()) for day in "ba"]
    frames = Frames(paths)
    assert (frames.files, names(frames)) == (paths, ["000000_f", "000001_f"])
    assert len(frames.fingerprints()) == 2
    with pytest.raises(InputError, match=r"no such file as .*gone\.png"):
        Frames([*paths, tmp_path / "gone.png"])


@pytest.mark.parametrize(
    ("frames", "strays"),
    [
        (["frame10", "frame11"], ["flow10", "thumbnail"]),
        (["frame_1", "frame_2", "frame_3"], ["frame_1_mask"]),
        (["frame_1", "frame_2"], ["frame_2 copy"]),
        (["1_b7", "2_a"], ["logo"]),
    ],
)
def test_images_outside_the_series_are_named_and_left_out(tmp_path, frames, strays):
    found = Frames(folder(tmp_path, frames + strays))
    assert names(found) == frames
    assert all(stray in found.notes[0] for stray in strays)


def test_other_files_are_ignored_and_other_image_formats_are_not(tmp_path):
    others = ["._f9.png", "notes.txt", "f8_preview.png", "f1.dng", "f5.flo", "f6.pfm"]
    folder(tmp_path, ["f1.jpg", "f2.avif", "f3.heic", "f4", *others])
    save(tmp_path / "sub" / "f7.png", texture())
    assert names(Frames(tmp_path)) == ["f1", "f2", "f3", "f4"]


@pytest.mark.parametrize(
    ("numbers", "gaps"),
    [
        ([1, 2, 4], [("2", "4")]),
        ([0, 5, 10, 20, 25], [("10", "20")]),
        ([0, 5, 10], []),
        ([0, 33, 67, 100], []),
    ],
)
def test_gaps_are_named(tmp_path, numbers, gaps):
    frames = Frames(folder(tmp_path, list(map(str, numbers))))
    assert frames.gaps == gaps
    assert len(frames.notes) == len(gaps)


def test_a_folders_frames_are_chosen_by_their_numbers(tmp_path):
    folder(tmp_path, [f"f{number}" for number in range(100, 112)])
    frames = Frames(tmp_path, every=3, start=102, end="108")
    assert (names(frames), frames.pair_count) == (["f102", "f105", "f108"], 2)
    for bad in ({"start": "1:30"}, {"start": 5, "end": 4}, {"every": 0}, {"start": 111}):
        with pytest.raises(InputError):
            Frames(tmp_path, **bad)
    with pytest.raises(InputError, match="no file's name matches"):
        Frames(tmp_path, "g*")


def test_fingerprints_see_every_frame(tmp_path):
    one, other = save_frames(tmp_path / "one"), save_frames(tmp_path / "other")
    assert Frames(one).fingerprints() == Frames(other).fingerprints()
    save(other / "f10.png", texture(7))
    changed = Frames(one).fingerprints().items() - Frames(other).fingerprints().items()
    assert [name for name, _ in changed] == ["f10.png"]


def test_clips_are_found_in_a_tree(tmp_path):
    clips = [save_frames(tmp_path / "day2", 2), save_frames(tmp_path / "day10", 2)]
    clips.append(save_video(tmp_path / "a.mov", accelerating(2)))
    save(tmp_path / "cover.png", texture())
    assert find_clips(tmp_path) == clips
    assert find_clips(clips[0]) == clips[:1]


def test_double_shots_pair_within_their_names(tmp_path):
    folder(tmp_path, ["jet_img1", "jet_img2", "wake_2_img1", "wake_2_img2"])
    pairs = [(a.stem, b.stem) for a, b in shot_pairs(list_images(tmp_path))]
    assert pairs == [("jet_img1", "jet_img2"), ("wake_2_img1", "wake_2_img2")]
    assert not shot_pairs(list_images(folder(tmp_path, ["jet_img3"])))
