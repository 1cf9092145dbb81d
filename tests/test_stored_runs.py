"""The second promise: what a release stored opens whole, and its runs resume. `tests.stored.write` adds a release."""

import json
import pickle
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import goalrl
from tests.stored import samples

FIXTURES = Path(__file__).parent / "fixtures"
RELEASES = {path.name.removesuffix(".tar.xz"): path for path in sorted(FIXTURES.glob("releases/*.tar.xz"))}
REMOVED = ("practice", "rarity_limit", "overlap", "preset")
SMALL = {"hidden_sizes": (3,), "batch_size": 4, "progress": False, "seed": 0}
_POINT = {"env": "goalrl/PointReach-v0", "warmup_steps": 10}
_BITS = {"env": "goalrl/BitFlip-v0", "env_kwargs": {"n_bits": 2}, "warmup_steps": 10}
_FLIP = {
    "observations": [{"observation": [0, 0], "achieved_goal": [0, 0], "desired_goal": [1, 0]}],
    "next_observations": [{"observation": [1, 0], "achieved_goal": [1, 0], "desired_goal": [1, 0]}],
    "actions": [0],
    "rewards": [0.0],
    "terminals": [True],
}
CALLS = {
    "ddpg": {"env": "goalrl/PointReach-v0", "warmup_steps": 10},
    "ppo": {"env": "goalrl/PointReach-v0", "algo": "ppo", "rollouts": 1, "rollout_length": 8, "epochs": 1},
    **{algo: {**_POINT, "algo": algo} for algo in ("td3", "sac")},
    "tqc": {**_POINT, "algo": "tqc", "quantiles": 3, "prioritized": True},
    "recurrent_td3": {**_POINT, "algo": "recurrent_td3", "hidden_dim": 2, "sequence_length": 2},
    "dqn": {**_BITS, "algo": "dqn"},
    "dqfd": {**_BITS, "algo": "dqfd", "pretrain_updates": 2, "demonstrations": [_FLIP]},
    "impala": {"env": _POINT["env"], "algo": "impala", "rollouts": 1, "rollout_length": 8, "batch_size": None},
    "exp3": {"env": "goalrl/Bandit-v0", "algo": "exp3", "hidden_sizes": None, "batch_size": None},
}


def keywords_of(name):
    return {key: value for key, value in (SMALL | CALLS[name]).items() if value is not None}


def action_of(policy):
    observation = {
        key: np.full(space.shape, 0.25).astype(space.dtype) for key, space in policy.env_spec.observation_space.items()
    }
    return policy.get_action(observation, deterministic=True)[0]


@pytest.mark.parametrize(
    "stored", sorted(FIXTURES.glob("runs_v*/*.zip")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_stored_run_acts_the_same_and_goes_on(stored, backend_name, tmp_path):
    call, logdir = keywords_of(stored.stem), tmp_path
    shutil.unpack_archive(stored, logdir)
    expected = json.loads((logdir / "expected.json").read_text())
    policies = [goalrl.load_policy(logdir, backend=backend_name)]
    agents = [goalrl.load_agent(logdir, backend=backend_name), *map(unpickle, logdir.glob("agent.pickle"))]
    for policy in policies + [agent.policy_network for agent in agents]:
        np.testing.assert_allclose(action_of(policy), expected["action"], atol=1e-6)

    run = goalrl.train(**call, logdir=logdir, backend=backend_name, steps=40)
    assert (run.steps, getattr(run.agent, "updates", None)) == (40, expected["updates_by_step_40"])
    assert getattr(run.replay, "n_transitions_stored", 40) == 40 + ("demonstrations" in call)
    assert goalrl.train(logdir=logdir, steps=50).steps == 50


def unpickle(path):
    return pickle.loads(path.read_bytes())


def read_expected(archive):
    with tarfile.open(archive) as packed:
        return json.load(packed.extractfile("expected.json"))


EXPECTED = {release: read_expected(archive) for release, archive in RELEASES.items()}


def each_of(folder):
    found = [(release, name) for release, names in EXPECTED.items() for name in names if name.startswith(folder)]
    return pytest.mark.parametrize(("release", "name"), found)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("releases")
    for release, archive in RELEASES.items():
        shutil.unpack_archive(archive, folder / release, filter="data")
    return folder


@pytest.fixture
def inside(release, unpacked, monkeypatch, backends):
    monkeypatch.chdir(unpacked / release)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(unpacked / release / "minari"))


def assert_as_recorded(thing, recorded):
    present = samples.conduct(thing)
    for aspect, values in recorded.items():
        assert present[aspect] == pytest.approx(values, rel=1e-4, abs=1e-5), aspect


@each_of("pickles/")
def test_a_pickle_opens_whole(release, name, inside):
    thing = unpickle(Path(name))
    copy = pickle.loads(pickle.dumps(thing))
    assert_as_recorded(thing, EXPECTED[release][name])
    assert_as_recorded(copy, EXPECTED[release][name])


@each_of("runs/")
@pytest.mark.filterwarnings("ignore:None of the .* steps so far shows a success")
def test_a_run_of_a_release_opens_whole_and_resumes(release, name, inside):
    expected, call = EXPECTED[release][name], samples.SMALL | samples.RUNS[Path(name).name]
    code, backend = samples.code_of(Path(name).name), call.get("backend")
    assert_as_recorded(goalrl.load_policy(name, backend=backend), expected["policy"])
    if "best" in expected:
        assert_as_recorded(goalrl.load_policy(name, which="best"), expected["best"])
    own = {key: part for key, part in code.items() if key in ("algo", "explorers")}
    assert_as_recorded(goalrl.load_agent(name, backend=backend, **own), expected["agent"])

    clock = "updates" if "updates" in call else "steps"
    end, call = call[clock] + 6, {key: value for key, value in call.items() if key not in REMOVED}
    run = goalrl.train(**call | code | {clock: end}, logdir=name)
    assert run.steps == end
    assert run.agent.updates > expected["agent"]["updates"][0] or end <= call["warmup_steps"]
    if recorded := expected.get("replay"):
        present = samples.conduct(run.replay)
        assert present["size"] == [recorded["size"][0] + 6 * (clock == "steps")]
        assert present["paths"][: len(recorded.get("paths", ()))] == pytest.approx(recorded.get("paths", []))


@pytest.mark.parametrize("release", RELEASES)
def test_the_saved_states_of_a_release_load(release, inside):
    assert goalrl.EnvSpec.from_json(json.loads(Path("spec.json").read_text())) == samples.nested_spec()
    states = list(Path("states").iterdir())
    assert len(states) >= 7
    for path in states:
        buffer = samples.OBJECTS[path.name]()
        getattr(buffer, "clear", list)()
        buffer.load(unpickle(path))
        assert_as_recorded(buffer, EXPECTED[release][f"pickles/{path.name}"])


@pytest.mark.parametrize("release", [release for release in RELEASES if "runs/dataset" in EXPECTED[release]])
def test_the_study_and_the_episodes_of_a_release_are_read(release, inside):
    assert [row["replay_k"] for row in goalrl.table("study").rows] == [1, 2]
    for dataset, steps in ((samples.COLLECTED, 60), ("study/replay_k=1/seed-0", 20)):
        assert goalrl.train(dataset=dataset, updates=0, **samples.SMALL).replay.n_transitions_stored == steps


@each_of("runs/realtime")
def test_the_steps_on_disk_of_a_release_are_read(release, name, inside):
    assert goalrl.train(dataset=name, updates=0, **samples.SMALL).replay.n_transitions_stored in (30, 36)
