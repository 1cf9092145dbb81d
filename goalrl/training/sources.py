"""The envs of a run: which one is trained on, which is evaluated, and which scores hindsight."""

import dataclasses
import math
import operator
import warnings
from collections.abc import Callable, Container
from contextlib import ExitStack
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from goalrl.agents.core.base import Learner
from goalrl.envs.checker import inspect_env
from goalrl.envs.instances.batched import as_vector
from goalrl.envs.instances.instances import SHARED, Instances, OneSlot
from goalrl.envs.instances.making import call_maker, find_attribute, make_env
from goalrl.envs.scoring import Scorer
from goalrl.envs.tasks.task import Reset, Step
from goalrl.errors import UsageError
from goalrl.evaluation.evaluation import check_fit
from goalrl.goals.functions import GoalCallable
from goalrl.networks.policy import Policy
from goalrl.pictures.code import CodedGoals, PictureCode
from goalrl.replay.datasets.recording import Recording
from goalrl.run import LoopState
from goalrl.run.checkpoints import RECORD, read_run
from goalrl.run.stepping import set_attribute
from goalrl.seeding import set_seed
from goalrl.spaces.reading import copied, reset_env, step_env
from goalrl.training.fingerprints import Fingerprint
from goalrl.training.many_envs import fitted_to_envs
from goalrl.training.plan import Plan, RunSettings
from goalrl.training.scheduled_evaluation import ScheduledEvaluation
from goalrl.training.units import check_units

Callback = Callable[[LoopState], object]
ROUNDS_BETWEEN_AUDITS, _ROUNDS_OF_CLOSE_WATCH = 13, 1000
LONGEST_WAIT = 1000


class EnvSource:
    """Gives the instances of a user's env their roles. Call `check`, then `assign`, then hand the rest to the loop."""

    def __init__(self, source: object, run: RunSettings, stack: ExitStack) -> None:
        set_seed(run.seed)  # A constructor may draw from the global generators.
        self._run, self._stack = run, stack
        self._instances = instances = Instances(
            source,
            stack,
            env_kwargs=run.env_kwargs,
            max_episode_length=run.max_episode_length,
            may_play=run.check,
            is_sole=run.realtime,
        )
        vector = instances.vector
        if vector and (run.max_episode_length or run.envs not in (1, vector.num_envs)):
            raise UsageError(
                "A vector env fixes its own number of envs and time limit. Leave out envs and max_episode_length, or "
                "give an id or a function that makes one env."
            )
        if vector and run.workers and not instances.make_vector:
            raise UsageError("A vector env that is already made cannot go to workers. Give a function that makes it.")
        self.spec, self.name = instances.spec, instances.name
        self.has_whole_state_goals = bool(find_attribute(instances.first, "has_whole_state_goals"))
        self._fingerprint = Fingerprint(instances, is_id=isinstance(source, str))
        self.scorer: Scorer | None = None
        self.goal_numbers: dict[str, list[int]] = {}
        """The numbers of the observation that hindsight would leave stale."""
        self._code: PictureCode | None = None
        self._trained: list[gymnasium.Env | VectorEnv] = []
        self._evaluated: gymnasium.Env | None = None
        self._schedule: Callback | None = None

    @property
    def instances(self) -> Instances:
        return self._instances

    @property
    def envs(self) -> int:
        """How many take a step in a round."""
        vector = self._instances.vector
        return self._run.envs if vector is None else int(vector.num_envs)

    def use_code(self, code: PictureCode) -> None:
        """Training is to see this code in place of goal pictures. Evaluation keeps the env as it is."""
        self._code, self.spec = code, dataclasses.replace(self.spec, observation_space=code.coded_space())

    def fit(self, plan: Plan, chosen: Container[str]) -> Plan:
        """The plan with the defaults for this number of envs. The settings in `chosen` stay."""
        plan = fitted_to_envs(plan, self.spec, self.envs, chosen)
        self._run = plan.run
        return plan

    def keep_endless(self) -> None:
        """For a run that began without the time limit that its batched simulator declares."""
        if isinstance(self._instances.first, OneSlot):
            self.spec = dataclasses.replace(self.spec, max_episode_length=None)

    def check(
        self,
        reward_fn: GoalCallable | None,
        terminal_fn: GoalCallable | None,
        relabel_fn: GoalCallable | None,
        *,
        relabels: bool,
        could_relabel: bool,
        is_bound: bool,
    ) -> None:
        """Find what would spoil the run, and set `scorer` if it `relabels`. A buffer holds functions that are bound."""
        functions = (reward_fn, terminal_fn, relabel_fn) if relabels and not self._code else None
        report, self.scorer = inspect_env(
            self._instances, self._run.seed, functions, is_bound=is_bound, seeks_goals=could_relabel
        )
        report.enforce()
        self.goal_numbers = report.goal_numbers
        if self._code and relabels:
            self.scorer = Scorer(self._instances.first, None, self._code.reward_function(), None)

    def hide_goal_numbers(self, agent: object) -> None:
        for network in agent.networks.values() if isinstance(agent, Learner) else ():
            network.inputs.leave_out(self.goal_numbers)

    def check_episodes(self, recording: Recording) -> None:
        if self._run.check:
            check_units(recording, self.spec, self._instances.outer)

    def fingerprint(self, folder: Path | None) -> dict[str, object]:
        """For the run's identity. Refuses a folder that holds a run on another env."""
        if folder is None:
            return {}
        self._stack.callback(self._fingerprint.release, str(folder))
        stored = read_run(folder)["identity"] if (folder / RECORD).is_file() else {}
        if difference := self._fingerprint.difference(str(folder), stored, self._run.seed):
            raise UsageError(
                f"{folder} holds a run on another env: {difference}. For a warm start, give that run as "
                "from_checkpoint, with another logdir. If the task is the same, resume with check=False."
            )
        return {key: value for key, value in self._fingerprint.identity().items() if key not in stored}

    def assign(self, eval_env: object, folder: Path | None, policy: object) -> ScheduledEvaluation | None:
        """Make the envs to train on, and schedule the evaluations if there are to be any."""
        run = self._run
        if self._code and isinstance(policy, Policy):
            policy.stages.put(self._code, first=True)
        if run.eval_every is None and run.target_success is not None:
            raise UsageError("target_success needs evaluations. Set eval_every to a number of steps.")
        self._trained = self._make_trained()
        if run.eval_every is None or (run.eval_every > run.steps and eval_env is None and folder is None):
            return None
        env, is_shared = self._spare() if eval_env is None else self._take(eval_env, policy)
        if is_shared and (self._instances.vector or isinstance(env, OneSlot) or len(self._trained) > 1):
            obstacle = self._instances.obstacle if eval_env is None else SHARED
            if run.target_success is not None or eval_env is not None:
                raise UsageError(f"Evaluation needs an env that is not trained on: pass one as eval_env. {obstacle}")
            warnings.warn(f"There will be no evaluations unless you pass eval_env. {obstacle}", stacklevel=3)
            return None
        self._evaluated = env
        self._schedule = schedule = ScheduledEvaluation(env if isinstance(env, OneSlot) else Watched(env), run, folder)
        is_alone = len(self._trained) == 1 and self._instances.vector is None
        if is_shared or (is_alone and self._instances.is_doubtful):
            self._take_turns(schedule, math.inf if is_shared else self.spec.max_episode_length or LONGEST_WAIT)
        if is_shared and self.spec.max_episode_length is None:
            warnings.warn(
                "There is one env for training and evaluation, so evaluations wait for an episode's end, and it "
                "declares no time limit. If its episodes never end, set max_episode_length.",
                stacklevel=3,
            )
        return schedule

    def for_training(self) -> Callable[[int], gymnasium.Env | VectorEnv]:
        """The loop's `make_env`."""
        code = self._code
        if not self._run.workers:
            return [CodedGoals(env, code) if code else env for env in self._trained].__getitem__  # type: ignore[arg-type]
        make = self._instances.maker_for_workers()
        return lambda index: CodedGoals(make(), code) if code else make()  # type: ignore[arg-type]

    def callbacks(self, users: list[Callback]) -> list[Callback]:
        """The loop's callbacks, the user's among them."""
        keeper = Keeper(self.scorer, self._evaluated)
        return [each for each in (self._schedule, keeper.before, *users, keeper) if each is not None]

    def _take_turns(self, schedule: Callback, patience: float) -> None:
        """Evaluate only between episodes, after the run, or in an episode that has outlasted `patience` steps."""
        assert isinstance(self._trained[0], gymnasium.Env)
        self._trained = [env := Watched(self._trained[0])]

        def when_free(state: LoopState) -> object:
            return (env.has_ended or env.age > patience or state.steps >= self._run.steps) and schedule(state)

        self._schedule = when_free

    def _make_trained(self) -> list[gymnasium.Env | VectorEnv]:
        instances, run = self._instances, self._run
        if instances.vector:
            return [instances.vector]
        envs: list[gymnasium.Env | VectorEnv] = [instances.first]
        while len(envs) < (min(run.envs, 2) if run.workers else run.envs):
            if (env := instances.another()) is None:
                raise UsageError(
                    f"envs={run.envs} needs that many of {self.name} at once. {instances.obstacle} "
                    "Leave envs out, or give a function that makes an independent env each time."
                )
            envs.append(env)
        return [] if run.workers else envs

    def _spare(self) -> tuple[gymnasium.Env, bool]:
        """An env to evaluate on, and whether training needs it too."""
        instances = self._instances
        first, vector = instances.first, instances.vector
        if self._run.workers:
            return OneSlot(vector, first, evaluated=True) if vector else first, False
        if vector and instances.make and not hasattr(vector.unwrapped, "envs") and not isinstance(first, OneSlot):
            instances.obstacle = SHARED  # The envs are in other processes, so `first` was made beside them.
            return first, instances.is_moved_by(first)
        if (env := instances.another()) is None:
            return first, True
        if vector or instances.is_users:
            return env, False
        self._trained = [*self._trained[1:], env]  # Training gets those that no check has played.
        return first, False

    def _take(self, eval_env: object, policy: object) -> tuple[gymnasium.Env, bool]:
        """The user's `eval_env`, and whether it shares a simulator with training."""
        instances, run = self._instances, self._run
        env_kwargs = run.env_kwargs if isinstance(eval_env, str) else None
        made = call_maker(eval_env, None) if callable(eval_env) else eval_env
        if (vector := as_vector(made)) is not None:
            made = OneSlot(vector, evaluated=True)
        env = make_env(made, env_kwargs=env_kwargs, max_episode_length=run.max_episode_length)
        is_same = env.unwrapped is instances.first.unwrapped
        is_shared = not run.workers and (is_same or instances.is_moved_by(env))
        if (isinstance(eval_env, str) or callable(eval_env)) and not is_same and not (is_shared and instances.is_users):
            instances.own(env)
        check_fit(policy, env)
        return env, is_shared


class Watched(gymnasium.Wrapper):
    """Reads an env's steps as training does, and knows when it is between an episode's end and the next reset."""

    has_ended, age = False, 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Reset:
        self.has_ended, self.age = False, 0
        result = reset_env(self.env, seed, options)
        return result.observation, result.info

    def step(self, action: object) -> Step:
        result = step_env(self.env, action)
        self.has_ended, self.age = result.ended, self.age + 1
        # The loop reads an ending only after the callbacks, by when an evaluation may have overwritten its arrays.
        return copied(result[:5]) if result.ended else result[:5]


class Keeper:
    """Callbacks on each side of the user's, for the envs that the loop does not know.

    They pass on changes that are meant, and now and then see that a step changes no answer of the scorer.
    """

    def __init__(
        self, scorer: Scorer | None, evaluated: gymnasium.Env | None, audit_every: int = ROUNDS_BETWEEN_AUDITS
    ) -> None:
        self._scorer, self._audit_every = scorer, audit_every
        self._envs = [env for env in (evaluated, scorer and scorer.idle) if env is not None]
        self._twins = scorer.twins if scorer else []
        self._seen: list[dict[str, object]] = []
        self._answers: np.ndarray | None = None
        self._rounds = 0

    def set_env_attr(self, name: str, value: object) -> None:
        for env in self._envs:
            set_attribute(env, name, value)

    def before(self, state: LoopState) -> None:
        if self._scorer and self._answers is not None:
            self._scorer.refuse_change(self._answers)
        self._seen = [dict(vars(part)) for part, _ in self._twins]

    def __call__(self, state: LoopState) -> None:
        # Hindsight follows what a callback assigns to the env itself, such as a new threshold.
        for (part, twin), seen in zip(self._twins, self._seen, strict=True):
            now = vars(part)
            if len(now) != len(seen) or not all(map(operator.is_, now.values(), seen.values())):
                vars(twin).update({name: value for name, value in now.items() if seen.get(name) is not value})
        self._rounds += 1
        # A function that reads the live env soon shows it, so audits that are spaced at all grow rarer.
        is_due = self._rounds % self._audit_every ** (1 if self._rounds < _ROUNDS_OF_CLOSE_WATCH else 2) == 0
        self._answers = self._scorer.answers() if self._scorer and is_due else None
