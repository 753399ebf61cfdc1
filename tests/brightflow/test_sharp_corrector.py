"""The corrector for moving shadows, and the gate that hides their edges from the census."""

import torch
from torch.nn import functional as F

from flowkit.brightflow import BrightFlowLoss
from flowkit.brightflow.warping import swapped

SHARP = {"correction.size": "sharp", "correction.gate": "edges", "loss.smoothness": 0}
STILL = torch.zeros(2, 2, 24, 32)


def faint_texture():
    return 0.5 + 0.1 * F.avg_pool2d(torch.rand(2, 3, 26, 34), 3, 1)


def swept_by_a_shadow():
    """A still surface, on which a shadow's edge moves 3 pixels to the right."""
    surface, edge = faint_texture(), torch.randint(8, 20, (2, 1, 1, 1))
    return [surface * (1 - 0.5 * (torch.arange(32) < edge + step)) for step in (0, 3)]


def trained_on(frames):
    torch.manual_seed(0)
    loss = BrightFlowLoss(settings=SHARP)
    optimiser = torch.optim.Adam(loss.parameters(), 3e-3)
    for _ in range(150):
        optimiser.zero_grad()
        loss(*frames(), STILL, STILL).backward()
        optimiser.step()
    return loss.eval()


def test_the_census_no_longer_sees_a_moving_shadow():
    loss, frames = trained_on(swept_by_a_shadow), swept_by_a_shadow()
    plain = BrightFlowLoss(settings={"correction.enabled": False, "loss.smoothness": 0})
    for one in (loss, plain):
        one(*frames, STILL, STILL)
    floor = BrightFlowLoss(settings=SHARP)
    floor(frames[0], frames[0], STILL, STILL)
    corrected, uncorrected, least = (one.figures["census"] for one in (loss, plain, floor))
    assert corrected - least < 0.5 * (uncorrected - least)


def test_it_leaves_most_of_grey_noise_alone():
    def noisy():
        grey = faint_texture()[:, :1] + 0.05 * torch.randn(2, 2, 1, 24, 32)
        return grey.expand(-1, -1, 3, -1, -1)

    crops = 255 * noisy().flatten(0, 1)
    chosen = trained_on(noisy).corrector(crops, swapped(crops), torch.ones_like(crops[:, :1]))[:, 3]
    assert chosen.mean() < 0.45
