"""Choosing and learning the code for an env's goal pictures."""

import numpy as np

from goalrl.errors import UsageError
from goalrl.pictures import cutouts
from goalrl.pictures.code import PictureCode
from goalrl.pictures.keypoint import ObjectKeypoint
from goalrl.pictures.pose import RobotPose
from goalrl.pictures.survey import Survey

_SIDE = 5
"""Frames are shrunk until the object is about so many pixels wide."""


def learn_code(survey: Survey, backend: str, generator: np.random.Generator) -> PictureCode:
    """An object's keypoint if goals move one, and else the robot's pose if they change that."""
    pose = RobotPose(survey, backend, generator) if survey.numbers.size else None
    is_posed = pose is not None and len(pose.chosen) > 0
    for find in [cutouts.in_starts] if is_posed else [cutouts.in_goals, cutouts.in_starts]:
        if found := find(survey):
            small = survey.shrunk(factor) if (factor := round(found.side / _SIDE)) > 1 else survey
            if found := find(small):
                return ObjectKeypoint(small, found, backend, generator)
    if pose and is_posed:
        return pose
    raise UsageError(
        f"The goals are pictures and the env has no compute_reward, but {len(survey.goals)} random episodes do not "
        "show what a goal asks for. That takes a camera that stands still, and goal pictures that differ from the "
        "starts in the place of one object, or in a pose that the robot's own readings tell. Otherwise give the env "
        "a compute_reward(achieved_goal, desired_goal, info), or pass reward_fn."
    )
