"""`goalrl collect`: a policy's episodes as a Minari dataset."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sized
from contextlib import closing, contextmanager
from pathlib import Path
from types import ModuleType

import gymnasium
import numpy as np

from goalrl import rows
from goalrl.envs.instances.making import make_env
from goalrl.envs.tasks.task import Reset, Step
from goalrl.envs.whole_states import with_goals_for
from goalrl.errors import UsageError, require
from goalrl.evaluation.episodes import episode_seeds, play
from goalrl.evaluation.evaluation import as_policy
from goalrl.networks.coding.actions import Actions, ContinuousActions, describe_actions
from goalrl.outputs.outputs import drafting
from goalrl.replay.datasets.minari_files import minari_folder
from goalrl.replay.store.columns import as_array
from goalrl.settings import checked
from goalrl.spaces import from_gym
from goalrl.spaces.reading import copied, step_env
from goalrl.stored.storage import PathLike
from goalrl.training.loading import load_policy
from goalrl.training.trust import stored_env
from goalrl.trees import map_leaves


def collect(
    run: PathLike,
    dataset_id: str,
    *,
    env: object = None,
    which: str = "latest",
    backend: str | None = None,
    noise: float = 0.0,
    episodes: int = 100,
    seed: int = 0,
    env_kwargs: Mapping[str, object] | None = None,
    max_episode_length: int | None = None,
) -> int:
    """Gives the number of steps. The dataset is there whole or not at all."""
    minari, noise = require("minari", "minari"), checked("noise", noise, float)
    try:
        namespace, _, version = minari.dataset.minari_dataset.parse_dataset_id(dataset_id)
    except (ValueError, TypeError):
        version = None
    if version is None:
        raise UsageError(f"A Minari id is a name and a version, such as lab/push-v0, not {dataset_id!r}.")
    if (folder := minari_folder(dataset_id)).exists():
        raise UsageError(f"There is a dataset {dataset_id} already, in {folder}. Choose another id, or delete it.")
    # The offset keeps these episodes apart from those that a policy trained on them will be evaluated on.
    seeds = episode_seeds(2**33 + checked("seed", seed, int), episodes)
    env, env_kwargs, max_episode_length = stored_env(run, env, env_kwargs, max_episode_length)
    policy = load_policy(run, backend=backend, which=which)
    with closing(make_env(env, env_kwargs=env_kwargs, max_episode_length=max_episode_length)) as opened:
        made = with_goals_for(policy, opened)
        acting, recorder = as_policy(policy, made), _Recorder(made, noise, seed, getattr(policy, "actions", None))
        played = [recorder.episode(minari, list(play(acting, recorder, seed))) for seed in seeds]
        spaces = {"observation_space": made.observation_space, "action_space": made.action_space}
        if namespace and namespace not in minari.namespace.list_local_namespaces():
            minari.namespace.create_namespace(namespace)
        with (
            drafting(folder, "unfinished_") as draft,  # If the process is killed, its large remains can be seen.
            _minari_root(draft.parent / "root"),
            warnings.catch_warnings(action="ignore"),  # Minari asks for an author, a link and the like.
        ):
            minari.create_dataset_from_buffers(dataset_id, played, env=_described(made), jpeg_encoding=False, **spaces)
            minari_folder(dataset_id).rename(draft)
    return sum(map(len, played))


@contextmanager
def _minari_root(folder: Path) -> Iterator[None]:
    """Minari writes nowhere but under the folder that this variable names."""
    usual = os.environ.get(name := "MINARI_DATASETS_PATH")
    os.environ[name] = str(folder)
    try:
        yield
    finally:
        del os.environ[name]
        os.environ.update({} if usual is None else {name: usual})


def _described(env: gymnasium.Env) -> gymnasium.Env | None:
    """The env, if Minari can write down how to make it again."""
    try:
        spec = env.spec
        return (
            env
            if spec and spec.to_json() and all(each.kwargs is not None for each in spec.additional_wrappers)
            else None
        )
    except (TypeError, ValueError):
        return None


class _Recorder(gymnasium.Wrapper):
    """Adds noise to actions scaled to [-1, 1], or makes that share of choices at random, and keeps what happened.

    Where the policy's `own` actions have a narrowed range, so have the noisy ones.
    """

    def __init__(self, env: gymnasium.Env, noise: float, seed: int, own: Actions | None) -> None:
        super().__init__(env)
        self._noise, self._generator = noise, np.random.default_rng(seed)
        self._actions = describe_actions(from_gym(env.action_space), "goalrl collect")
        if isinstance(own, ContinuousActions) and isinstance(self._actions, ContinuousActions):
            self._actions.restrain(own.strength)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Reset:
        self._seed, self._first = seed, copied(self.env.reset(seed=seed))
        self._steps: list[tuple[object, Step]] = []
        return self._first

    def step(self, action: object) -> Step:
        coding, generator, space = self._actions, self._generator, self.action_space
        if self._noise:
            encoded = coding.encode(rows.to_columns(space, action, rows.ACTION))
            if not coding.discrete:
                encoded = encoded + generator.normal(0, self._noise, encoded.shape)
            elif generator.random() < self._noise:
                encoded = coding.random(1, generator)[0]
            action = rows.from_columns(space, coding.decode(encoded), rows.ACTION)
        self._steps.append((copied(action), step := copied(step_env(self.env, action)[:5])))
        return step

    def episode(self, minari: ModuleType, paid: list[tuple[float, dict[str, object]]]) -> Sized:
        actions, steps = zip(*self._steps, strict=True)
        observations, _, terminations, truncations, infos = map(list, zip(*steps, strict=True))
        truncations[-1] = truncations[-1] or not terminations[-1]
        return minari.data_collector.EpisodeBuffer(
            seed=self._seed,
            observations=_stacked(self.observation_space, [self._first[0], *observations]),
            actions=_stacked(self.action_space, list(actions)),
            rewards=[reward for reward, _ in paid],
            terminations=terminations,
            truncations=truncations,
            infos=dict(_info_columns(self._first[1], infos)),
        )


def _stacked(space: gymnasium.Space, values: list[object]) -> object:
    columns = [rows.to_columns(space, value, "value") for value in values]
    return rows.from_columns(space, map_leaves(lambda *parts: np.stack(parts), *columns), "value")


def _info_columns(first: Mapping[str, object], infos: list[Mapping[str, object]]) -> Iterator[tuple[str, np.ndarray]]:
    """The fields that hold like numbers at every step. Minari wants the reset's too, which is zero if it has none."""
    for key in infos[0]:
        column = as_array([info.get(key) for info in infos])
        if isinstance(key, str) and column is not None and column.dtype.kind != "U":
            start = as_array(first.get(key))
            is_like = start is not None and start.shape == column.shape[1:] and start.dtype.kind != "U"
            yield key, np.concatenate([[start if is_like else np.zeros_like(column[0])], column])
