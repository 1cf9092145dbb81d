"""A stored policy or agent, on either back end."""

import warnings
from typing import Any

from goalrl.agents.core.base import Learner
from goalrl.networks.policy import Policy
from goalrl.spec import EnvSpec
from goalrl.stored.storage import PathLike
from goalrl.training import building, records
from goalrl.training.origin import PARTS
from goalrl.training.plan import make_plan
from goalrl.training.presets import ALGORITHMS, Algo
from goalrl.training.stored import StoredRun, read_state


def load_policy(
    logdir: PathLike,
    *,
    backend: str | None = None,
    which: str = "latest",
    policy: object = None,
    encoder: object = None,
) -> Any:
    """The `"latest"` or `"best"` policy of a run, or that of one `ckpt-*` folder. It acts in float32 on the CPU.

    It needs no env and no buffer, and loading runs no stored code. So if the run trained a network of your
    own, build one like it and pass it as `policy`; the weights go into it. A pretrained `encoder` is passed again too.
    """
    state = read_state(logdir, which)
    kind = next((kind for kind, _ in ALGORITHMS.values() if kind.__name__ == state["algorithm"]), Learner)
    loaded = kind.policy_from(state, backend, policy)
    if isinstance(loaded, Policy):
        loaded.use_encoder(encoder)
    return loaded


def load_agent(
    logdir: PathLike,
    *,
    backend: str | None = None,
    which: str = "latest",
    algo: Algo | None = None,
    **parts: object,
) -> Any:
    """A run's whole agent, with its critics, optimisers and explorers. It is on the CPU, unless you pass `device`.

    Checkpoints hold no code, so hand back whatever was your own: `algo`, `policy`, `qf`, `value_function`, `explorers`,
    `encoder`, or a setting that was a function.
    """
    run = StoredRun(logdir, which)
    spec = EnvSpec.from_json(run.state["env_spec"])
    given = {name: parts.pop(name) for name in PARTS if name in parts}
    if "explorers" in run.record and "explorers" not in given:
        warnings.warn(f"{logdir} had explorers of your own. Without explorers=, it gets the usual ones.", stacklevel=2)
    plan = make_plan(spec, algo or run.algo(), None, parts, has_replay=True, stored=run.settings(parts))
    agent = building.new_agent(spec, plan, backend, run.networks(spec, backend, given))
    run.check_networks(records.architectures(agent))
    agent.load(run.state)
    return agent
