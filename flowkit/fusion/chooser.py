"""A small network that blends any number of candidate flows, pixel by pixel.

One U-Net scores every candidate from its cues, and at each level the candidates see the strongest
features among them, as in Deep Sets (Zaheer and others, 2017). Its coarsest level is the whole
picture, so a flow that is right wherever the images can tell is also trusted where they cannot.
`python -m benchmarks.fitting.chooser` trains it.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flowkit.fusion.cues import CELL, CELL_CUES, PIXEL_CUES, SHARED_CUES
from flowkit.nets.devices import full_precision

_WIDTHS = (32, 32, 48, 64, 64)
"""Channels at each level, from cells of 4 pixels to cells of 64."""
_FINE_WIDTH = 16
"""Channels of the last layers, which run for every cell of every candidate."""
_CONTRAST = 3.0
"""Magnifies the differences from the best flow's cues, which are small beside the cues."""
_SHARPEST = 8.0
"""Scores are log odds. The network scales them by up to this, to pick a flow or to average."""
_MOST_LOGIT = 30
"""A wider range would put denormal numbers into the softmax, on which a CPU crawls."""


class Comparison(nn.Module):
    """A residual layer over each candidate, which also sees the best and the strongest."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.rivals, self.own = nn.Conv2d(2 * width, width, 1), nn.Conv2d(width, width, 3, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        rivals = self.rivals(torch.cat([x[:1], x.amax(0, keepdim=True)], 1))
        return self.own((x + rivals).relu_()).add_(x)


class Chooser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        steps, first, last = list(pairwise(_WIDTHS)), _WIDTHS[0], _WIDTHS[-1]
        self.own = nn.Conv2d(CELL_CUES, first, 1)
        self.shared = nn.Conv2d(CELL_CUES + SHARED_CUES, first, 3, 1, 1)
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in steps)
        self.falling = nn.ModuleList(map(Comparison, _WIDTHS[1:]))
        self.whole = nn.Sequential(
            nn.Conv2d(sum(_WIDTHS[1:]), last, 1), nn.ReLU(), nn.Conv2d(last, last, 1)
        )
        self.rising = nn.ModuleList(map(Comparison, _WIDTHS[1:]))
        outputs = (_FINE_WIDTH, *_WIDTHS[1:-1])
        self.up = nn.ModuleList(
            nn.Conv2d(*pair, 1) for pair in zip(_WIDTHS[1:], outputs, strict=True)
        )
        self.skip = nn.Conv2d(first, _FINE_WIDTH, 1)
        self.mix = nn.Conv2d(_FINE_WIDTH, _FINE_WIDTH, 3, 1, 1)
        self.score = nn.Conv2d(_FINE_WIDTH, 1, 1)
        self.gains = nn.Sequential(
            nn.Conv2d(2 * _FINE_WIDTH + first, first, 1),
            nn.ReLU(),
            nn.Conv2d(first, 2 * PIXEL_CUES + 4, 1),
        )
        self.get_parameter("gains.2.weight").data *= 0.1
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(
        self, cells: Tensor, shared: Tensor, handicaps: Tensor | float = 0
    ) -> tuple[Tensor, Tensor]:
        """From those fields of `Cues`, (1, K, h, w) scores and the gains that `by_pixel` takes.

        (K, 1, h, w) `handicaps` are taken off the scores.
        """
        cells, shared = cells.movedim(3, 1), shared.movedim(3, 1)
        context = self.shared(torch.cat([cells[:1], shared], 1))
        levels = [self.own((cells - cells[:1]).mul_(_CONTRAST)).add_(context).relu_()]
        for down, compare in zip(self.down, self.falling, strict=True):
            x, (rows, columns) = levels[-1], levels[-1].shape[2:]
            if rows % 2 or columns % 2:
                x = F.pad(x, (0, columns % 2, 0, rows % 2), "replicate")
            levels.append(compare(down(x)))
        x = self.whole(torch.cat([x.relu().mean((2, 3), keepdim=True) for x in levels[1:]], 1))
        for compare, up in zip(reversed(self.rising), reversed(self.up), strict=True):
            x = F.interpolate(up(compare(x + levels.pop())), scale_factor=2, mode="bilinear")
            x = x[..., : levels[-1].shape[2], : levels[-1].shape[3]]
        x = self.skip(levels[0]).add_(x)
        x = self.mix(x.relu()).add_(x)
        with full_precision(x):
            scores = 2 * self.score(x.float()) - handicaps
        shares = scores.detach().clamp(min=-_MOST_LOGIT).softmax(0)
        chosen = (shares.to(x.dtype) * x).sum(0, keepdim=True)
        gains = self.gains(torch.cat([x[:1], chosen, context], 1))
        return scores.transpose(0, 1).contiguous(), 2 * gains.float().contiguous()


def by_pixel(
    scores: Tensor, gains: Tensor, pixels: Tensor, confidences: Tensor, side: int = CELL
) -> tuple[Tensor, Tensor, Tensor]:
    """Each flow's (K, H, W) score and weight, and the logit that the blend is within 1 px.

    Each pixel's own cues amend its cell's scores, so boundaries are as sharp as the image.
    Training saves time by giving only some pixels, `side` along each side of a cell.
    """
    height, width = pixels.shape[2:]
    scores, gains = (
        F.interpolate(x, scale_factor=side, mode="bilinear")[0, :, :height, :width]
        for x in (scores, gains)
    )
    to_choose, to_trust, rest = gains.split([PIXEL_CUES, PIXEL_CUES, 4])
    sharpness, sure, *by_opinion = rest
    for gain, cue in zip(to_choose, pixels.unbind(1), strict=True):
        scores = scores.addcmul(gain, cue)
    logits = (scores - scores.detach().amax(0)) * (_SHARPEST * sharpness.sigmoid())
    weights = logits.clamp(min=-_MOST_LOGIT).softmax(0)
    with torch.no_grad():
        chosen = pixels[0] * weights[0]
        for cues, weight in zip(pixels[1:], weights[1:], strict=True):
            chosen.addcmul_(cues, weight)
    sure = sure + (to_trust * chosen).sum(0)
    for gain, opinion in zip(by_opinion, confidences, strict=True):
        sure = sure.addcmul(gain + 1, 2 * opinion - 1)
    return scores, weights, sure
