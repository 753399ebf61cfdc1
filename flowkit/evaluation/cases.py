"""What gets scored: two files, two folders, or a dataset. Pairs are loaded as they are needed."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from flowkit.core.errors import InputError
from flowkit.core.fields import kind_of, known
from flowkit.core.types import Estimator, Sample
from flowkit.datasets.catalog import Dataset
from flowkit.datasets.layouts import PairFiles, SupersampledPair
from flowkit.evaluation import coverage
from flowkit.evaluation.scoring import Case
from flowkit.evaluation.stored import method_name
from flowkit.io.field_index import FieldIndex
from flowkit.io.fields import read_field
from flowkit.io.folders import named_fields
from flowkit.io.images import read_image
from flowkit.records import read_record
from flowkit.results.outputs import checked_estimate, field_of
from flowkit.saved.reading import (
    Reader,
    confidence_beside,
    frames_behind,
    read_confidence,
    read_prediction,
    read_visible,
    with_frames,
)

_KINDS = {"flow": "flow", "stereo": "disparity"}
Loader = Callable[[], Case | None]
"""Reads one pair, on any thread. None is a cut, which has nothing to score."""


@dataclass(frozen=True)
class Cases:
    """Made only once every prediction has been found, so that a missing one stops all work."""

    names: Sequence[str]
    loaders: Callable[[], Iterator[Loader]]
    inputs: Sequence[Path]
    data: Mapping[str, Any]
    """Where the truth and the images come from, as JSON values."""
    settings: Mapping[str, Any]
    """Where the predictions come from, as JSON values."""
    _: KW_ONLY
    method: str = ""
    """What to call their maker, if not what `settings` suggest."""
    has_truth: bool = True
    notes: Sequence[str] = ()
    cuts: Sequence[str] = ()
    """Those known before any pair is loaded. They are not among `names`."""
    timed: bool = False
    """Whether loading runs a method, which is timed and so must have the cores to itself."""


def file_cases(
    prediction: Path,
    truth: Path | None = None,
    *,
    images: tuple[Path, Path] | None = None,
    occlusion: Path | None = None,
    confidence: Path | None = None,
    mode: str | None = None,
    fill: bool = False,
) -> Cases:
    name = (truth or prediction).stem
    files = _given(prediction=prediction, truth=truth, occlusion=occlusion, confidence=confidence)
    coverage.refuse_own_truth([prediction], list(_given(truth=truth, noc=occlusion).values()))
    if images:
        files |= {"first": images[0], "second": images[1]}
    frames = [partial(read_image, path) for path in images or ()]
    data = {role: str(path) for role, path in files.items() if role != "prediction"}
    return Cases(
        [name],
        lambda: iter([partial(_saved_case, name, files, frames, mode, fill)]),
        list(files.values()),
        data,
        {"predictions": str(prediction), "fill": fill},
        has_truth=truth is not None,
    )


def folder_cases(
    predictions: Path,
    truths: Path | None = None,
    *,
    frames: Path | None = None,
    pattern: str | None = None,
    occlusion: Path | None = None,
    confidence: Path | None = None,
    mode: str | None = None,
    fill: bool = False,
    skip_incomplete: bool = False,
) -> Cases:
    """Every truth needs a prediction at the same relative path, in any format, and the reverse."""
    footage = frames_behind(predictions, frames, pattern) if frames else None
    cuts: list[str] = []
    notes: list[str] = []
    if truths is None:
        found = {"prediction": named_fields(predictions)}
    else:
        found, cuts, notes = _matched(predictions, truths, occlusion, confidence, skip_incomplete)
    names = list(found["prediction"])
    if footage and footage.pair_count and len(names) + len(cuts) < footage.pair_count:
        notes.append(f"Scored {len(names):,} of the {footage.pair_count:,} pairs in {frames}.")

    def loaders() -> Iterator[Loader]:
        for name, pair in with_frames(names, footage):
            files = {role: paths[name] for role, paths in found.items()}
            yield partial(_saved_case, name, files, pair, mode, fill)

    inputs = [path for paths in found.values() for path in paths.values()]
    sources = _given(truth=truths, frames=frames, occlusion=occlusion, confidence=confidence)
    return Cases(
        names,
        loaders,
        inputs + (footage.files if footage else []),
        {role: str(path) for role, path in sources.items()},
        _saved_settings(predictions, fill),
        has_truth=truths is not None,
        notes=notes,
        cuts=cuts,
    )


def saved_cases(
    dataset: Dataset,
    predictions: Path,
    *,
    fill: bool | None = None,
    confidence: Path | None = None,
    skip_incomplete: bool = False,
) -> Cases:
    """A dataset's saved predictions. By default, only KITTI's own PNGs may be sparse."""
    subsets = {pair.subset for pair in dataset.pairs}

    def names_of(pair: PairFiles) -> list[str]:
        names = [pair.name, *pair.aliases]
        return names + [
            one.removeprefix(f"{pair.subset}/") for one in names if {pair.subset} == subsets
        ]

    unscored = "|".join(dataset.benchmark.unscored(dataset.root, dataset.mode)) or "(?!)"
    index = FieldIndex(predictions, skip=re.compile(f"(^|/)({unscored})(?![A-Za-z0-9])").search)
    wanted = {pair.name: names_of(pair) for pair in dataset.pairs}
    coverage.refuse_truth_alone(index, wanted)
    found = {"prediction": index.match(wanted, "prediction")}
    used = list(found["prediction"].values())
    truths = [path for pair in dataset.pairs for path in (pair.truth, pair.mask) if path]
    coverage.refuse_own_truth(used, truths, dataset.root)
    coverage.recorded_cuts(
        found["prediction"], {one.name: one.truth for one in dataset.pairs if one.truth}
    )
    found |= _confidences(found["prediction"], confidence, wanted)
    others = [
        path for pair in dataset.left_out for path in index.candidates(pair.name, names_of(pair))
    ]
    confidences = list(found.get("confidence", {}).values())
    spare = coverage.spare_predictions(index, used + others, truths + confidences)
    notes = coverage.without_truth(list(spare), dataset.root, skip_incomplete)

    def predict(pair: PairFiles, sample: Sample) -> Case:
        files = {role: paths[pair.name] for role, paths in found.items()}
        official = dataset.benchmark.fills_png and files["prediction"].suffix.lower() == ".png"
        filled = official if fill is None else fill
        case = _dataset_case(
            pair, sample, read_prediction(files["prediction"], _KINDS[dataset.mode])
        )
        stated = _confidence(files, filled)
        return replace(case, files={**files, **case.files}, fill=filled, confidence=stated)

    cases = _dataset_cases(dataset, predict, _saved_settings(predictions, fill))
    return replace(cases, inputs=[*cases.inputs, *used, *confidences], notes=[*cases.notes, *notes])


def estimated_cases(dataset: Dataset, estimator: Estimator, settings: Mapping[str, Any]) -> Cases:
    """Run a method on a dataset's pairs, as `evaluate` asks for them; see its example.

    Parameters
    ----------
    dataset : Dataset
    estimator : Estimator
        Its confidence is judged too, if it gives one.
    settings : dict
        JSON values that describe the method in the report.

    Returns
    -------
    Cases
    """

    def predict(pair: PairFiles, sample: Sample) -> Case:
        start = time.perf_counter()
        estimate = checked_estimate(estimator, sample.first, sample.second, pair.first, pair.second)
        seconds = time.perf_counter() - start
        case = _dataset_case(pair, sample, field_of(estimate, dataset.mode))
        return replace(case, seconds=round(seconds, 4), confidence=estimate.confidence)

    method = method_name(settings) or type(estimator).__name__
    return replace(_dataset_cases(dataset, predict, settings), method=method, timed=True)


def _dataset_cases(
    dataset: Dataset, predict: Callable[[PairFiles, Sample], Case], settings: Mapping[str, Any]
) -> Cases:
    def loaders() -> Iterator[Loader]:
        read = lru_cache(4)(read_image)  # One pair's second frame is often the next one's first.

        def load(pair: PairFiles) -> Case:
            case = predict(pair, sample := pair.load(read))
            fine = sample.fine_truth if isinstance(sample, SupersampledPair) else None
            return case if fine is None else case.against_closest(fine)

        return (partial(load, pair) for pair in dataset.pairs)

    data = {"dataset": dataset.name, "root": str(dataset.root)}
    names = [pair.name for pair in dataset.pairs]
    inputs = [path for pair in dataset.pairs for path in pair.paths]
    return Cases(names, loaders, inputs, data, settings, notes=dataset.notes)


def _dataset_case(pair: PairFiles, sample: Sample, prediction: np.ndarray) -> Case:
    return Case(
        pair.name,
        prediction,
        sample.truth,
        (sample.first, sample.second),
        sample.visible,
        sample.visible_truth,
        pair.subset,
        _given(truth=pair.truth),
    )


def _matched(
    predictions: Path,
    truths: Path,
    occlusion: Path | None,
    confidence: Path | None,
    skip_incomplete: bool,
) -> tuple[dict[str, dict[str, Path]], list[str], list[str]]:
    """Each role's files by name; the cuts, which are not among them; and the notes."""
    true = coverage.named_truths(truths)
    index = FieldIndex(predictions)
    given = index.match({name: [name] for name in true}, "prediction")
    coverage.refuse_own_truth(given.values(), true.values())
    cuts = coverage.recorded_cuts(given, true)
    wanted = {name: [name] for name in true if name not in cuts}
    found = {"prediction": {name: given[name] for name in wanted}, "truth": true}
    if occlusion:
        masks = {name: [name, re.sub("disp0GT$", "mask0nocc", name)] for name in wanted}
        without_truths = FieldIndex(occlusion, skip=lambda name: name.endswith("disp0GT"))
        found["occlusion"] = without_truths.match(masks, "mask")
    found |= _confidences(found["prediction"], confidence, wanted)
    others = (path for paths in found.values() for path in paths.values())
    spare = coverage.spare_predictions(index, given.values(), others)
    cuts += coverage.recorded_cuts(spare, {})
    notes = coverage.without_truth([n for n in spare if n not in cuts], truths, skip_incomplete)
    if not skip_incomplete:
        coverage.refuse_dangling_links(truths)
    return found, cuts, notes


def _confidences(
    predictions: Mapping[str, Path], folder: Path | None, wanted: Mapping[str, Sequence[str]]
) -> dict[str, dict[str, Path]]:
    """Those in `folder`; else the ones that a sequence wrote, if every prediction has one."""
    if folder:
        names = {key: [*own, f"{key}_confidence"] for key, own in wanted.items()}
        return {"confidence": FieldIndex(folder).match(names, "confidence")}
    beside = {name: one for name, path in predictions.items() if (one := confidence_beside(path))}
    return {"confidence": beside} if len(beside) == len(predictions) else {}


def _saved_case(
    name: str, files: Mapping[str, Path], frames: Sequence[Reader], mode: str | None, fill: bool
) -> Case | None:
    truth = read_field(files["truth"]) if "truth" in files else None
    kind = _KINDS[mode] if mode else None if truth is None else kind_of(truth)
    if truth is not None and kind_of(truth) != kind:
        raise InputError(f"{files['truth']}: it holds {kind_of(truth)}, and the mode is {mode}")
    prediction = read_prediction(files["prediction"], kind)
    if truth is None and not known(prediction).any():
        return None
    visible = noc = None
    if truth is not None and "occlusion" in files:
        visible, noc = read_visible(files["occlusion"], truth)
    images = (frames[0](), frames[1]()) if frames else None
    stated = _confidence(files, fill)
    case = Case(
        name, prediction, truth, images, visible, noc, files=files, fill=fill, confidence=stated
    )
    doubled = truth is not None and truth.shape[:2] == tuple(np.multiply(prediction.shape[:2], 2))
    if truth is not None and doubled and files["truth"].suffix.lower() in (".flo5", ".dsp5"):
        return case.against_closest(truth)
    return case


def _confidence(files: Mapping[str, Path], fill: bool) -> np.ndarray | None:
    if "confidence" not in files:
        return None
    values = read_confidence(files["confidence"])
    return np.nan_to_num(values) if fill else values


def _saved_settings(predictions: Path, fill: bool | None) -> dict[str, Any]:
    settings = {"predictions": str(predictions), "fill": fill}
    record = read_record(predictions)
    return {**settings, "made_by": record.settings} if record else settings


def _given(**paths: Path | None) -> dict[str, Path]:
    return {role: path for role, path in paths.items() if path}
