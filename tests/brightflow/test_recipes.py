import json
import subprocess
import sys
from dataclasses import asdict

import pytest

from flowkit import InputError
from flowkit.brightflow.config.plan import TrainingRequest, features, new_plan, resumed_plan
from flowkit.brightflow.config.recipes import (
    RECIPES,
    RecipeLayer,
    assignment_layer,
    compose,
    dotted,
    read_layer,
)
from flowkit.brightflow.config.schedule import learning_rate_at, phase_at, typical_phases
from flowkit.brightflow.config.settings import needs_of
from flowkit.nets.settings import ARCHITECTURES, Inference


def layers(*assignments):
    return [assignment_layer(assignment) for assignment in assignments]


def planned(*assignments, dataset="sintel", cuda=True, start=None):
    return new_plan(
        TrainingRequest(dataset=dataset, layers=layers(*assignments), init=start and "weights"),
        cuda,
        start,
    )


def test_cuda_gets_the_papers_recipe_for_the_dataset():
    for dataset, expected in {
        "sintel": ((368, 496), "range-map", 1, 2.5),
        "kitti": ((296, 696), "forward-backward", 2, 2),
        "chairs": ((368, 496), "range-map", 1, 2),
    }.items():
        plan = planned(dataset=dataset)
        data, loss = plan.recipe.data, plan.recipe.loss
        assert (data.crop, loss.occlusion, loss.smoothness_order, loss.smoothness) == expected
        assert (plan.recipes, data.batch, plan.inference.iters) == ([dataset], 8, 12)
        assert plan.architecture.context_norm == "instance"
    assert planned("network.arch=scv").inference.iters == 8
    assert planned(cuda=False).recipes == ["cpu", "taught"]
    assert planned("teacher.name=none", cuda=False).recipes == ["cpu"]


@pytest.mark.parametrize("steps", [75_000, 150])
def test_the_papers_schedule_at_any_length(steps):
    recipe = planned(f"schedule.steps={steps}", dataset="kitti").recipe

    def at(step, before=0):
        return phase_at(recipe, step * steps // 75_000 - before)

    assert at(0).parts == at(20_000, 1).parts == ("census",)
    assert at(20_000).parts == at(25_000, 1).parts == ("census", "corrector")
    assert at(25_000).corrects and at(25_000).forward_backward
    assert not at(25_000, 1).forward_backward
    weights = [at(step).self_supervision for step in (30_000, 33_000, 37_500, 70_000)]
    assert weights == pytest.approx([0, 0.12, 0.3, 0.3])
    rates = [learning_rate_at(recipe, round(share * steps)) for share in (0, 0.8, 0.9, 1)]
    assert rates == pytest.approx([2e-4, 2e-4, 2e-4 * 0.001**0.5, 2e-7])


def test_the_teacher_works_alone_and_then_fades():
    recipe = planned("teacher.name=filterflow").recipe
    assert phase_at(recipe, 7_499).parts == ("teacher",)
    assert phase_at(recipe, 11_250).teacher == 0.5
    assert phase_at(recipe, 15_000).parts == ("census",)


def test_on_a_cpu_the_teacher_stays():
    last = typical_phases(planned(cuda=False).recipe)[-1]
    assert last.photometric and last.teacher > 0.9


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("steps", [1, 2, 7, 10**6])
def test_every_recipe_scales_to_any_length(name, steps):
    recipe = compose(
        [read_layer(name), *layers(f"schedule.steps={steps}", "teacher.name=filterflow")]
    )
    assert recipe.schedule.steps == steps and learning_rate_at(recipe, 0) > 0


def test_fine_tuning_keeps_the_checkpoints_form():
    start = ARCHITECTURES["gma"], Inference(iters=20, refine=True)
    plan = planned(cuda=False, start=start)
    assert (plan.architecture, plan.inference) == start
    assert plan.recipes == ["adapt", "cautious"]
    assert planned(start=start).recipes == ["sintel", "finetune"]
    with pytest.raises(InputError, match="gma, cannot be changed"):
        planned("network.arch=raft", start=start)


@pytest.mark.parametrize("cuda", [False, True])
def test_a_pyramid_network_adapts_with_the_teacher_unless_told_otherwise(cuda):
    start = ARCHITECTURES["pyramid"], Inference(iters=2)
    recipe = planned("schedule.steps=50", cuda=cuda, start=start).recipe
    assert phase_at(recipe, 45).parts == ("teacher", "census", "corrector", "correction")
    assert phase_at(recipe, 49).parts == ("known motion",) and recipe.monitoring.keep == "best"
    for chosen in (layers("teacher.name=none"), [read_layer("baseline")]):
        plan = new_plan(TrainingRequest(dataset="frames", layers=chosen), cuda, start)
        assert plan.recipes[:2] == ["sintel" if cuda else "cpu", "finetune"]


def test_a_run_resumes_with_its_own_settings_after_a_recipe_has_changed():
    earlier = RecipeLayer("cpu", {"correction": {"gate": "splat"}})
    plan = new_plan(TrainingRequest(dataset="synthetic", layers=[earlier]), False)
    stored = json.loads(json.dumps(asdict(plan)))
    assert resumed_plan(TrainingRequest(layers=[read_layer("cpu")]), stored).recipe == plan.recipe
    with pytest.raises(InputError, match="was started with"):
        resumed_plan(TrainingRequest(layers=[read_layer("adapt")]), stored)


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_a_file_however_it_was_saved(tmp_path, newline, encoding):
    text = "seed = 4 # été\n[schedule]\nsteps = 750\nself_from = 1\n[scenes]\nmotion = 3"
    (tmp_path / "a.toml").write_text(text, encoding, newline=newline)
    recipe = compose([read_layer(str(tmp_path / "a.toml"))])
    assert (recipe.seed, recipe.scenes.motion) == (4, 3.0)
    assert (recipe.schedule.self_from, recipe.schedule.corrector_from) == (1, 200)


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ("loss.smothness=1", r"in \[loss\], there is no setting 'smothness'"),
        ("steps=5", "no setting 'steps'"),
        ("loss=5", "loss must be a table"),
        ("loss.smoothness=nan", "must be a number"),
        ("loss.smoothness=-1", "a number from 0"),
        ("data.batch=2.5", "whole number"),
        ("data.batch=true", "whole number"),
        ("data.crop=[64]", "list of 2"),
        ("data.crop=[8, 64]", "from 32"),
        ("data.scene_variants=[{speed=1}]", "no setting 'speed'"),
        ("scenes.motion=fast", "must be a number"),
        ("schedule.steps=0", "from 1"),
        ("schedule.corrected_from=5", "must train before"),
        ("correction.gate=open", "splat, paper, census, edges, none"),
        ("augmentation.octaves=[1, 0]", "lowest, highest"),
        ("network.options.stride=3", "stride must be"),
        ("seed", "SECTION.NAME=VALUE"),
    ],
)
def test_bad_settings_are_named(assignment, cause):
    with pytest.raises(InputError, match=cause):
        planned(assignment)


@pytest.mark.parametrize(
    ("assignments", "cause"),
    [
        ("teacher.name=filterflow schedule.teacher_alone_until=75000 loss.smoothness=9", "census"),
        ("teacher.weight=2", "without teacher"),
        ("schedule.teacher_until=9", "without teacher"),
        ("correction.enabled=false correction.gate=paper", "without correction"),
        ("schedule.corrected_from=75000 correction.clip=false", "without correction"),
        ("loss.smoothness=0 loss.smoothness_order=2", "without loss.smoothness"),
        ("schedule.forward_backward_from=9", "without forward-backward"),
        ("scenes.motion=3", "without the dataset synthetic"),
        ("data.skip_cuts=false", "without the dataset frames"),
        ("network.scv_norm=batch", "without SCV"),
        ("network.alone_share=0.5", "without a guided network"),
        ("augmentation.rescale=0 augmentation.octaves=[0,1]", "without augmentation.rescale"),
        ("optimiser.muon_weight_decay=0.1", "without optimiser.muon_rate"),
        ("seed=1 seed=2", "both set seed"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(assignments, cause):
    *others, _ = assignments.split()
    planned(*others)
    with pytest.raises(InputError, match=cause):
        planned(*assignments.split())


def test_some_run_has_what_each_setting_needs():
    guided = ARCHITECTURES["guided"], Inference()
    plans = [
        planned("network.arch=scv", "augmentation.eraser=0.5", dataset="kitti"),
        planned(dataset="synthetic", cuda=False),
        planned(dataset="frames", start=guided),
    ]
    needs = {need for name, _ in dotted(asdict(plans[0].recipe)) for need in needs_of(name)}
    assert len(needs) > 15 and needs <= set().union(*map(features, plans))


def test_every_option_acts_whatever_their_order():
    options = ["network.options.stride=8", "network.options.matches=4", "network.arch=scv"]
    plan = planned(*options, "schedule.self_from=50", "schedule.steps=750")
    assert (plan.architecture.stride, plan.architecture.matches) == (8, 4)
    assert (plan.recipe.schedule.self_from, plan.recipe.schedule.corrector_from) == (50, 200)


def test_a_built_in_recipe_does_not_ask_for_its_architecture():
    request = TrainingRequest(dataset="frames", layers=[read_layer("cpu")])
    assert (
        new_plan(request, False, (ARCHITECTURES["raft"], Inference())).architecture.name == "raft"
    )


def test_the_authors_scv_keeps_32_matches():
    chosen = [read_layer("reference"), *layers("network.arch=scv")]
    plan = new_plan(TrainingRequest(dataset="sintel", layers=chosen), True)
    assert (plan.architecture.matches, planned("network.arch=scv").architecture.matches) == (32, 8)


def test_the_command_loads_without_torch():
    code = (
        "import sys, flowkit_cli.commands.train_bright; print({'torch', 'numba'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
