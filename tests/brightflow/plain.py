"""BrightFlow's losses, written straight from the formulas: one image and direction at a time.

Images are (C, H, W). A `frame` is uncropped, and `origin` is the crop's (x, y) in it.
"""

import torch
from torch.nn import functional as F


def psi(values):
    return torch.sqrt(values**2 + 0.001**2)


def targets(flow, origin=(0, 0)):
    y, x = (torch.arange(side, device=flow.device) for side in flow.shape[1:])
    return x + origin[0] + flow[0], y[:, None] + origin[1] + flow[1]


def lands_in(image, flow, origin=(0, 0)):
    x, y = targets(flow, origin)
    return (x >= 0) & (x <= image.shape[2] - 1) & (y >= 0) & (y <= image.shape[1] - 1)


def warp(image, flow, origin=(0, 0)):
    x, y = targets(flow, origin)
    grid = torch.stack([2 * x / (image.shape[2] - 1) - 1, 2 * y / (image.shape[1] - 1) - 1], 2)
    sampled = F.grid_sample(image[None], grid[None], align_corners=True)[0]
    return sampled * lands_in(image, flow, origin)


def splat(values, flow):
    x, y = targets(flow)
    total = torch.zeros_like(values)
    for column in (x.floor(), x.floor() + 1):
        for row in (y.floor(), y.floor() + 1):
            share = values * (1 - (column - x).abs()) * (1 - (row - y).abs())
            inside = (column >= 0) & (column < x.shape[1]) & (row >= 0) & (row < x.shape[0])
            place = (row[inside].long(), column[inside].long())
            total.index_put_(place, share[inside], accumulate=True)
    return total


@torch.no_grad()
def mask(flow, other_flow, frame, origin, check):
    if check:
        back = warp(other_flow, flow)
        allowed = 0.01 * ((flow**2).sum(0) + (back**2).sum(0)) + 0.5
        visible = (((flow + back) ** 2).sum(0) < allowed).to(flow.dtype)
    else:
        visible = splat(torch.ones_like(flow[0]), other_flow).clamp(max=1)
    return torch.where(lands_in(flow, flow), visible, lands_in(frame, flow, origin).to(flow.dtype))


def census_transform(image, weights):
    grey = sum(weight * channel for weight, channel in zip(weights, image, strict=True))
    difference = F.unfold(grey[None, None], 7, padding=3).view(49, *grey.shape) - grey
    return difference / torch.sqrt(0.81 + difference**2)


def census(image, rebuilt, visible, weights):
    error = (census_transform(image, weights) - census_transform(rebuilt, weights)) ** 2
    penalty = ((error / (0.1 + error)).sum(0) + 0.01) ** 0.4
    inner = F.pad(visible[3:-3, 3:-3], (3, 3, 3, 3))
    return (inner * penalty).sum() / (inner.sum() + 1e-5)


def smoothness(image, flow, settings):
    order, terms = settings.smoothness_order, []
    for picture, field in ((image, flow), (image.mT, flow.mT)):
        edges = (picture[..., order:] - picture[..., :-order]).abs().mean(0)
        if order == 1:
            change = field[..., 1:] - field[..., :-1]
        else:
            change = field[..., 2:] - 2 * field[..., 1:-1] + field[..., :-2]
        terms.append((torch.exp(-settings.edge_constant * edges) * psi(change).sum(0)).mean())
    return sum(terms) / (2 if settings.smoothness_components == "sum" else 4)


def weighted(terms):
    return sum(0.8 ** (len(terms) - k) * term for k, term in enumerate(terms, 1))


def zoomed(images, margin, aligned):
    middle = images[..., margin:-margin, margin:-margin]
    return F.interpolate(middle, images.shape[2:], mode="bilinear", align_corners=aligned)


def self_supervision(network, iters, plain, coloured, margin):
    height, width = plain.shape[2:]
    with torch.no_grad():
        target = zoomed(network(*plain.chunk(2), iters, both=True)[-1], margin, True)
        target[:, 0] *= width / (width - 2 * margin)
        target[:, 1] *= height / (height - 2 * margin)
    student = network(*zoomed(coloured, margin, False).chunk(2), iters, both=True)
    losses = weighted([psi(flow - target).sum(1).mean((1, 2)) for flow in student])
    return losses.clamp(max=100).mean()


def uncropped(frames):
    """Each frame without its padding."""
    sizes = frames.size.flatten(1).long().tolist()
    return [frames.canvas[n, :, :height, :width] for n, (width, height) in enumerate(sizes)]


def total(network, corrector, recipe, iters, batch, phase):
    """The loss and its terms, as `Objective` names them."""
    loss, correction, (height, width) = recipe.loss, recipe.correction, recipe.data.crop
    plain, coloured = uncropped(batch.plain), uncropped(batch.coloured)
    origins = batch.plain.origin.flatten(1).long().tolist()
    count = len(plain)
    ways = [(n, (n + count // 2) % count) for n in range(count)]

    def crops(frames):
        placed = zip(frames, origins, strict=True)
        return torch.stack([frame[:, y : y + height, x : x + width] for frame, (x, y) in placed])

    def warped(frames, flow):
        return torch.stack([warp(frames[m], flow[n], origins[n]) for n, m in ways])

    def plus(frames, changes, clip):
        changed = []
        for frame, change, (x, y) in zip(frames, changes, origins, strict=True):
            rim = (x, frame.shape[2] - width - x, y, frame.shape[1] - height - y)
            summed = frame + 255 * F.pad(change, rim)
            changed.append(summed.clamp(0, 255) if clip else summed)
        return changed

    first = crops(plain)
    flows = network(*crops(coloured).chunk(2), iters, both=True)
    check = phase.forward_backward
    masks = [
        torch.stack([mask(flow[n], flow[m], plain[m], origins[n], check) for n, m in ways])
        for flow in flows
    ]
    last, visible = flows[-1].detach(), masks[-1][:, None]
    kept = visible if correction.visible_only else 1
    terms, compared, gate = {}, plain, None
    if phase.trains_corrector:
        seen = warped(coloured, last if correction.stop_gradient else flows[-1])
        changes = corrector(crops(coloured), seen, visible)
        error = (crops(coloured) - warped(plus(coloured, kept * changes, False), last)).abs() / 255
        sums = (visible * error).sum((1, 2, 3)) / (visible.sum((1, 2, 3)) + 1e-5)
        terms["correction"] = sums.mean()
    if phase.corrects:
        with torch.no_grad():
            changes = corrector(first, warped(plain, last), visible)
            before = (first - warped(plain, last)).abs().sum(1)
            after = (first - warped(plus(plain, changes, correction.clip), last)).abs().sum(1)
            if correction.gate == "splat":
                carried = [splat((after < before)[m].to(last.dtype), last[m]) for _, m in ways]
                changes = changes * (torch.stack(carried)[:, None] > 0)
            elif correction.gate == "paper":
                gate = (after <= before)[:, None]
            compared = plus(plain, kept * changes, correction.clip)
    photometric, rough = [], []
    for flow, usable in zip(flows, masks, strict=True):
        rebuilt = warped(compared, flow)
        if gate is not None:
            rebuilt = torch.where(gate, rebuilt, warped(plain, flow))
        photometric.append(sum(census(first[n], rebuilt[n], usable[n], loss.grey) for n, _ in ways))
        rough.append(sum(smoothness(first[n], flow[n], loss) for n, _ in ways))
    terms |= {"census": weighted(photometric) / count, "smoothness": weighted(rough) / count}
    if phase.self_supervision:
        margin = min(loss.self_margin, min(height, width) // 4)
        terms["self_supervision"] = self_supervision(network, iters, first, crops(coloured), margin)
    weights = {
        "census": 1,
        "smoothness": loss.smoothness,
        "correction": correction.weight,
        "self_supervision": phase.self_supervision,
    }
    return {"loss": sum(weights[name] * term for name, term in terms.items()), **terms}
