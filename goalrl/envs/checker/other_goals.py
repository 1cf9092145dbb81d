"""Plays the same actions under other goals, to see what depends on the goal. Only snapshots of the env are changed."""

import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

import gymnasium
import numpy as np

from goalrl.envs.checker.playing import Played, Player, alike
from goalrl.envs.instances.copies import parts, snapshot
from goalrl.envs.instances.making import VectorView
from goalrl.goals.fields import ACHIEVED, DESIRED, Goal
from goalrl.trees import leaves

STEPS = 10
Holder = tuple[int, str, int]
"""A part of the env, its attribute, and the leaf of the goal that this holds."""


class Pair(NamedTuple):
    """One step, as played and under another goal."""

    played: Played
    other: Played


class Trials(NamedTuple):
    reached: list[Pair]
    """Under a goal that the steps arrive at."""
    elsewhere: list[Pair]
    """Under the goal of another episode."""
    redrawn: list[Pair]
    """Under the same goal and other random numbers, where those change what is achieved."""


def try_other_goals(player: Player, steps: list[Played], reached_by: Callable[[Played], Goal]) -> Trials:
    """There are no pairs unless the env keeps its goal in an attribute, and its snapshots play alike."""
    env, none = player.env, Trials([], [], [])
    if env.render_mode == "human" or isinstance(env, VectorView):
        return none
    second = player.reset(1)[DESIRED]
    holders = set(_holders(env, second))
    start = player.reset()
    is_fixed = alike(start[DESIRED], second)
    # One goal alone may equal any attribute by chance.
    holders &= {each for each in _holders(env, start[DESIRED]) if not is_fixed or _names_a_goal(each[1])}
    actions = [step.action for step in steps[:STEPS]]

    def play(goal: Goal | None, *, redraws: bool = False) -> list[Played]:
        twin, handles = snapshot(env)
        for part, name, leaf in () if goal is None else holders:
            attributes = vars(parts(twin)[part])
            attributes[name] = _like(attributes[name], list(leaves(goal))[leaf])
        states = random.getstate(), np.random.get_state()
        try:
            for source in _random_sources(twin) if redraws and not handles else ():
                source.random()
            return [] if handles else list(Player(twin, 0, []).follow(start, actions))
        except Exception:  # A snapshot need not be fit to be stepped, nor the env to take any goal.
            return []
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])

    played = play(None) if holders else []
    if not played or not alike(_outcomes(played), _outcomes(play(None))):
        return none
    reached = reached_by(played[-1])
    redrawn = map(Pair, played, play(None, redraws=True))
    return Trials(
        _pairs(played, play(reached), reached),
        [] if is_fixed else _pairs(played, play(second), second),
        [pair for pair in redrawn if not alike(pair.played.after[ACHIEVED], pair.other.after[ACHIEVED])],
    )


def _random_sources(env: gymnasium.Env) -> list:
    kinds = (np.random.Generator, np.random.RandomState, random.Random)
    return [
        random,
        np.random,
        *(each for part in parts(env) for each in vars(part).values() if isinstance(each, kinds)),
    ]


def _holders(env: gymnasium.Env, goal: Goal) -> Iterator[Holder]:
    for number, part in enumerate(parts(env)):
        for name, value in vars(part).items():
            is_plain = isinstance(value, list | tuple) and all(map(np.isscalar, value))
            if is_plain or isinstance(value, np.ndarray | np.number | int | float):
                for index, leaf in enumerate(leaves(goal)):
                    if np.asarray(value).dtype.kind in "biuf" and alike(np.asarray(value), leaf):
                        yield number, name, index


def _names_a_goal(name: str) -> bool:
    return "goal" in name or "target" in name


def _like(old: object, leaf: np.ndarray) -> object:
    new = np.array(leaf, np.asarray(old).dtype).reshape(np.asarray(old).shape)
    if isinstance(old, list | tuple):
        return (list if isinstance(old, list) else tuple)(new.tolist())
    return new if isinstance(old, np.ndarray) else new.item()


def _outcomes(steps: list[Played]) -> tuple:
    return tuple((step.after, step.reward) for step in steps)


def _pairs(played: list[Played], others: list[Played], goal: Goal) -> list[Pair]:
    """For as long as the goals hold, and change nothing of what is achieved."""
    pairs = []
    for one, other in zip(played, others, strict=False):
        holds = alike(other.after[DESIRED], goal) and alike(one.after[DESIRED], one.before[DESIRED])
        if not (holds and alike(one.after[ACHIEVED], other.after[ACHIEVED])):
            break
        pairs.append(Pair(one, other))
    return pairs
