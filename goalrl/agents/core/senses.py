"""What an agent gains once its networks are declared, by what they read: encoders, and a state estimator."""

import dataclasses
from typing import TypeVar

import numpy as np

from goalrl import rows
from goalrl.agents.core.declaring import Declarations
from goalrl.agents.core.estimation import Estimation
from goalrl.agents.core.settings import AlgorithmSettings
from goalrl.agents.core.vision import SharedVision
from goalrl.errors import UsageError
from goalrl.networks.coding.privileged import visible_columns
from goalrl.networks.perception import PretrainedFeatures
from goalrl.networks.pretrained import Pretrained
from goalrl.spaces.frames import frame_layouts
from goalrl.spec import EnvSpec

Chosen = TypeVar("Chosen", bound=AlgorithmSettings)


def for_given_networks(settings: Chosen, env_spec: EnvSpec, policy: object, qf: object) -> Chosen:
    """Beside a network that reads the pixels itself, the default ones do too."""
    given = qf if policy is None else policy
    shares = given is None or getattr(getattr(given, "options", None), "vision", None) == "shared"
    if shares or settings.vision != "shared" or not frame_layouts(env_spec.observation_space):
        return settings
    return dataclasses.replace(settings, vision="separate")


def declare_senses(
    agent: Declarations, encoder: object
) -> tuple[PretrainedFeatures | None, SharedVision | None, Estimation | None]:
    """Each puts its stage at the head of the policy, so the last to run comes first."""
    space, keys = agent.env_spec.observation_space, agent.settings.privileged_keys
    shared = list(dict.fromkeys(each.name for network in agent.networks.values() for each in network.inputs.encoded))
    frozen = _pretrained_stage(agent, encoder, [*shared, *(visible_columns(space, keys) if keys else ())])
    vision = SharedVision(agent, shared, frozen) if shared else None
    estimation = Estimation(agent, keys, frozen) if keys else None
    for policy in (agent.actor, agent.policy_network) if frozen else ():
        policy.stages.put(frozen, first=True)  # type: ignore[arg-type]
    return frozen, vision, estimation


def _pretrained_stage(agent: Declarations, encoder: object, read: list[str]) -> PretrainedFeatures | None:
    if encoder is None:  # A policy that was trained before brings its own.
        own = (stage.encoder for stage in agent.policy_network.stages if isinstance(stage, PretrainedFeatures))
        if (encoder := next(own, None)) is None:
            return None
    space = agent.env_spec.observation_space
    leaves = rows.leaf_spaces(space, rows.observation_name(space))
    cameras = {
        name: (each, np.dtype(leaves[name].dtype)) for name, each in frame_layouts(space).items() if name in read
    }
    if not cameras:
        raise UsageError(
            "encoder would have no effect: it serves the default networks under vision='shared', and the estimator of "
            f"privileged_keys, and these read no images of {space}. Leave it out."
        )
    return PretrainedFeatures(Pretrained.of(encoder), cameras)
