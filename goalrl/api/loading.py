"""A stored policy, on either back end."""

import os
from pathlib import Path
from typing import Any

from goalrl.agents import Exp3
from goalrl.api.evaluation import BEST
from goalrl.errors import UsageError, unknown
from goalrl.networks.description import rebuild
from goalrl.run.checkpoints import read_agent
from goalrl.spec import EnvSpec


def load_policy(
    logdir: str | os.PathLike[str], *, backend: str | None = None, which: str = "latest", policy: Any = None
) -> Any:
    """The `"latest"` or `"best"` policy of a run, or that of one `ckpt-*` folder. It acts in float32 on the CPU.

    It needs no env and no buffer, and loading runs no stored code. So if the run trained a network of your
    own, build one like it and pass it as `policy`; the weights go into it.
    """
    if which not in ("latest", BEST):
        raise unknown("value of which", which, ("latest", BEST))
    source = Path(logdir).expanduser()
    if which == BEST and not (source := source / BEST).exists():
        raise UsageError(f"{logdir} holds no best policy: a run's logdir gets one at its first evaluation. Use latest.")
    state = read_agent(source)
    if "env_spec" not in state:
        raise UsageError(f"{logdir} was trained by an agent that is not goalrl's. Only that agent can load it.")
    env_spec = EnvSpec.from_json(state["env_spec"])
    if state["algorithm"] == "Exp3":
        bandit = Exp3(env_spec, **state["settings"])
        bandit.load(state)
        return bandit
    network = rebuild(state["policy"], env_spec, backend, policy)
    network.load(state["networks"]["policy"])
    return network
