"""Goals that are pictures, with no function to score them: a run learns a code for them, or takes an earlier run's."""

import sys

import numpy as np

from goalrl.envs.scoring import lacks_picture_reward
from goalrl.errors import UsageError
from goalrl.evaluation.evaluation import check_spaces
from goalrl.goals.fields import ACHIEVED, DESIRED
from goalrl.networks.chain import Stages
from goalrl.networks.compute.backends import choose_backend
from goalrl.pictures import survey
from goalrl.pictures.code import PictureCode
from goalrl.pictures.learning import learn_code
from goalrl.seeding import set_seed
from goalrl.spaces.frames import frame_layouts
from goalrl.spec import EnvSpec
from goalrl.training.origin import Origin
from goalrl.training.plan import HindsightSettings, make_plan
from goalrl.training.sources import EnvSource
from goalrl.training.stored import NETWORKS


def code_pictures(origin: Origin, source: EnvSource, *, is_dry: bool) -> None:
    """Have the source give codes in place of goal pictures, if this run needs that. A dry run learns none."""
    call, code, spec = origin.call, _earlier_code(origin), source.spec
    if code is None and (
        call.given("agent", "replay", "reward_fn") or not lacks_picture_reward(source.instances.outer)
    ):
        return
    has_replay = call.replay is not None
    plan = make_plan(spec, call.algo, call.preset, call.settings, call.agent, has_replay, origin.stored)
    if code is None and not (isinstance(plan.replay, HindsightSettings) and plan.replay.replay_k):
        return
    if code is None and (origin.resumed or origin.start):  # Its networks read the pictures themselves.
        return
    obstacles = list(call.given("dataset", "demonstrations", *call.functions, *(() if code else NETWORKS)))
    obstacles += ["a vector env (give a function that makes one env, and envs)"] * bool(source.instances.vector)
    obstacles += ["realtime"] * plan.run.realtime
    obstacles += ["privileged_keys"] * bool(getattr(plan.agent, "privileged_keys", None))
    if call.given("encoder") and frame_layouts(spec.observation_space).keys() <= {ACHIEVED, DESIRED}:
        obstacles.append("encoder, as the networks then read no picture")
    if obstacles:
        raise UsageError(
            f"goalrl learns what this env's goal pictures mean, and cannot do so with {obstacles[0]}. Leave that out. "
            "Or start a new run, with a compute_reward(achieved_goal, desired_goal, info) in the env."
        )
    if code is None:
        if is_dry:
            return
        if plan.run.progress:
            print(f"Learning what the goal pictures mean, from {survey.EPISODES} random episodes.", file=sys.stderr)
        set_seed(plan.run.seed)
        generator = np.random.default_rng(plan.run.seed)
        code = learn_code(
            survey.take_survey(source.instances.first, generator), choose_backend(call.backend), generator
        )
    asked = EnvSpec(code.asks_for(spec.observation_space), spec.action_space)
    check_spaces(asked, spec, "The code for goal pictures was learned on")
    source.use_code(code)


def _earlier_code(origin: Origin) -> PictureCode | None:
    """That of the run which is resumed or started from, or of the agent that is passed in."""
    stages = getattr(getattr(origin.call.agent, "policy_network", None), "stages", Stages())
    if earlier := origin.resumed or origin.start:
        stored = earlier.state.get("networks", {}).get("policy", {}).get("stages", {})
        names = stored.keys() & {kind.__name__ for kind in PictureCode.__subclasses__()}
        stages = Stages()
        stages.load({name: stored[name] for name in names}, EnvSpec.from_json(earlier.state["env_spec"]), "")
    return next((stage for stage in stages if isinstance(stage, PictureCode)), None)
