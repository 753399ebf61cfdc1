"""Affine mode: one matrix for the whole image."""

import numpy as np

from flowkit.classical.affine.alignment import unmoved
from flowkit.classical.affine.solver import solve_matrix
from flowkit.classical.job import Job, Solution
from flowkit.core.errors import NoMatchError
from flowkit.core.fields import leaving
from flowkit.core.pairs import is_quiet
from flowkit.imageops.geometry import fitted_matrix, matrix_flow


def solve(job: Job) -> Solution:
    settings, motion = job.settings, job.settings.motion
    first, second = job.pyramids()
    guess = job.guess
    start = None if guess is None else fitted_matrix(guess, projective=motion == "homography")
    try:
        alignment = solve_matrix(first, second, motion, start, quick=settings.preset != "default")
    except NoMatchError:
        if not (all(map(is_quiet, job.images)) and first.featureless() and second.featureless()):
            raise
        alignment = unmoved()  # Noise on a blank, as flow mode takes it.
    report = {"residual": round(alignment.residual, 4), "inlier_share": round(alignment.share, 4)}
    return solution_of(alignment.matrix, job, report)


def solution_of(matrix: np.ndarray, job: Job, report: dict) -> Solution:
    flow = matrix_flow(matrix, job.first.shape[1:], job.workers)
    return Solution(flow, leaving(flow, job.second.shape[1:]), report, matrix)
