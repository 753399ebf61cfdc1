"""The paper's three models."""

from flowkit.core.checks import check_choice
from flowkit.filterflow.model.model import Model
from flowkit.filterflow.model.settings import PaperSettings
from flowkit.filterflow.model.state import Term
from flowkit.filterflow.model.terms import (
    AffineSmoothness,
    Data,
    GlobalAffine,
    GroupNorm,
    Smoothness,
    Variance,
)

_FEATURE_WEIGHT = 0.3
"""At full weight, features make a dense flow noisier than a good start. One matrix is immune."""


def paper_model(mode: str = "flow", paper: PaperSettings | None = None) -> Model:
    """Build the model that the `paper` preset descends.

    Parameters
    ----------
    mode : {"flow", "stereo", "affine"}, default "flow"
    paper : PaperSettings, optional

    Returns
    -------
    Model

    Examples
    --------
    >>> [type(term).__name__ for term in paper_model("stereo").terms]
    ['Data', 'GroupNorm', 'Variance', 'Smoothness']
    """
    paper = paper or PaperSettings()
    coupled = paper.smoothness, paper.coupling, paper.ascent, paper.robust
    motion: dict[str, Term] = {
        "flow": AffineSmoothness(*coupled),
        "stereo": Smoothness(paper.smoothness, paper.robust),
        "affine": GlobalAffine(*coupled),
    }
    check_choice("mode", mode, motion)
    weight = _FEATURE_WEIGHT if paper.data == "features" and mode != "affine" else 1.0
    compactness = GroupNorm(paper.group_norm), Variance(paper.variance)
    shared = "window", "epochs", "recentre", "levels", "data", "step", "kappa", "median", "seed"
    return Model(
        [Data(weight, paper.robust), *compactness, motion[mode]],
        along_rows=mode == "stereo",
        resample=paper.resample or mode == "affine",
        **{name: getattr(paper, name) for name in shared},
    )
