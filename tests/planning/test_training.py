import json
import pickle
import shutil

import gymnasium
import numpy as np
import pytest

import goalrl
from benchmarks.planner import Field, Rooms
from goalrl import UsageError
from goalrl.agents import DQN
from goalrl.envs import GymEnv
from goalrl.envs.tasks.maze import Maze
from goalrl.networks.stages import SubgoalPlanner
from goalrl.outputs.mapping import draw_map
from goalrl.replay import OnlineHERBuffer
from goalrl.replay.trail import Trail
from goalrl.run import latest_checkpoint
from goalrl.spaces import Box, Dict, Discrete
from tests.outputs.onnx_files import assert_acts_alike
from tests.training.small import same_weights

pytestmark = pytest.mark.filterwarnings("ignore:None of the .* steps so far shows a success")
MAZE = "goalrl/Maze-v0"
TINY = {
    "steps": 330,
    "warmup_steps": 300,
    "hidden_sizes": (4,),
    "batch_size": 16,
    "eval_every": None,
    "progress": False,
}


class Corridor(gymnasium.Env):
    """Five units to the right lies the goal, and half a unit to the left, if `cliff`, a crash."""

    def __init__(self, pay=lambda distance: (distance <= 0.2) - 1.0, speed=0.05, cliff=False):
        place = Box(-10, 10, (1,), np.float32)
        self.observation_space = Dict(dict.fromkeys(("observation", "achieved_goal", "desired_goal"), place))
        self.action_space = Box(-1, 1, (1,), np.float32)
        self.pay, self.speed, self.cliff, self.max_episode_length = pay, speed, cliff, 100

    def compute_reward(self, achieved, desired, info):
        return self.pay(np.abs(achieved - desired)[..., 0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = np.zeros(1, np.float32), 0
        return self.observe(), {}

    def step(self, action):
        self.place, self.steps = (self.place + self.speed * np.clip(action, -1, 1)).clip(-6, 6), self.steps + 1
        crashed, info = bool(self.cliff and self.place[0] < -0.5), {"is_success": abs(self.place[0] - 5) <= 0.2}
        return self.observe(), float(self.compute_reward(self.place, 5, {})), crashed, self.steps == 100, info

    def observe(self):
        return {"observation": self.place, "achieved_goal": self.place, "desired_goal": np.full(1, 5, np.float32)}


class ChosenGoal(Corridor):
    next_goal = 0

    def reset(self, *, seed=None, options=None):
        self.goal = self.next_goal
        return super().reset(seed=seed)

    def step(self, action):
        seen, _, crashed, truncated, _ = super().step(action)
        reward = float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {}))
        return seen, reward, crashed, truncated, {"is_success": reward == 0}

    def observe(self):
        return super().observe() | {"desired_goal": np.full(1, self.goal, np.float32)}


class NumberedMaze(gymnasium.ObservationWrapper):
    """Its goals are the cells' numbers."""

    def __init__(self):
        super().__init__(Maze(rooms=4))
        self.observation_space = Dict(dict.fromkeys(self.observation_space, Discrete(81)))

    def compute_terminated(self, achieved, desired, info):
        return np.equal(achieved, desired)

    def compute_reward(self, achieved, desired, info):
        return np.equal(achieved, desired) - 1.0

    def observation(self, observation):
        return {key: int(place @ [9, 1]) for key, place in observation.items()}


def train(env=MAZE, **settings):
    return goalrl.train(env, **TINY | settings)


def waypoints(policy, seeds=range(5)):
    policy.reset()
    return [policy.waypoint(Maze().reset(seed=seed)[0]).tolist() for seed in seeds]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("maze")
    return logdir, train(logdir=logdir, eval_every=1000, eval_episodes=1)


def test_a_maze_is_solved_with_planning_and_not_without():
    settings = {"env_kwargs": {"rooms": 6}, "steps": 3000, "hidden_sizes": (32, 32), "batch_size": 64}
    policies = [train(**settings, epsilon_steps=500, learning_rate=3e-3, planning=on).policy for on in ("auto", False)]
    planned, plain = (goalrl.evaluate(each, MAZE, env_kwargs={"rooms": 6}, episodes=20) for each in policies)
    assert planned.success_rate >= 0.8 and plain.success_rate <= 0.4


def test_the_record_says_which_ran_and_a_warm_start_decides_afresh(stored, tmp_path):
    def recorded(logdir):
        run = json.loads((logdir / "run.json").read_text())
        return run["record"]["planning"], run["outcome"]["planning"]

    train(logdir=tmp_path, max_episode_length=40)
    assert (recorded(stored[0]), recorded(tmp_path)) == (("auto", True), ("auto", False))
    assert train(from_checkpoint=tmp_path).agent.planning is True


def test_a_short_task_has_no_planner():
    run = train("goalrl/PointReach-v0", steps=1)
    assert run.agent.planning is False
    assert "Planner" not in [type(explorer).__name__ for explorer in run.agent.explorers]


@pytest.mark.parametrize("env", [{"env": "goalrl/PointReach-v0", "max_episode_length": 100}, {"replay_k": 0}])
def test_auto_leaves_near_goals_and_runs_without_hindsight_exactly_as_they_are(env):
    auto, off = train(**env), train(**env, planning=False)
    assert auto.agent.planning is False and not auto.policy.stages
    assert same_weights(auto.policy, off.policy)


@pytest.mark.parametrize(("kind", "plans"), [(Field, False), (Rooms, True)])
def test_with_many_envs_auto_waits_for_their_travel_and_plans_only_round_walls(kind, plans):
    verdicts = []
    train(
        kind(256), steps=256 * 70, updates_per_step=1e-3, callback=lambda state: verdicts.append(state.agent.planning)
    )
    assert verdicts[0] == "auto" and set(verdicts) == {"auto", plans}


@pytest.mark.parametrize(("kind", "plans"), [(Field, False), (Rooms, True)])
def test_a_few_envs_stop_planning_once_space_has_proved_open(kind, plans):
    verdicts, settings = [], {"steps": 9000, "updates_per_step": 0.02, "hidden_sizes": (16,), "learning_rate": 0.01}
    run = train(kind(40), **settings, callback=lambda state: verdicts.append(state.agent.planning))
    assert True in verdicts and verdicts[-1] is plans is bool(run.policy.stages)


def test_true_forces_planning_on_a_short_task():
    assert len(train("goalrl/PointReach-v0", planning=True).policy.stages["SubgoalPlanner"].graph) > 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"env": "goalrl/BitFlip-v0"}, "10 numbers"),
        ({"env": "CartPole-v1"}, "no goals"),
        ({"replay_k": 0}, "needs hindsight"),
        ({"planning": "yes"}, "True, False or 'auto'"),
    ],
)
def test_what_cannot_be_planned_is_refused_with_its_cause(settings, cause):
    with pytest.raises(UsageError, match=cause):
        train(**{"planning": True} | settings)


@pytest.mark.parametrize("algo", ["ddpg", "sac", "recurrent_td3"])
def test_the_radius_comes_from_the_reward_function_and_goals_from_near_by(algo):
    run = train(Corridor, algo=algo, steps=310)
    graph, batch = run.policy.stages["SubgoalPlanner"].graph, run.replay.sample(200)
    assert run.agent.planning is True and graph.radius == pytest.approx(0.2, abs=0.01)
    assert np.mean(batch["desired_goal"][:, 0] == 5) < 0.2


def test_some_goals_lie_beside_the_way_that_the_episode_took():
    run = train(Corridor, strategy="desired", replay_k=1e6)
    batch, stored = run.replay.sample(500), Trail(run.replay).episodes().achieved
    goals = batch["desired_goal"][:, 0]
    gaps = np.abs(goals - batch["achieved_goal"][:, 0])
    assert np.isin(goals, stored).all() and not batch["leads_to_goal"].any()
    assert np.mean((gaps > 0.2) & (gaps < 1.1)) > 0.9


def test_a_buffer_has_its_own_strategy_again_in_a_run_that_does_not_plan():
    env = GymEnv(Corridor())
    replay = OnlineHERBuffer(env.spec, 1000, 1e6, env.compute_reward, strategy="desired")
    shares = []
    for planning in (True, False):
        train(Corridor, replay=replay, planning=planning)
        shares.append(np.mean(replay.sample(100)["desired_goal"][:, 0] == 5))
    assert shares == [0, 1]


def test_the_convention_of_rewards_changes_nothing():
    scaled = train(lambda: Corridor(pay=lambda distance: 8.0 * (distance <= 0.2) + 2))
    assert same_weights(scaled.policy, train(Corridor).policy)


def test_with_dense_rewards_the_radius_comes_from_the_data():
    assert train(lambda: Corridor(pay=np.negative)).policy.stages["SubgoalPlanner"].graph.radius == pytest.approx(
        5 / 12, rel=0.2
    )


def test_a_crash_costs_as_much_as_never_arriving():
    run = train(lambda: Corridor(cliff=True, speed=0.1), discount=0.9, planning=True)
    graph, batch = run.policy.stages["SubgoalPlanner"].graph, run.replay.sample(4000)
    assert graph.crashes.sum() > 0 and graph.points[graph.crashes > 0].max() < -0.3
    crashed = batch["is_terminal"] & (batch["reward"] < 0)
    rewards, crashed = run.agent.prepare_update(batch)["reward"], crashed[:, 1]
    assert crashed.any() and rewards[crashed] == pytest.approx(-10)
    assert rewards[~batch["is_terminal"][:, 1]].min() == -1


def test_goals_may_be_the_numbers_of_cells():
    graph = train(NumberedMaze, planning=True).policy.stages["SubgoalPlanner"].graph
    assert set(np.abs(np.subtract(*graph.goals[np.stack(graph.ends)]))) == {1, 9}


def test_the_graph_holds_every_step_of_several_envs_once():
    run = train(envs=3, steps=630)
    planner, rows = run.agent.explorers[-1], Trail(run.replay).episodes()
    assert 530 < planner.graph.visits.sum() == planner.steps_read
    assert np.abs(np.subtract(*planner.graph.points[np.stack(planner.graph.ends)])).sum(axis=1).max() == 1
    assert {*map(tuple, planner.graph.points)} <= {*map(tuple, rows.achieved)}


@pytest.mark.parametrize("env", [MAZE, Corridor])
def test_a_run_resumes_exactly_and_evaluation_changes_nothing(env, tmp_path):
    settings = {"steps": 560, "max_episode_length": 60, "updates_per_step": 0.5}

    def crash(state):
        if state.steps == 440:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        train(env, logdir=tmp_path, save_every=0, callback=crash, eval_every=170, eval_episodes=1, **settings)
    shutil.rmtree(latest_checkpoint(tmp_path))  # As after a kill, which leaves only the scheduled saves.
    resumed, alone = train(env, logdir=tmp_path, **settings), train(env, **settings)
    assert same_weights(resumed.policy, alone.policy)
    np.testing.assert_equal(
        resumed.policy.stages["SubgoalPlanner"].graph.save(), alone.policy.stages["SubgoalPlanner"].graph.save()
    )


def test_the_stored_policy_carries_the_plan(stored, backend_name):
    logdir, run = stored
    expected = waypoints(run.policy)
    assert expected != [Maze().reset(seed=seed)[0]["desired_goal"].tolist() for seed in range(5)]
    for which in ("latest", "best"):
        assert waypoints(policy := goalrl.load_policy(logdir, backend=backend_name, which=which)) == expected
    assert waypoints(pickle.loads(pickle.dumps(policy))) == expected
    agent = pickle.loads(pickle.dumps(goalrl.load_agent(logdir, backend=backend_name)))
    assert agent.planning is True and waypoints(agent.policy_network) == expected


def test_one_agent_resumes_its_own_run(tmp_path):
    agent = DQN(GymEnv(MAZE).spec, hidden_sizes=(4,))
    assert agent.planning == "auto"
    assert [train(agent=agent, logdir=tmp_path, steps=steps).steps for steps in (310, 320)] == [310, 320]
    assert agent.planning is True


def test_a_new_run_takes_the_graph_over_unless_it_does_not_plan(stored):
    logdir, run = stored
    assert (
        train(from_checkpoint=logdir).policy.stages["SubgoalPlanner"].graph.visits.sum()
        == 2 * run.policy.stages["SubgoalPlanner"].graph.visits.sum()
    )
    assert not train(from_checkpoint=logdir, planning=False, steps=1).policy.stages


def test_a_worker_is_given_the_graph(stored):
    agent = stored[1].agent
    worker = pickle.loads(pickle.dumps(agent.worker_recipe()))()
    worker.load_actor(agent.save_actor())
    np.testing.assert_equal(
        worker.explorers[-1].graph.save(), agent.policy_network.stages["SubgoalPlanner"].graph.save()
    )


def test_a_loop_of_ones_own_is_told_to_attach_the_buffer(stored):
    agent = DQN(GymEnv(MAZE).spec, hidden_sizes=(4,), planning=True)
    with pytest.raises(UsageError, match="attach"):
        agent.train(None, stored[1].replay.sample(4))


def test_export_leaves_the_planner_out_if_it_is_told_to(stored, tmp_path):
    policy = goalrl.load_policy(stored[0])
    goalrl.export(policy, tmp_path / "bare.onnx", network_only=True)
    assert policy.stages.names == ["SubgoalPlanner"]
    policy.stages.drop(SubgoalPlanner)
    assert_acts_alike(policy, tmp_path / "bare.onnx", batch=40)


def test_a_map_is_drawn_with_planning_and_without(stored, tmp_path):
    draw_map(stored[0], tmp_path / "maze.svg", goal=[1, 1], axes=[1, 0])
    train(Corridor, planning=False, steps=50, logdir=tmp_path / "run")
    draw_map(tmp_path / "run", tmp_path / "corridor.svg")
    for name in ("maze", "corridor"):
        assert all(
            label in (tmp_path / f"{name}.svg").read_text() for label in ("Visited", "Route", "achieved_goal[0]")
        )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"goal": [1]}, "2 numbers"),
        ({"start": [1, np.nan]}, "start"),
        ({"axes": [0, 2]}, "axes"),
        ({"axes": [1, 1]}, "two"),
    ],
)
def test_a_map_refuses_what_does_not_fit_the_goals(stored, tmp_path, options, cause):
    with pytest.raises(UsageError, match=cause):
        draw_map(stored[0], tmp_path / "map.png", **options)
    assert not list(tmp_path.iterdir())


def test_the_maze_keeps_the_contract_and_has_one_way_between_any_two_cells():
    assert goalrl.check_env(MAZE, env_kwargs={"rooms": 3}).ok
    is_open = Maze().is_open
    assert (is_open[1:] & is_open[:-1]).sum() + (is_open[:, 1:] & is_open[:, :-1]).sum() == is_open.sum() - 1 == 198
    assert Maze(render_mode="rgb_array").render().shape == (336, 336, 3)


def test_auto_looks_again_if_the_few_goals_of_the_warm_up_lay_near():
    env, verdicts = ChosenGoal(), {}

    def note(state):
        verdicts[state.steps] = state.agent.planning
        env.next_goal = 5 * (state.steps > 350)

    goalrl.train(env, **TINY | {"steps": 700}, callback=note)
    assert [verdicts[step] for step in (340, 550, 700)] == [False, False, True]
