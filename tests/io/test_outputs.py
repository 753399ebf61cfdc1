import os

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from flowkit import InputError, read_image, write_disparity, write_flow
from flowkit.io.fields import FLOW_SUFFIXES, field_parts
from flowkit.io.files import write_atomically
from flowkit.io.images import PICTURE_SUFFIXES, write_image
from flowkit.io.marks import ALIGNED
from flowkit.io.outputs import check_replaceable
from flowkit.io.video import write_animation
from tests.helpers import accelerating, constant, save_video

PHOTO = np.random.default_rng(0).integers(0, 256, (80, 90, 3), np.uint8)


def test_results_and_drawings_may_be_replaced(tmp_path):
    for suffix in FLOW_SUFFIXES:
        path = tmp_path / f"flow{suffix}"
        write_atomically(path, *field_parts(path, constant(1, 2)))
    write_disparity(tmp_path / "disparity.png", np.ones((4, 4)))
    for suffix in PICTURE_SUFFIXES:
        write_image(tmp_path / f"drawn{suffix}", PHOTO, "Made by flowkit")
        assert read_image(tmp_path / f"drawn{suffix}").shape == PHOTO.shape
    for suffix in (".mp4", ".gif"):
        write_animation(tmp_path / f"drawn{suffix}", [PHOTO] * 3, 10)
    assert Image.open(tmp_path / "drawn.gif").n_frames == 3
    (tmp_path / "reserved.png").touch()
    (tmp_path / "result.json").write_text('{\n  "schema": "flowkit.affine/1"}')
    check_replaceable([*tmp_path.iterdir(), tmp_path / "new.png"], overwrite=False)


def test_the_users_own_files_need_overwrite(tmp_path):
    for suffix in (*PICTURE_SUFFIXES, ".PNG"):
        Image.fromarray(PHOTO).save(tmp_path / f"photo{suffix}")
    deep = PHOTO.astype(np.uint16) * 16
    (tmp_path / "deep.png").write_bytes(imagecodecs.png_encode(deep))
    (tmp_path / "deep_grey.png").write_bytes(imagecodecs.png_encode(deep[..., 0].copy(), level=1))
    (tmp_path / "hdr.pfm").write_bytes(b"PF\n90 80\n-1\n" + PHOTO.astype("<f4").tobytes())
    np.save(tmp_path / "array.npy", PHOTO)
    np.save(tmp_path / "heights.npy", np.ones((4, 4), np.float32))
    truth = np.full((4, 4, 3), (32768, 32900, 1), np.uint16)
    (tmp_path / "kitti.png").write_bytes(imagecodecs.png_encode(truth))
    write_flow(tmp_path / "saved.flo", constant(1, 2))
    for name in ("truth.flo", "config.json", "table.csv", "scan.ply", "model.onnx"):
        (tmp_path / name).write_text("{}")
    save_video(tmp_path / "clip.mp4", accelerating(2))
    write_image(tmp_path / "aligned.png", PHOTO, ALIGNED)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=f"{path.name}: it exists.*overwrite"):
            check_replaceable([path], overwrite=False)
        check_replaceable([path], overwrite=True)
    check_replaceable([tmp_path / "aligned.png"], overwrite=False, mark=ALIGNED)


@pytest.mark.parametrize("attributes", [True, False])
def test_any_format_may_be_replaced_until_it_is_edited(tmp_path, monkeypatch, attributes):
    if not attributes:
        monkeypatch.delattr(os, "setxattr", raising=False)
    (tmp_path / "before").mkdir()
    for content in (b"first", b"again"):
        check_replaceable([tmp_path / "before/out.vtk"], overwrite=False)
        write_atomically(tmp_path / "before/out.vtk", content)
    moved = (tmp_path / "before").rename(tmp_path / "after") / "out.vtk"
    check_replaceable([moved], overwrite=False)
    assert moved.read_bytes() == b"again"
    moved.write_bytes(b"truth")
    with pytest.raises(InputError, match="overwrite"):
        check_replaceable([moved], overwrite=False)
