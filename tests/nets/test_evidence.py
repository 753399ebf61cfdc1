"""The guided network's fixed measurements, against plain loops and known values."""

import pytest
import torch
from torch.nn import functional as F

from flowkit.nets.guided.detail import CONTROLS, detail
from flowkit.nets.guided.evidence import Grid
from flowkit.nets.pyramid.matching import NEIGHBOURS, RADIUS, LucasKanade, neighbour_offsets

HEIGHT, WIDTH = 19, 23
GRID = Grid(torch.empty(1, 1, HEIGHT, WIDTH))


def test_neighbours_lie_at_their_offsets_and_are_absent_outside():
    assert neighbour_offsets(torch.device("cpu")).tolist() == list(map(list, NEIGHBOURS))
    assert (GRID.around(GRID.grid[None])[0, :, :, 9, 9].T - 9).tolist() == list(
        map(list, NEIGHBOURS)
    )
    assert (GRID.absent[:, 0, 2] < 0).tolist() == [x < -2 or y < 0 for x, y in NEIGHBOURS]


def test_tiled_correlation_equals_shifting_the_target():
    torch.manual_seed(0)
    source, target = torch.randn(2, 2, 5, HEIGHT, WIDTH)
    padded, steps = F.pad(target, (RADIUS,) * 4), range(2 * RADIUS + 1)
    shifted = [padded[..., y : y + HEIGHT, x : x + WIDTH] for y in steps for x in steps]
    expected = torch.stack([(source * one).sum(1) for one in shifted], 1)
    torch.testing.assert_close(GRID.correlation(source, target), expected)


def test_the_true_shift_scores_one():
    torch.manual_seed(0)
    source = F.normalize(torch.randn(1, 8, HEIGHT, WIDTH))
    flows = torch.tensor([[0.0, 3], [0, -2]]).view(1, 2, 2, 1, 1).expand(-1, -1, -1, HEIGHT, WIDTH)
    still, moved = GRID.scores(source, source.roll((-2, 3), (2, 3)), flows)[0, :, 2:, :-3]
    torch.testing.assert_close(moved, torch.ones_like(moved))
    assert abs(still.mean()) < 0.1


def test_a_plane_is_continued_from_one_side():
    plane = (0.5 * GRID.grid[0] - 0.2 * GRID.grid[1])[None, None]
    weights = torch.tensor([x < 0 for x, _ in NEIGHBOURS]).view(1, -1, 1, 1) / 9
    weights = weights.expand(-1, -1, HEIGHT, WIDTH)
    mean, tilted = (
        (GRID.fitted_plane(weights, GRID.around(plane), torch.full_like(plane, tilt)) - plane)[
            0, 0, 9, 9
        ]
        for tilt in (0, 1)
    )
    torch.testing.assert_close(mean, torch.tensor(-2.0))
    assert abs(tilted) < 0.1


def test_a_cell_that_lands_on_a_better_match_has_a_rival():
    flow, score = torch.zeros(1, 2, HEIGHT, WIDTH), torch.ones(1, 1, HEIGHT, WIDTH)
    flow[0, 0, 4, 4], score[0, 0, 4, 4] = 3, 0
    rivalry = GRID.rivalry(GRID.grid + flow, score)[0, 0]
    assert rivalry[4, 4] > 6
    rivalry[4, 4] = 0
    assert rivalry.abs().max() < 0.01


@pytest.mark.parametrize("control", [-8.0, 8.0])
def test_the_last_step_finds_a_ripple_within_the_cells_unless_it_is_damped(control):
    y, x = torch.meshgrid(torch.arange(48.0), torch.arange(64.0), indexing="ij")
    ripple = torch.stack([0.2 * torch.sin(y / 4), 0 * x])[None]

    def image(x):
        return (torch.sin(0.5 * x + 0.2 * y) + torch.sin(0.5 * y - 0.3 * x))[None, None]

    alignment = LucasKanade(image(x + 1 + ripple[0, 0]), image(x), "bicubic")
    controls = torch.full((1, CONTROLS, 12, 16), control)
    controls[:, 2 * CONTROLS // 3 :] = 0  # A gain of one.
    step = detail(alignment, torch.tensor([1.0, 0]).view(2, 1, 1).expand_as(ripple), controls)
    left = ((step - ripple).abs().sum(1) / ripple.abs().sum(1).mean())[0, 4:-4, 4:-4].mean()
    assert left < 0.45 if control < 0 else left > 0.9
