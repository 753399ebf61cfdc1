"""The plain OpenCV scripts that whole commands are timed against, and the clips that both read.

Run as `python -m benchmarks.scripts THREADS NAME ARGUMENTS`, so that their start-up counts too.
"""

import sys
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np


def flow(video: str, folder: str) -> None:
    """Decode, DIS medium, write .flo."""
    Path(folder).mkdir()
    dis = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    for number, (first, second) in enumerate(pairwise(_grey_frames(video))):
        cv2.writeOpticalFlow(f"{folder}/{number:06}.flo", dis.calc(first, second, None))


def stereo(left: str, right: str, folder: str) -> None:
    """Decode, SGBM's fastest mode in grey, write .pfm."""
    Path(folder).mkdir()
    matcher = cv2.StereoSGBM_create(0, 64, 3, 72, 288, mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY)
    for number, pair in enumerate(zip(_grey_frames(left), _grey_frames(right), strict=True)):
        cv2.imwrite(f"{folder}/{number:06}.pfm", matcher.compute(*pair).astype(np.float32) / 16)


def solver(video: str, clock: str, result: str) -> None:
    """Write the seconds that flowkit's default solver alone takes a pair, on a sample of them."""
    from flowkit import FilterFlow
    from flowkit.io.frames import Frames

    pairs = [(a.read(), b.read()) for a, b in list(Frames(video).pairs())[::4]]
    estimate = FilterFlow(threads=cv2.getNumThreads(), confidence=False).estimate
    estimate(*pairs[-1])
    began = getattr(time, clock)()
    for pair in pairs:
        estimate(*pair)
    Path(result).write_text(str((getattr(time, clock)() - began) / len(pairs)))


def film(path: str, sides: str, frames: str, eye: str = "0") -> None:
    """H.264 of a camera that pans, turns and zooms over photos, with an object crossing them.

    `sides` is WxH, or the width of 16:9. `eye` moves the camera sideways, for a right view.
    """
    import av
    from skimage import data

    width, _, height = sides.partition("x")
    size = int(width), int(height or int(width) * 9 // 16)
    photos = [data.coffee(), data.astronaut(), data.chelsea(), data.immunohistochemistry()]
    tiles = [cv2.resize(photo, (size[0] // 2, size[1] // 2)) for photo in photos]
    ground = np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])])
    figure = cv2.resize(data.astronaut()[:256, 100:356], (size[1] // 3,) * 2)
    grain = np.random.default_rng(0).integers(0, 5, (size[1] + 64, size[0], 3), np.uint8)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast", "crf": "20"})
        stream.width, stream.height = size
        for number in range(int(frames)):
            sway = np.sin(number / 15)
            camera = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), 2 * sway, 1.2 + sway / 20)
            camera[0, 2] += size[0] * (0.04 * sway - 0.01 * int(eye))
            image = cv2.warpAffine(ground, camera, size, borderMode=cv2.BORDER_REFLECT)
            top, left = size[1] // 3, round(size[0] * (0.4 - 0.15 * sway - 0.02 * int(eye)))
            image[top : top + len(figure), left : left + len(figure)] = figure
            image = cv2.add(image, grain[number * 7 % 64 :][: size[1]])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())


def stills(video: str, first: str, second: str) -> None:
    """The first two frames, as images."""
    capture = cv2.VideoCapture(video)
    for path in (first, second):
        cv2.imwrite(path, capture.read()[1])


def _grey_frames(video: str) -> Iterator[np.ndarray]:
    capture = cv2.VideoCapture(video)
    while (frame := capture.read()[1]) is not None:
        yield cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)


if __name__ == "__main__":
    cv2.setNumThreads(int(sys.argv[1]))
    globals()[sys.argv[2]](*sys.argv[3:])
