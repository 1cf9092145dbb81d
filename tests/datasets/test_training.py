import json

import gymnasium
import minari
import numpy as np
import pytest

import goalrl
from goalrl.cli import main
from goalrl.envs import WholeStateGoals
from goalrl.envs.instances.making import make_env
from goalrl.errors import UsageError
from goalrl.outputs.collecting import collect
from tests.agents.parts import assert_close
from tests.datasets.logs import KEYS, PLANE, TINY, Plane, as_file, as_paths, near, walks

ONLINE = {key: value for key, value in TINY.items() if key != "updates"} | {"steps": 30, "warmup_steps": 10}
FLAGS = ["--hidden-sizes", "4", "--batch-size", "8", "--no-progress", "--no-fused", "--eval-episodes", "1"]


@pytest.mark.parametrize("algo", [None, "gcbc", "crl"])
def test_a_policy_learns_to_reach_goals_from_random_walks(algo):
    settings = {"updates": 400, "hidden_sizes": (32,), "batch_size": 64, "learning_rate": 0.01, "threads": 1}
    run = goalrl.train(dataset=as_paths(walks(300)), algo=algo, backend="torch", progress=False, **settings)
    assert (run.settings["algo"], run.steps, run.agent.updates) == (algo or "gciql", 400, 400)
    assert goalrl.evaluate(run.policy, Plane, episodes=30, max_episode_length=10).success_rate > 0.6


@pytest.mark.parametrize("settings", [{}, {"algo": "ddpg", "prioritized": True, "reward_fn": near}])
def test_a_run_resumes_exactly_and_keeps_no_copy_of_its_data(tmp_path, backend_name, settings):
    path = as_file(walks(400, goals=bool(settings)), tmp_path)
    settings = TINY | settings | {"backend": backend_name, "dataset": path}
    whole = goalrl.train(**settings | {"updates": 7})
    goalrl.train(**settings, logdir=tmp_path / "run")
    resumed = goalrl.train(logdir=tmp_path / "run", updates=7, reward_fn=settings.get("reward_fn"))
    assert_close(resumed.agent.save(), whole.agent.save())
    assert "table" not in (tmp_path / "run/ckpt-7/state.json").read_text()


def test_a_resume_refuses_other_data(tmp_path):
    paths = as_paths(walks())
    goalrl.train(dataset=paths, logdir=tmp_path, **TINY)
    with pytest.raises(UsageError, match="Pass dataset= again"):
        goalrl.train(logdir=tmp_path, updates=6)
    assert goalrl.train(dataset=paths, logdir=tmp_path, updates=6).steps == 6
    paths[1]["actions"][2] = 0
    with pytest.raises(UsageError, match="the dataset was '24 steps"):
        goalrl.train(dataset=paths, logdir=tmp_path, updates=8)
    with pytest.raises(UsageError, match="holds no episodes"):
        goalrl.train(dataset=tmp_path, **TINY)


def test_a_resume_refuses_other_endings(tmp_path):
    paths = as_paths(walks(goals=True))
    goalrl.train(dataset=paths, reward_fn=near, logdir=tmp_path, **TINY)
    paths[1]["terminals"][-1] = True
    with pytest.raises(UsageError, match="the dataset was '24 steps"):
        goalrl.train(dataset=paths, reward_fn=near, logdir=tmp_path, updates=8)


def test_the_env_is_evaluated_on_and_changes_nothing_that_is_learned(tmp_path, capsys):
    settings = TINY | {"dataset": as_paths(walks()), "discount": 0.9}
    alone = goalrl.train(**settings)
    watched = goalrl.train(**settings | {"progress": True}, eval_env=Plane, eval_every=2, logdir=tmp_path)
    assert_close(watched.agent.get_weights(), alone.agent.get_weights())
    lines = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    assert [line["step"] for line in lines if "eval/success_rate" in line] == [2, 4]
    assert "4/4 updates" in capsys.readouterr().err
    assert goalrl.load_policy(tmp_path, which="best").env_spec == watched.policy.env_spec


@pytest.mark.parametrize("algo", ["gciql", "gcbc", "crl"])
def test_a_run_is_a_dataset_and_choices_are_learned_too(tmp_path, algo):
    task = {"env_kwargs": {"n_bits": 3}}
    played = goalrl.train("goalrl/BitFlip-v0", logdir=tmp_path, eval_every=None, **ONLINE, **task)
    run = goalrl.train(dataset=tmp_path, algo=algo, eval_env="goalrl/BitFlip-v0", **TINY, **task)
    np.testing.assert_equal(run.replay.paths(), played.replay.paths())
    assert run.policy.env_spec == played.policy.env_spec


@pytest.mark.parametrize("keeps", [True, False])
def test_the_agent_carries_on_online(tmp_path, keeps):
    paths = as_paths(walks())
    first = goalrl.train(dataset=paths, logdir=tmp_path, **TINY)
    settings = {"dataset": paths if keeps else None, "capacity": 28, "eval_every": None, **ONLINE}
    run = goalrl.train(lambda: WholeStateGoals(Plane()), from_checkpoint=tmp_path, **settings)
    assert type(run.agent) is type(first.agent)
    assert run.agent.updates > first.agent.updates + 10
    assert np.array_equal(run.replay.paths()[0]["actions"], paths[0]["actions"]) == keeps


def test_carrying_on_with_flat_observations_names_the_wrapper(tmp_path):
    goalrl.train(dataset=as_paths(walks()), logdir=tmp_path, **TINY)
    with pytest.raises(UsageError, match="WholeStateGoals"):
        goalrl.train(Plane, from_checkpoint=tmp_path, eval_every=None, **ONLINE)


def test_a_logdir_of_a_run_on_an_env_is_named_as_such(tmp_path):
    goalrl.train("goalrl/PointReach-v0", logdir=tmp_path, eval_every=None, **ONLINE)
    with pytest.raises(UsageError, match="holds a run on an env"):
        goalrl.train(dataset=as_paths(walks()), logdir=tmp_path, **TINY)


def test_the_usual_capacity_makes_room_for_many_demonstrations(tmp_path, monkeypatch):
    monkeypatch.setattr("goalrl.training.building._USUAL_CAPACITY", 20)
    settings = {"demonstrations": as_file(walks(), tmp_path), "logdir": tmp_path / "run", "eval_every": None, **ONLINE}
    for steps in (30, 40):
        run = goalrl.train(lambda: WholeStateGoals(Plane()), **settings | {"steps": steps})
        assert run.replay.n_transitions_stored == 44


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"steps": 5}, "Give updates"),
        ({"workers": 2}, "without an env"),
        ({"algo": "ppo"}, "fresh episodes"),
        ({"target_success": 0.5}, "Pass eval_env"),
        ({"demonstrations": []}, "as dataset"),
        ({"env": "goalrl/PointReach-v0"}, "give steps"),
        ({"eval_env": lambda: gymnasium.wrappers.RescaleAction(gymnasium.make("Reacher-v5"), -1, 1)}, "Episode 0"),
    ],
)
def test_what_cannot_apply_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        goalrl.train(dataset=as_paths(walks()), **TINY | settings)


def test_the_name_of_an_ogbench_dataset_is_enough(tmp_path, capsys):
    as_file(walks(), tmp_path).rename(tmp_path / "pointmaze-medium-stitch-v0.npz")
    run, short = str(tmp_path / "run"), ["--max-episode-length", "3"]
    assert (
        main(["train", "--dataset", "pointmaze-medium-stitch-v0", "--updates", "2", "--logdir", run, *short, *FLAGS])
        == 0
    )
    assert "on pointmaze-medium-stitch-v0 for 2 updates" in capsys.readouterr().out
    assert main(["train", "--config", run, "--logdir", str(tmp_path / "again")]) == 0
    assert main(["eval", run, "--episodes", "2", "--reset-options", '[{"task_id": 1}, {"task_id": 5}]']) == 0
    assert "mean length   3.0" in capsys.readouterr().out
    assert main(["train", "pointmaze-medium-v0", "--from-checkpoint", run, "--steps", "12", *short, *FLAGS]) == 0


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("env_id", ["pointmaze-large-v0", "cube-single-v0"])
def test_ogbench_envs_show_their_goals_and_repeat_under_a_seed(env_id):
    env, outer = make_env(env_id), np.random.get_state()[1].copy()
    (first, info), (second, _) = (env.reset(seed=3, options={"task_id": 2}) for _ in range(2))
    np.testing.assert_allclose(first["desired_goal"], info["goal"], atol=1e-5)
    np.testing.assert_equal(first, second)
    np.testing.assert_equal(np.random.get_state()[1], outer)
    seen, reward, *_ = env.step(env.action_space.sample())
    assert seen in env.observation_space
    assert reward == -1
    with pytest.raises(UsageError, match="Task ID"):
        env.reset(options={"task_id": 6})


def test_an_envs_reward_function_that_needs_unrecorded_info_is_refused(tmp_path):
    class Fussy(Plane):
        observation_space = gymnasium.spaces.Dict(dict.fromkeys(KEYS, PLANE))

        def compute_reward(self, achieved, desired, info):
            return near(achieved, desired) - info["effort"]

    settings = TINY | {"dataset": as_paths(walks(goals=True)), "eval_every": None, "logdir": tmp_path}
    with pytest.raises(UsageError, match=r"cannot score the dataset(?s:.*)effort.*pass a reward_fn"):
        goalrl.train(eval_env=Fussy, **settings)
    assert goalrl.train(eval_env=Fussy, reward_fn=near, **settings).agent.updates == 4


def test_the_cubes_own_reward_function_is_left_alone_without_a_warning(recwarn):
    paths = as_paths([(np.random.default_rng(0).random((6, 28)), np.zeros((5, 5)))])
    run = goalrl.train(dataset=paths, eval_env="cube-single-v0", eval_every=None, **TINY)
    assert run.agent.updates == TINY["updates"]
    assert not [each for each in recwarn if "compute_reward" in str(each.message)]


@pytest.mark.parametrize("env", ["goalrl/PointReach-v0", "goalrl/BitFlip-v0"])
def test_collect_writes_a_dataset_that_minari_reads_and_goalrl_trains_on(tmp_path, capsys, env):
    policy = goalrl.train(env, logdir=tmp_path / "run", eval_every=None, **ONLINE).policy
    command = ["collect", str(tmp_path / "run"), "--episodes", "3", "--output"]
    for name, noise in (("lab/plain-v0", "0"), ("lab/noisy-v0", "0.5")):
        assert main([*command, name, "--noise", noise]) == 0
        dataset = minari.load_dataset(name)
        episode, replayed = dataset[2], dataset.recover_environment()
        seen = [replayed.reset(seed=next(iter(dataset.storage.get_episode_metadata([2])))["seed"])[0]]
        seen += [replayed.step(action)[0] for action in episode.actions]
        np.testing.assert_equal([each["achieved_goal"] for each in seen], episode.observations["achieved_goal"])
        assert np.allclose(policy.get_actions(seen[:-1], deterministic=True)[0], episode.actions, atol=1e-5) == (
            noise == "0"
        )
        assert len(episode.infos["is_success"]) == len(seen)
    assert goalrl.train(dataset=name, eval_env=env, **TINY).replay.n_transitions_stored == dataset.total_steps
    assert (main([*command, name]), main([*command, "../plain"])) == (2, 2)
    assert "already" in capsys.readouterr().err


def test_collect_plays_a_policy_from_a_dataset_on_an_env_with_flat_observations(tmp_path):
    goalrl.train(dataset=as_paths(walks()), logdir=tmp_path / "run", **TINY)
    steps = collect(tmp_path / "run", "plane-v0", env=Plane, episodes=3, noise=0.3)
    assert goalrl.train(dataset="plane-v0", eval_env=Plane, **TINY).replay.n_transitions_stored == steps


def test_a_collected_dataset_has_its_name_only_once_it_is_whole(tmp_path, monkeypatch):
    goalrl.train(dataset=as_paths(walks()), logdir=tmp_path / "run", **TINY)
    create, final, was_there = minari.create_dataset_from_buffers, tmp_path / "minari/lab/plane-v0", []
    monkeypatch.setattr(
        minari, "create_dataset_from_buffers", lambda *a, **k: (create(*a, **k), was_there.append(final.exists()))
    )
    steps = collect(tmp_path / "run", "lab/plane-v0", env=Plane, episodes=2)
    assert was_there == [False]
    assert minari.load_dataset("lab/plane-v0").total_steps == steps
    assert sorted(each.name for each in final.parent.iterdir()) == ["namespace_metadata.json", "plane-v0"]
