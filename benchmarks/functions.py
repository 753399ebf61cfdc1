"""Every public function beside a peer or a plain script, at several sizes."""

import argparse
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.nn import functional as F

import flowkit
from benchmarks import peers, scripts
from benchmarks.kernel_matrix import dis_and_bank, dis_and_ratio
from benchmarks.tables import THREADS, best_seconds, print_table
from flowkit.brightflow import BrightFlowLoss
from flowkit.depth import Calibration
from flowkit.evaluation.metrics import measure
from flowkit.filterflow.model import Data, Model, Smoothness
from flowkit.io.frames import Frames
from flowkit.io.ply import write_ply
from flowkit.viz.pictures import Pictures

Job = Callable[[], object]
Case = tuple[str, Job, str, Job]
"""Our function, and the peer that it is timed against."""


def _files(folder: Path, image: np.ndarray, flow: np.ndarray) -> Iterator[Case]:
    photo, flo, png, pfm = (str(folder / name) for name in ("a.png", "f.flo", "f.png", "d.pfm"))
    video, disparity = str(folder / "left.mp4"), np.abs(flow[..., 0])
    cv2.imwrite(photo, image)

    def write_kitti() -> None:
        known = np.ones(flow.shape[:2])
        cv2.imwrite(png, np.dstack([known, flow[..., ::-1] * 64 + 2**15]).astype(np.uint16))

    def read_kitti() -> np.ndarray:
        return (cv2.imread(png, cv2.IMREAD_UNCHANGED)[..., :0:-1].astype(np.float32) - 2**15) / 64

    def read_video() -> None:
        capture = cv2.VideoCapture(video)
        while capture.read()[0]:
            pass

    yield "read_image", lambda: flowkit.read_image(photo), "OpenCV", lambda: cv2.imread(photo)
    yield "Frames", lambda: [frame.read() for frame in Frames(video)], "OpenCV", read_video
    yield (
        "write_flow, .flo",
        lambda: flowkit.write_flow(flo, flow),
        "OpenCV",
        lambda: cv2.writeOpticalFlow(flo, flow),
    )
    yield (
        "read_flow, .flo",
        lambda: flowkit.read_flow(flo),
        "OpenCV",
        lambda: cv2.readOpticalFlow(flo),
    )
    yield "write_flow, .png", lambda: flowkit.write_flow(png, flow), "OpenCV", write_kitti
    yield "read_flow, .png", lambda: flowkit.read_flow(png), "OpenCV", read_kitti
    yield (
        "write_disparity",
        lambda: flowkit.write_disparity(pfm, disparity),
        "OpenCV",
        lambda: cv2.imwrite(pfm, disparity),
    )
    yield (
        "read_disparity",
        lambda: flowkit.read_disparity(pfm),
        "OpenCV",
        lambda: cv2.imread(pfm, cv2.IMREAD_UNCHANGED),
    )


def _fields(flow: np.ndarray) -> Iterator[Case]:
    truth = flow + np.float32(0.5)

    def errors() -> tuple[float, float]:
        error = np.linalg.norm(flow - truth, axis=2)
        return error.mean(), ((error > 3) & (error > 0.05 * np.linalg.norm(truth, axis=2))).mean()

    def hues() -> np.ndarray:
        length, angle = cv2.cartToPolar(flow[..., 0], flow[..., 1], angleInDegrees=True)
        hsv = np.dstack([angle / 2, length / length.max() * 255, np.full_like(angle, 255)])
        return cv2.cvtColor(hsv.astype(np.uint8), cv2.COLOR_HSV2RGB)

    yield "measure", lambda: measure(flow, truth), "NumPy, EPE and ER only", errors
    yield "Pictures.colour", lambda: Pictures(flow).colour(), "OpenCV's HSV", hues


def _depth(folder: Path, image: np.ndarray, flow: np.ndarray) -> Iterator[Case]:
    disparity, cameras = np.abs(flow[..., 0]) + 1, Calibration(focal=500, baseline=0.1)
    to_points = np.float32([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 500], [0, 0, 10, 0]])

    def points() -> np.ndarray:
        return cameras.points(cameras.depth(disparity))

    def reprojected() -> np.ndarray:
        return cv2.reprojectImageTo3D(disparity, to_points)

    def plain_cloud() -> None:
        vertices = np.empty(disparity.shape, [("at", "<f4", 3), ("colour", "u1", 3)])
        vertices["at"], vertices["colour"] = reprojected(), image
        vertices.tofile(folder / "b.ply")

    yield "Calibration.points", points, "OpenCV", reprojected
    yield "write_ply", lambda: write_ply(folder / "a.ply", points(), image), "NumPy", plain_cloud


def _alignment(folder: Path, threads: int) -> Iterator[Case]:
    video = folder / "left.mp4"

    def ecc() -> None:
        first, *others = (cv2.cvtColor(one.read(), cv2.COLOR_RGB2GRAY) for one in Frames(video))
        matrix = np.eye(2, 3, dtype=np.float32)
        until = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-4)
        for other in others:
            matrix = cv2.findTransformECC(first, other, matrix, cv2.MOTION_AFFINE, until)[1]

    def ours() -> object:
        return flowkit.align(video, motion="affine", transforms=folder / "t.json", threads=threads)

    yield "align, matrices only", ours, "ECC", ecc


def _loss(first: np.ndarray, second: np.ndarray, flow: np.ndarray) -> Iterator[Case]:
    """On a training crop, with the backward pass. The peer has no corrector, so it is a floor."""
    one, other, motion = (
        torch.from_numpy(array[:256, :256].astype(np.float32)).permute(2, 0, 1)[None]
        for array in (first / 255, second / 255, flow)
    )
    loss, motion = BrightFlowLoss(), motion.requires_grad_()

    def photometric() -> None:
        grid = F.affine_grid(torch.eye(2, 3)[None], list(one.shape), align_corners=False)
        step = 2 * motion.permute(0, 2, 3, 1) / torch.tensor(one.shape[:1:-1])
        for image, target, sign in ((other, one, 1), (one, other, -1)):
            F.l1_loss(
                F.grid_sample(image, grid + sign * step, align_corners=False), target
            ).backward(retain_graph=True)

    yield (
        "BrightFlowLoss",
        lambda: loss(one, other, motion, -motion).backward(),
        "A warp and L1",
        photometric,
    )


def _estimators(
    first: np.ndarray, second: np.ndarray, right: np.ndarray, flow: np.ndarray, threads: int
) -> Iterator[Case]:
    def solver(*names: str, **options: object) -> flowkit.FilterFlow:
        """A new one for each call, since a solver remembers its last pair."""
        return flowkit.FilterFlow(*names, **{"threads": threads, **options})

    def dis() -> object:
        return medium.estimate(first, second)

    def solving(*names: str, **options: object) -> Job:
        return lambda: solver(*names, **options).estimate(first, second)

    def refinement() -> object:
        greys = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (first, second))
        return cv2.VariationalRefinement_create().calc(*greys, flow.copy())

    medium, sgbm = peers.flow_peers()["DIS medium"], peers.stereo_peers()["SGBM 3WAY"]
    network = flowkit.FlowNetwork.load(device="cpu", threads=threads)
    pair, result = (first, second), solver("flow", "fast").estimate(first, second)
    deep_flow = partial(peers.flow_peers()["DeepFlow"].estimate, *pair)
    yield "estimate, fast", solving("flow", "fast"), "DIS medium", dis
    yield "estimate, default", solving(), "DeepFlow", deep_flow
    for preset in ("fast", "default"):
        one_way, both = solving("flow", preset), partial(solver, "flow", preset)
        yield (
            f"estimate_both, {preset}",
            lambda new=both: new().estimate_both(*pair),
            "One direction",
            one_way,
        )
        if threads > 1:
            yield (
                f"One thread, {preset}",
                solving("flow", preset, threads=1),
                "Two threads",
                one_way,
            )
    yield (
        "estimate, lighting",
        solving(lighting=True),
        "DIS and a ratio",
        partial(dis_and_ratio, *pair),
    )
    yield "estimate, defocus", solving("defocus"), "DIS and a bank", partial(dis_and_bank, *pair)
    yield (
        "estimate, stereo",
        lambda: solver("stereo").estimate(first, right),
        "SGBM 3WAY",
        lambda: sgbm.estimate(first, right),
    )
    yield (
        "estimate, affine",
        lambda: solver("affine").estimate(*pair),
        "SIFT and ECC",
        lambda: peers.SiftEcc().estimate(*pair),
    )
    yield "refine", lambda: solver().refine(*pair, flow), "OpenCV's refinement", refinement
    model = Model([Data(), Smoothness()])
    yield "Model.estimate", lambda: model.estimate(*pair, flow, threads=threads), "DIS medium", dis
    yield "filters", result.filters, "DIS medium", dis
    yield "FlowNetwork.estimate", lambda: network.estimate(*pair), "Default", solving()


def _rows(size: str, only: str, threads: int, clock: Callable[[], float]) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for eye, camera in enumerate(("left.mp4", "right.mp4")):
            scripts.film(str(folder / camera), size, "8", str(eye))
        (first, second, *_), (right, *_) = (
            [frame.read() for frame in Frames(folder / camera)]
            for camera in ("left.mp4", "right.mp4")
        )
        flow = flowkit.FilterFlow(preset="fast", threads=threads).estimate(first, second).flow
        cases = (
            _files(folder, first, flow),
            _fields(flow),
            _depth(folder, first, flow),
            _alignment(folder, threads),
            _loss(first, second, flow),
            _estimators(first, second, right, flow, threads),
        )
        for function, ours, peer, theirs in (case for group in cases for case in group):
            if not re.search(only, function):
                continue
            jobs = {"ours": ours, "theirs": theirs}
            own, other = best_seconds(jobs, 5 if len(first) < 720 else 2, clock).values()
            yield [
                f"`{function}`",
                f"{own * 1e3:.1f}",
                peer,
                f"{other * 1e3:.1f}",
                f"{own / other:.2f}",
            ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.functions", description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=["320x240", "640x360", "1920x1080"])
    parser.add_argument("--only", default="", help="a regular expression for the rows' names")
    parser.add_argument(
        "--cpu", action="store_true", help="one thread's CPU time, on a busy machine"
    )
    options = parser.parse_args()
    threads, clock = (1, time.process_time) if options.cpu else (THREADS, time.perf_counter)
    peers.use_threads(threads)
    torch.set_num_threads(threads)
    for size in options.sizes:
        header = [size.replace("x", "×"), "ms", "Peer", "ms", "Over the peer"]
        print_table(header, _rows(size, options.only, threads, clock))


if __name__ == "__main__":
    main()
