"""Telling play, in which a skilled agent keeps moving objects about, from other datasets."""

import numpy as np

from goalrl import spaces
from goalrl.goals.equality import MOST_NUMBERS
from goalrl.goals.fields import ACHIEVED, DESIRED, has_float_goals
from goalrl.goals.grouping import Steps
from goalrl.goals.play import find_objects
from goalrl.goals.vectors import flat_goal, goal_size
from goalrl.networks.coding.actions import describe_actions
from goalrl.replay.datasets.recording import Recording, fill, origins
from goalrl.replay.datasets.survey import Survey
from goalrl.replay.store.layout import TransitionLayout
from goalrl.spec import EnvSpec

_LEAST_BUSY = 0.3
"""Aimless actions move an object for less of the time."""
_ENOUGH_ROWS = 30_000


def is_play(recording: Recording, spec: EnvSpec) -> bool:
    """Judged by its first episodes."""
    space, coding = spec.observation_space, describe_actions(spec.action_space, "A run on a dataset")
    if coding.discrete or not has_float_goals(space) or goal_size(space) > MOST_NUMBERS:
        return False
    whole, goals, actions, ages = TransitionLayout(spec), [], [], []
    whole.keeps_extras = False
    goal_spaces = spaces.Dict({key: space[key] for key in (ACHIEVED, DESIRED)})
    layout = TransitionLayout(EnvSpec(goal_spaces, spec.action_space))
    for block in Survey.of(recording, whole).screened(recording.readings(whole)):
        if layout.goal_links.keys() - origins(layout, block.columns).keys():
            return False  # The goals are recorded as pictures, or not at all.
        fill(records := np.zeros(block.lengths.sum(), layout.dtype), layout, block, strict=False)
        goals.append(flat_goal(records, ACHIEVED))
        actions.append(coding.encode({name: records[name] for name in layout.actions}))
        ages.append(np.arange(len(records)) - block.firsts.repeat(block.lengths))
        if sum(map(len, ages)) >= _ENOUGH_ROWS:
            break
    goal, action, age = (np.concatenate(each)[:_ENOUGH_ROWS] for each in (goals, actions, ages))
    (starts,) = age[1:].nonzero()
    changes, episodes = goal[starts + 1] - goal[starts], (age[starts] == 0).cumsum()
    objects = find_objects(Steps(goal[starts], changes, goal[starts], action[starts], age[starts], episodes))
    return objects is not None and objects.busy >= _LEAST_BUSY
