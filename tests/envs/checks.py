"""The checks of `train`, without the training."""

import contextlib

from goalrl.envs.checker import inspect_env
from goalrl.envs.instances.instances import Instances


def quick_check(env, *, seed=0, reward_fn=None, terminal_fn=None):
    with contextlib.ExitStack() as stack:
        inspect_env(Instances(env, stack), seed, (reward_fn, terminal_fn, None))[0].enforce()
