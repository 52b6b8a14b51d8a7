import jax
import numpy as np
import pytest

from data_pipelines.base.errors import InputError
from experiments import efficiency_fashion_mnist, efficiency_fashion_mnist_mlp, efficiency_imagenet
from ocl_jax.config import complete
from ocl_jax.evaluation.conformance import check_learner
from ocl_jax.learners import registry
from ocl_jax.learners.incremental import fit, wa
from ocl_jax.learners.incremental.settings import Schedule
from ocl_jax.learners.registry import INCREMENTAL
from ocl_jax.runs.dry_run import dry_run


@pytest.mark.slow
@pytest.mark.parametrize("method", INCREMENTAL)
def test_conformance(make, method):
    check_learner(lambda: make(method))


def test_resuming_in_the_middle_of_an_epoch_repeats_nothing(start):
    whole, broken = (start("offline", batch_size=8) for _ in range(2))
    whole.learn(0, 1, 2)
    first = start("offline", batch_size=8).learn(0, 1)
    next(first.learn_step(range(120, 180)))
    assert 0 < first.cost().updates < 180
    broken.learner.restore(first.state())
    assert broken.learn(2).cost() == whole.learner.cost()
    np.testing.assert_array_equal(broken.ranking().scores, whole.ranking().scores)


def test_a_class_that_returns_is_refused(start):
    with pytest.raises(InputError, match=r"no class in common.*--order=class_incremental"):
        start("icarl", shuffled=True).learn(0, 1)


def test_too_few_exemplars_are_refused(start):
    with pytest.raises(InputError, match="one for each of the 7 classes"):
        start("wa", exemplars=6)


@pytest.mark.parametrize("inner", ["icarl", "base", "head"])
def test_only_a_streaming_learner_can_follow_the_base_network(make, inner):
    with pytest.raises(InputError, match="must be a streaming learner"):
        make("base", **{"base.method": inner})


def test_each_section_checks_its_own_keys(make):
    with pytest.raises(InputError, match=r"simple_der\.keep is 0.0, but must be above 0"):
        make("simple_der", keep=0.0)
    with pytest.raises(InputError, match=r"bic\.balance_milestones is 'x'"):
        make("bic", balance_milestones="x")


def test_a_diverged_learner_stops_and_cannot_be_saved(start):
    trial = start("icarl", learning_rate=1e30)
    with pytest.raises(InputError, match=r"not finite in step 1.*icarl\.learning_rate"):
        trial.learn(0)
    with pytest.raises(InputError, match="diverged"):
        trial.learner.state()


def test_schedules():
    published = Schedule(10, 2.0, milestones=(4, 8), decay=0.2, warm_up_epochs=1)
    rates = [published.rate(iteration, 2) for iteration in (0, 1, 7, 8, 16)]
    assert rates == pytest.approx([1, 2, 2, 0.4, 0.08])
    assert [Schedule(4, 1.0).rate(i, 1) for i in (0, 2)] == pytest.approx([1, 0.5])


def test_a_step_lowers_for_accelerators(start):
    trial = start("wa")
    trial.learn(0)
    state, step = trial.state, trial.learner.setup
    training = wa.train(state, step)
    train = fit.train_state(state, step, state.params, state.stats)
    arguments = fit.step_arguments(training, state, step, trial.everything[:16], 0)
    update = fit.compiled_step(state.network, training.loss, constrain=training.constrain)
    exported = jax.export.export(update, platforms=["cuda", "tpu"])(train, *arguments)
    assert exported.out_avals[-1].shape == ()


def test_the_dry_run_gives_the_published_columns():
    published = {  # GB and millions of updates, from Table 1 of Harun et al. 2023
        "offline": ["192.89", "115.31"],
        "icarl": ["22.32", "79.94"],
        "end_to_end": ["22.32", "93.26"],
        "bic": ["22.32", "119.91"],
        "wa": ["22.32", "133.23"],
        "simple_der": ["22.39", "213.17"],
        "der": ["22.74", "213.17"],
        "der_pruned": ["22.32", "213.17"],
        "remind": ["2.05", "58.77"],  # printed as 58.78, which its formula does not give
    }
    table = dry_run(complete(efficiency_imagenet.get_config()).to_dict(), [*published, "acm"])
    rows = {line.split()[0]: line.split()[2:4] for line in table.splitlines()[1:-1]}
    assert rows == published
    assert "no nominal formula" in table.splitlines()[-1]


def test_a_dry_run_needs_no_trainable_network_for_a_method_without_a_formula():
    config = complete({"backbone": "dinov2_small", "nominal": {"samples": 9, "classes": 3}})
    assert "no nominal formula" in dry_run(config.to_dict(), ["acm"])


def test_a_dry_run_without_stated_sizes_counts_the_data(tmp_path):
    np.savez(tmp_path / "f.npz", features=np.ones((1000, 3)), labels=np.arange(1000) % 10)
    config = complete({"data": str(tmp_path / "f.npz"), "offline.epochs": 50}).to_dict()
    assert dry_run(config, ["offline"]).split()[-1] == "0.05"
    with pytest.raises(InputError, match="needs --data"):
        dry_run(complete({}).to_dict(), ["offline"])


@pytest.mark.parametrize(
    "experiment", [efficiency_fashion_mnist, efficiency_fashion_mnist_mlp, efficiency_imagenet]
)
def test_every_method_of_an_experiment_accepts_its_settings(experiment):
    config = complete(experiment.get_config()).to_dict()
    for method in config["compare"]["methods"].split(","):
        learner = registry.build(method, config | {"data_kind": "images", "config": config})
        assert not learner.pretrained
