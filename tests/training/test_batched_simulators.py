"""Vector envs that reset within the step, whether or not they say so."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

import goalrl
from goalrl.envs.instances.instances import OneSlot
from goalrl.evaluation.episodes import play_episode
from tests.run.parts import ListLogger
from tests.training.walkers import STRIDE, Walker, assert_steps_are_real, is_near, train

COUNT = 3
LENGTHS = np.array([4, 5, 6])


class Swarm(VectorEnv):
    """Pays 1 at the goal and else 0, so that rewards do not give its mode away."""

    num_envs = COUNT
    single_observation_space, single_action_space = Walker.observation_space, Walker.action_space
    observation_space = batch_space(single_observation_space, COUNT)
    action_space = batch_space(single_action_space, COUNT)

    def __init__(self, tell=lambda last, over: {}, waits=False, crashes=False, **metadata):
        self.tell, self.waits, self.crashes, self.metadata = tell, waits, crashes, metadata

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.spots, self.targets, self.ages = np.zeros((COUNT, 2)), np.zeros((COUNT, 2)), np.zeros(COUNT, int)
        self.restart(np.ones(COUNT, bool))
        return self.look(), {}

    def restart(self, which):
        self.spots[which], self.targets[which] = self.np_random.uniform(-0.6, 0.6, (2, which.sum(), 2))
        self.ages[which] = 0

    def look(self):
        return {"observation": self.spots.copy(), "achieved_goal": self.spots.copy(), "desired_goal": self.targets + 0}

    def step(self, actions):
        due = self.ages == LENGTHS
        self.spots, self.ages = self.spots + STRIDE * actions, self.ages + 1
        self.restart(due)
        rewards, over, last = (
            self.compute_reward(self.spots, self.targets, {}) * ~due,
            self.ages == LENGTHS,
            self.look(),
        )
        info = {"is_success": rewards > 0}
        if over.any() and not self.waits:
            self.restart(over)
            info |= self.tell(last, over)
        return self.look(), rewards, over & self.crashes, over & (not self.crashes), info

    def compute_reward(self, achieved, desired, info):
        return is_near(achieved, desired) * 1.0


def listed(last, over):
    return [{key: value[slot] for key, value in last.items()} if over[slot] else None for slot in range(COUNT)]


SWARMS = {
    "final_obs": (Swarm(lambda last, over: {"final_obs": np.array(listed(last, over)), "_final_obs": over}), 0),
    "a batch": (Swarm(lambda last, over: {"final_observation": last}), 0),
    "a list": (Swarm(lambda last, over: {"terminal_observation": listed(last, over)}), 0),
    "the ended": (Swarm(lambda last, over: {"terminal_obs": {key: last[key][over] for key in last}}), 0),
    "next step": (Swarm(waits=True), 0),
    "silent": (Swarm(), 1),
    "declared": (Swarm(autoreset_mode=AutoresetMode.SAME_STEP), 1),
}


@pytest.mark.parametrize(("env", "left_out"), SWARMS.values(), ids=SWARMS)
def test_every_stored_step_is_real(env, left_out):
    paths = list(train(env, steps=60, warmup_steps=59, eval_every=None).replay.paths())
    for path in paths:
        before, after = path["observations"]["observation"], path["next_observations"]["observation"]
        np.testing.assert_allclose(after, before + STRIDE * path["actions"], atol=1e-6)
    assert max(len(path["actions"]) for path in paths) == LENGTHS.max() - left_out


@pytest.mark.parametrize("name", ["a batch", "silent"])
def test_evaluation_sees_the_last_steps_flag(name):
    def steer(observation):
        return np.clip(4 * (observation["desired_goal"] - observation["achieved_goal"]), -1, 1)

    result = goalrl.evaluate(steer, SWARMS[name][0], episodes=3)
    assert (result.success_rate, [each.length for each in result.results]) == (1, LENGTHS.tolist())


def test_crashes_are_not_left_out():
    with pytest.raises(goalrl.UsageError, match=r"every failure.*final_obs"):
        train(Swarm(crashes=True), eval_every=None)


class TorchSwarm(gymnasium.Env):
    """Made like Isaac Lab's envs: no vector env, tensors everywhere, and scalars among the batches of its info."""

    single_observation_space, single_action_space = Walker.observation_space, Walker.action_space
    observation_space, action_space = Swarm.observation_space, Swarm.action_space
    max_episode_length = 5

    def __init__(self, num_envs=40):
        self.num_envs = num_envs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.spots, self.targets = torch.zeros((2, self.num_envs, 2), dtype=torch.float64)
        self.restart(torch.ones(self.num_envs, dtype=torch.bool))
        self.ages = torch.arange(self.num_envs) % 3
        return self.look(), {}

    def restart(self, which):
        self.spots[which], self.targets[which] = torch.tensor(self.np_random.uniform(-0.6, 0.6, (2, which.sum(), 2)))

    def look(self):
        return {"observation": self.spots, "achieved_goal": self.spots, "desired_goal": self.targets}

    def step(self, actions):
        self.spots += STRIDE * actions.to(self.spots.device)
        self.ages += 1
        rewards, over = self.compute_reward(self.spots, self.targets, {}), self.ages == 5
        last = {key: value.clone() for key, value in self.look().items()}
        self.restart(over)
        self.ages[over] = 0
        info = {"success": (rewards == 0) & ~over, "log/heat": torch.tensor(3.0), "curriculum": {"level": 2}}
        if over.any():
            info |= {"final_observation": last, "final_info": {"success": rewards == 0}, "_final_info": over}
        return self.look(), rewards.requires_grad_(), torch.zeros_like(over), over, info

    def compute_reward(self, achieved, desired, info):
        return torch.from_numpy(np.array(is_near(achieved.numpy(), desired.numpy()))).double() - 1


@pytest.mark.filterwarnings("error")
def test_a_simulator_in_torch_trains_and_is_evaluated():
    logger = ListLogger()
    run = train(TorchSwarm, steps=600, warmup_steps=500, eval_every=600, eval_episodes=50, logger=logger)
    assert_steps_are_real(run)
    paths = run.replay.paths()
    assert run.replay.n_transitions_stored == run.steps and max(len(path["actions"]) for path in paths) == 5
    for path in paths:
        assert [info["is_success"] for info in path["infos"]] == (path["rewards"] == 0).tolist()
    assert run.agent.env_spec.max_episode_length == 5
    assert set(logger.values("log/heat")) == {3} and logger.values("eval/episodes") == [50]


def test_an_env_that_gives_tensors_may_still_want_arrays():
    class Mixed(TorchSwarm):
        def step(self, actions):
            return super().step(torch.from_numpy(actions))

    assert_steps_are_real(train(Mixed(), steps=200, warmup_steps=200, eval_every=None))


def test_a_simulator_that_never_resets_is_refused():
    class Stuck(TorchSwarm):
        def step(self, actions):
            self.ages += 1
            return self.look(), -torch.ones(self.num_envs), self.ages < 0, self.ages >= 5, {}

    with pytest.raises(goalrl.UsageError, match="does not reset by itself"):
        train(Stuck(), eval_every=None)


@pytest.mark.parametrize("name", ["final_obs", "next step", "silent"])
def test_episodes_played_together_are_those_played_in_turn(name):
    env = SWARMS[name][0]
    policy = train(env, steps=12, eval_every=None).policy
    together = goalrl.evaluate(policy, env, episodes=COUNT).results
    for slot, episode in enumerate(together):
        alone = play_episode(policy, OneSlot(env, slot=slot, evaluated=True), episode.seed)
        np.testing.assert_equal(vars(episode), vars(alone))


def test_the_env_that_is_trained_on_is_not_evaluated():
    env = TorchSwarm()
    with pytest.warns(UserWarning, match="no evaluations"):
        train(lambda: env, steps=80, eval_every=40, check=False)
    with pytest.raises(goalrl.UsageError, match="not trained on"):
        train(env, eval_env=env, eval_every=40, check=False)


def test_many_envs_get_defaults_of_their_own_and_resume_with_them(tmp_path):
    def settings(envs, **given):
        options = {"hidden_sizes": (8,), "progress": False, "callback": lambda state: True, **given}
        record = goalrl.train(lambda: TorchSwarm(envs), **options).settings
        return [record[name] for name in ("updates_per_step", "batch_size", "warmup_steps", "eval_every")]

    assert settings(32) == [1, 256, 1000, 2500]
    assert settings(1024, logdir=tmp_path) == settings(1024, logdir=tmp_path) == [1 / 64, 256, 5120, 160_000]
    assert settings(1024, updates_per_step=1, warmup_steps=7) == [1, 256, 7, 2500]


def test_a_warm_start_is_fitted_to_its_own_number_of_envs(tmp_path):
    def settings(envs, **given):
        options = {"hidden_sizes": (8,), "progress": False, "check": False, "callback": lambda state: True, **given}
        record = goalrl.train(lambda: TorchSwarm(envs), **options).settings
        return [record[name] for name in ("updates_per_step", "warmup_steps", "discount")]

    few, many = tmp_path / "few", tmp_path / "many"
    settings(2, logdir=few, updates_per_step=0.5, discount=0.7)
    assert settings(8, from_checkpoint=few) == [0.5, 1000, 0.7]
    assert settings(1024, from_checkpoint=few, logdir=many) == [1 / 128, 5120, 0.7]
    assert settings(1024, from_checkpoint=many) == [1 / 128, 5120, 0.7]
    assert settings(512, from_checkpoint=many) == [1 / 32, 2560, 0.7]
    assert settings(2, from_checkpoint=many) == [1, 1000, 0.7]


def test_a_short_run_of_many_envs_learns_and_its_record_repeats_it():
    run = goalrl.train(lambda: TorchSwarm(1024), steps=4096, hidden_sizes=(8,), progress=False)
    assert run.agent.updates == 32
    again = goalrl.train(**run.settings | {"env": lambda: TorchSwarm(1024)})
    np.testing.assert_equal(again.policy.save(), run.policy.save())


def test_runs_with_many_envs_repeat_under_a_seed():
    first, second = (train(TorchSwarm, steps=400, updates_per_step=0.05, eval_every=None) for _ in range(2))
    assert first.agent.updates > 10
    np.testing.assert_equal(first.policy.save(), second.policy.save())
