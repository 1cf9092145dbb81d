"""The functions that score hindsight, kept apart from the envs that are stepped."""

import types
from collections.abc import Mapping

import gymnasium
import numpy as np
from gymnasium.vector.utils import create_empty_array
from gymnasium.wrappers import FrameStackObservation

from goalrl.envs.instances.copies import parts
from goalrl.envs.instances.making import find_attribute, layers
from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, DESIRED, as_if_reached, is_goal_space
from goalrl.goals.functions import GoalCallable, GoalFunction, Question
from goalrl.goals.making import GoalMaker
from goalrl.spaces import from_gym
from goalrl.spaces.frames import frame_layouts
from goalrl.trees import map_leaves

Functions = tuple[GoalCallable | None, GoalCallable | None, GoalCallable | None]
"""`reward_fn` and `terminal_fn`, each None for the env's own; and `relabel_fn`."""
_ASKINGS = 4
PASS_IT_IN_INFO = (
    "Hindsight asks about old steps, so compute it from its arguments alone: have step put the state that it needs "
    'into info, as in info["position"] = self.position.copy(), and read info["position"] there.'
)


def goal_function(env: object, name: str) -> GoalCallable | None:
    """The env's `compute_reward` or `compute_terminated`, for goals in the form in which it shows them."""
    for layer in layers(env):
        if hasattr(layer, name):
            return getattr(layer, name)
        if isinstance(layer, FrameStackObservation) and is_goal_space(layer.env.observation_space):
            return getattr(LatestFrame(layer.env), name, None)
    return None


def lacks_picture_reward(env: gymnasium.Env) -> bool:
    """Whether both goals are pictures of one shape, and the env has no way to score them."""
    layouts = frame_layouts(from_gym(env.observation_space))
    are_pictures = ACHIEVED in layouts and layouts[ACHIEVED] == layouts.get(DESIRED)
    return are_pictures and not (goal_function(env, "compute_reward") or find_attribute(env, "has_whole_state_goals"))


class LatestFrame:
    """The goal functions of an env under `FrameStackObservation`, for stacks of goals."""

    def __init__(self, env: gymnasium.Env) -> None:
        self._env = env
        self._example = create_empty_array(env.observation_space[ACHIEVED])  # type: ignore[index]

    def __getattr__(self, name: str) -> GoalCallable:
        if name not in ("compute_reward", "compute_terminated") or goal_function(self._env, name) is None:
            raise AttributeError(name)

        def function(self: LatestFrame, achieved: object, desired: object, info: object) -> object:
            inner = goal_function(self._env, name)
            assert inner
            return inner(self._latest(achieved), self._latest(desired), info)

        function.__name__ = name
        return types.MethodType(function, self)

    def _latest(self, goals: object) -> object:
        return map_leaves(lambda example, stack: np.take(stack, -1, axis=-example.ndim), self._example, goals)


class Scorer:
    """`reward_fn`, or else the env's `compute_reward`, and `terminal_fn`, with the env's methods taken from `idle`.

    Without `idle` they stay as they are, as they must where a buffer holds them already.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        idle: gymnasium.Env | None,
        reward_fn: GoalCallable | None,
        terminal_fn: GoalCallable | None,
        relabel_fn: GoalCallable | None = None,
    ) -> None:
        self.env, self.idle, self._given = env, idle, (reward_fn, terminal_fn, relabel_fn)
        self.twins = list(zip(parts(env), parts(idle), strict=False)) if idle else []
        """Each part of the env, with the one that stands in for it."""
        function = self._moved(reward_fn) or goal_function(idle or env, "compute_reward")
        if function is None:
            raise UsageError(
                "The env has no compute_reward(achieved_goal, desired_goal, info), which hindsight needs to "
                "score other goals. Add it, pass reward_fn, or set replay_k=0."
            )
        self.reward_fn, self.terminal_fn, self.relabel_fn = function, self._moved(terminal_fn), self._moved(relabel_fn)
        self.ending = self.terminal_fn or find_attribute(getattr(function, "__self__", None), "compute_terminated")
        """The terminal function that relabelling would call."""
        self._questions: list[Question] = []

    def on(self, idle: gymnasium.Env) -> "Scorer":
        """The same functions and questions, on the env in another state."""
        other = Scorer(self.env, idle, *self._given)
        other._questions = self._questions
        return other

    def can_use(self, idle: gymnasium.Env) -> bool:
        """Whether the functions answer alike on this env, which may lack something."""
        try:
            return all(map(same_answers, self.answers(), self.on(idle).answers()))
        except UsageError:
            return False

    def pose(self, achieved: object, desired: object, info: Mapping[str, object]) -> None:
        """Choose what `answers` asks: for each of two places, about that goal and about the other."""
        reached = as_if_reached(info)
        if self.relabel_fn:  # A desired goal is then no place.
            met = GoalMaker(self.relabel_fn).one(achieved, desired)  # type: ignore[arg-type]
            self._questions = [(achieved, met, reached), (achieved, desired, info)]
        else:
            self._questions = [(achieved, achieved, reached), (achieved, desired, info)]
            self._questions += [(desired, desired, reached), (desired, achieved, info)]
        # A function that draws random numbers cannot be held to its answers.
        _, *later = (self.answers() for _ in range(_ASKINGS))
        if not all(all(map(same_answers, later[0], answers)) for answers in later):
            self._questions = []

    def answers(self) -> np.ndarray:
        """`[2, questions]`: of the reward, and of the ending. NaN where there is none."""
        functions = self.reward_fn, self.ending
        return np.array([[_ask(function, question) for question in self._questions] for function in functions])

    def refuse_change(self, earlier: np.ndarray) -> None:
        """Refuse functions whose answers have moved with the env that is stepped."""
        for name, before, now in zip(("reward", "terminal"), earlier, self.answers(), strict=True):
            if not same_answers(before, now):
                raise UsageError(
                    f"The {name} function reads the live env: after a step or a reset, it answers the same question "
                    f"otherwise. {PASS_IT_IN_INFO}"
                )

    def _moved(self, function: GoalCallable | None) -> GoalCallable | None:
        """A method of the env, or of the `GymEnv` around it, as that of the stand-in."""
        if isinstance(function, types.MethodType):
            owner = function.__self__
            for part, twin in self.twins:
                if part is owner:
                    return types.MethodType(function.__func__, twin)
                if part is next(layers(owner)):
                    return goal_function(twin, function.__name__.lstrip("_")) or function
        return function


def same_answers(first: np.ndarray, second: np.ndarray) -> bool:
    if first.tobytes() == second.tobytes():
        return True
    if first.tobytes() == second.tobytes():
        return True
    noise = 1e-5 * np.abs(np.nan_to_num(first)).max(initial=0)
    return np.allclose(first, second, rtol=0, atol=noise, equal_nan=True)


def _ask(function: GoalCallable | None, question: Question) -> float:
    try:
        return np.nan if function is None else GoalFunction(function).one(*question)
    except UsageError:  # It may be abstract, or never meant for such goals.
        return np.nan
