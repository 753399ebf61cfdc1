"""The pyramid's fixed measurements, against torch's own sampling and known shifts."""

import pytest
import torch
from torch.nn import functional as F

from flowkit.nets.devices import using_threads
from flowkit.nets.pyramid.matching import (
    NEIGHBOURS,
    RADIUS,
    STRIDE,
    Cells,
    LucasKanade,
    Similarity,
    sampled,
)

HEIGHT, WIDTH = 9, 13
CELLS = Cells(torch.empty(1, 1, HEIGHT, WIDTH))


def cosines_at(source, target, positions):
    places = ((positions + 0.5) * 2 / CELLS.size - 1).permute(0, 2, 3, 1)
    return (source * F.grid_sample(target, places, align_corners=False)).sum(1)


@pytest.mark.parametrize("most_stored", [0, HEIGHT * WIDTH], ids=["on demand", "stored"])
def test_similarity_equals_sampling_the_target(monkeypatch, most_stored):
    monkeypatch.setattr("flowkit.nets.pyramid.matching._MOST_STORED_CELLS", most_stored)
    monkeypatch.setattr("flowkit.nets.pyramid.matching._CHUNK_CELLS", 50)
    torch.manual_seed(0)
    source, target = F.normalize(torch.randn(2, 2, 5, HEIGHT, WIDTH), dim=2)
    positions = CELLS.grid + 5 * torch.randn(2, 2, HEIGHT, WIDTH)
    landings = CELLS.index(*positions.round().split(1, 1))
    window, scores = Similarity(source, target, CELLS)(positions, landings)

    steps = range(-RADIUS, RADIUS + 1)
    offsets = torch.tensor([(x, y) for y in steps for x in steps])[..., None, None]
    expected = torch.stack([cosines_at(source, target, positions + at) for at in offsets], 1)
    torch.testing.assert_close(window, expected)
    torch.testing.assert_close(scores[:, 0], cosines_at(source, target, positions.round()))


def test_neighbours_lie_at_their_offsets_and_stop_at_the_border():
    expected = [
        [min(max(2 + x, 0), WIDTH - 1), min(max(7 + y, 0), HEIGHT - 1)] for x, y in NEIGHBOURS
    ]
    assert CELLS.around(CELLS.grid[None])[0, :, :, 7, 2].T.tolist() == expected


def test_lucas_kanade_finds_what_remains_of_a_shift():
    y, x = torch.meshgrid(
        torch.arange(HEIGHT * STRIDE), torch.arange(WIDTH * STRIDE), indexing="ij"
    )

    def waves(u, v):
        return 2 * (torch.sin(0.4 * (x - u)) + torch.sin(0.45 * (y - v)))[None, None]

    one_cell_right = torch.tensor([1.0, 0.0]).view(1, 2, 1, 1).expand(-1, -1, HEIGHT, WIDTH)
    step, _ = LucasKanade(waves(0, 0), waves(STRIDE + 0.3, -0.2))(one_cell_right)
    inside = step[0, :, 2:-2, 2:-3].flatten(1).T
    torch.testing.assert_close(
        inside, torch.tensor([0.3, -0.2]).expand_as(inside), atol=0.03, rtol=0
    )


@pytest.mark.parametrize("height", [6, 7])
def test_sampling_in_bands_changes_nothing(height):
    values, places = torch.randn(1, 3, 9, 11), torch.randn(1, 2, height, 5)
    with using_threads(3):
        found = sampled(values, places)
    assert torch.equal(found, F.grid_sample(values, places.movedim(1, 3), align_corners=False))
