"""A folder that holds another run is refused, and one that holds this run is not."""

import shutil

import numpy as np
import pytest

import goalrl
from goalrl.stored import storage
from tests.training import small
from tests.training.walkers import Walker, train

pytestmark = pytest.mark.filterwarnings("ignore:.*(time limit|starts over|ignores its seed)")


class Lenient(Walker):
    def __init__(self, tolerance, seed=None):
        super().__init__()
        self.tolerance, self.seed = tolerance, seed


class Mirrored(Walker):
    def __init__(self, sign):
        super().__init__(sign * 0.25)
        self.gear = vars(self).pop("stride")

    stride = property(lambda self: self.gear, lambda self, value: vars(self).update(stride=value))


class Unseeded(Walker):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int(np.random.default_rng().integers(2**31)))


class RandomlyBuilt(Walker):
    def __init__(self):
        self.tolerance, self.gear = 0.2, np.random.default_rng().uniform(0.1, 0.9)

    stride = property(lambda self: self.gear)


@pytest.mark.parametrize(
    ("kind", "values", "cause"),
    [(Lenient, (0.2, 0.2001), "tolerance was 0.2 and is now 0.2001"), (Mirrored, (1, -1), "other observations")],
)
def test_another_env_is_refused(kind, values, cause, tmp_path):
    train(kind(values[0]), steps=4, logdir=tmp_path)
    before = small.snapshot(tmp_path)
    for other in (kind(values[1]), lambda: kind(values[1])):
        with pytest.raises(goalrl.UsageError, match=f"{cause}.*from_checkpoint"):
            train(other, steps=8, logdir=tmp_path)
    assert small.snapshot(tmp_path) == before
    assert train(kind(values[0]), steps=8, logdir=tmp_path).steps == 8
    assert train(kind(values[1]), steps=12, logdir=tmp_path, check=False).steps == 12


@pytest.mark.parametrize("make", [Unseeded, lambda: RandomlyBuilt, lambda: Lenient(0.2, seed=str(object()))])
def test_an_env_that_does_not_repeat_resumes(make, tmp_path):
    assert [train(make(), steps=steps, logdir=tmp_path).steps for steps in (4, 8)] == [4, 8]


def test_an_env_goes_on_as_its_curriculum_left_it(tmp_path):
    env = Walker()
    train(env, steps=4, logdir=tmp_path, callback=lambda state: setattr(env, "stride", 0.5))
    assert train(env, steps=8, logdir=tmp_path).steps == 8
    env.stride = -0.5
    with pytest.raises(goalrl.UsageError, match="another env"):
        train(env, steps=12, logdir=tmp_path)


def test_other_demonstrations_are_refused_though_they_are_as_many(tmp_path):
    paths = train(Walker, steps=24).replay.paths()
    train(Walker, steps=4, logdir=tmp_path, demonstrations=paths[:2])
    with pytest.raises(goalrl.UsageError, match=r"other episodes as demonstrations.*from_checkpoint"):
        train(Walker, steps=8, logdir=tmp_path, demonstrations=paths[1:])
    assert train(Walker, steps=8, logdir=tmp_path, demonstrations=paths[1::-1]).replay.n_transitions_stored == 24


def test_a_warm_start_into_another_runs_folder_is_refused(tmp_path):
    for name in "ab":
        train(Walker, steps=4, logdir=tmp_path / name)
    with pytest.raises(goalrl.UsageError, match="did not start from"):
        train(Walker, steps=8, logdir=tmp_path / "b", from_checkpoint=tmp_path / "a")


def test_a_new_run_does_not_inherit_the_best_policy(tmp_path):
    train(Walker, steps=8, logdir=tmp_path)
    for checkpoint in tmp_path.glob("ckpt-*"):
        shutil.rmtree(checkpoint)
    train(Walker, steps=4, logdir=tmp_path, eval_every=None)
    assert not (tmp_path / "best").exists()
    assert storage.read_state(tmp_path / "best.superseded-1", "score")["step"] == 8


def test_a_preset_keeps_a_stored_rate_and_the_settings_still_repeat(tmp_path):
    small.train(preset="small", steps=4, logdir=tmp_path)
    small.train(preset="small", steps=8, logdir=tmp_path, learning_rate=0.5)
    run = small.train(preset="small", steps=12, logdir=tmp_path)
    assert (run.agent.settings.learning_rate, len(run.settings["rate_changes"])) == (0.5, 1)
    assert goalrl.train(**run.settings).agent.settings == run.agent.settings


def test_the_paper_preset_does_not_plan_unless_its_stored_run_might(tmp_path):
    assert small.train(preset="paper", steps=0).settings["planning"] is False
    small.train(preset="paper", planning="auto", steps=4, logdir=tmp_path)
    assert small.train(preset="paper", steps=8, logdir=tmp_path).settings["planning"] == "auto"


def test_a_run_that_never_saved_is_not_passed_off_as_trained(tmp_path):
    small.train(steps=8, logdir=tmp_path)
    shutil.rmtree(tmp_path / "ckpt-8")  # As after a kill.
    for load in (goalrl.load_policy, goalrl.load_agent, lambda run: small.train(from_checkpoint=run)):
        with pytest.raises(goalrl.UsageError, match=r"saved nothing since it began.*best"):
            load(tmp_path)
    assert goalrl.load_agent(tmp_path / "ckpt-0").step == 0
    assert goalrl.train(logdir=tmp_path).steps == 8
