"""Hindsight applied as samples are drawn."""

from collections.abc import Mapping

from goalrl.errors import UsageError
from goalrl.goals.functions import GoalCallable
from goalrl.goals.strategies import Strategy, StrategyMix
from goalrl.replay.buffer import ReplayBuffer
from goalrl.replay.checks import number
from goalrl.spec import EnvSpec


class OnlineHERBuffer(ReplayBuffer):
    """Relabels each window of a sample with the chance `replay_k / (replay_k + 1)`.

    `reward_fn` and `terminal_fn` take `(achieved_goal, desired_goal, info)`, with the goal achieved after the
    step. `strategy` is `"future"`, `"final"`, `"episode"`, `"random"`, `"desired"`, a function, or a dict of
    these to weights. The share `focus` of each sample comes from the steps up to the last one of their
    episode that moved the achieved goal; episodes that moved it in an unusual way count up to `rarity_limit`
    times. The other settings are `ReplayBuffer`'s.
    """

    _kind = "OnlineHERBuffer"

    def __init__(
        self,
        env_spec: EnvSpec,
        capacity_in_transitions: int,
        replay_k: float,
        reward_fn: GoalCallable | None,
        *,
        terminal_fn: GoalCallable | None = None,
        strategy: Strategy = "future",
        focus: float = 0.0,
        rarity_limit: float = 1.0,
        prioritized: bool = False,
        seed: int | None = None,
        **exponents: float,
    ) -> None:
        replay_k, self._focus = number("replay_k", replay_k), number("focus", focus, most=1)
        self._relabel_share = replay_k / (replay_k + 1)
        rarity_limit = number("rarity_limit", rarity_limit, least=1)
        functions = {"reward_fn": reward_fn, "terminal_fn": terminal_fn, "strategy": strategy}
        self._goal_settings = {**functions, "focus": self._focus, "rarity_limit": rarity_limit}
        super().__init__(env_spec, capacity_in_transitions, prioritized=prioritized, seed=seed, **exponents)
        self._arguments |= {"replay_k": replay_k, **self._goal_settings}

    def set_goals(self, goals: Mapping[str, Strategy]) -> None:
        """Also give every window of a sample a new goal under each of these names, drawn by its strategy.

        The columns that a goal changes stand as `goals/<name>/<column>`. An empty dict means none.
        """
        if not isinstance(goals, Mapping) or not all(
            isinstance(name, str) and name and "/" not in name for name in goals
        ):
            raise UsageError(f"goals must be a dict of names, without slashes, to strategies, not {goals!r}.")
        self._goals = {name: StrategyMix(strategy) for name, strategy in goals.items()}
