"""Algorithms by name, and named sets of plain settings."""

from collections.abc import Mapping

from goalrl import agents
from goalrl.agents.core.on_policy import OnPolicyAgent

Trainable = agents.Algorithm | OnPolicyAgent | agents.Exp3
Algo = str | type[Trainable]
"""A name in `ALGORITHMS`, a class, or `module:Class`."""

ALGORITHMS: Mapping[str, tuple[type[Trainable], Mapping[str, object]]] = {
    "ddpg": (agents.DDPG, {}),
    "td3": (agents.TD3, {}),
    "recurrent_td3": (agents.RecurrentTD3, {}),
    "sac": (agents.SAC, {}),
    "tqc": (agents.TQC, {}),
    "dqn": (agents.DQN, {}),
    "apex": (agents.DQN, {"workers": 2, "prioritized": True, "worker_epsilons": True, "n_step": 3}),
    "dqfd": (agents.DQfD, {"prioritized": True}),
    "gcbc": (agents.GCBC, {"strategy": "future"}),
    "gciql": (agents.GCIQL, {"strategy": {"next": 2, "geometric": 5, "random": 3}}),
    "guided_bc": (agents.GuidedBC, {"strategy": "geometric"}),
    "crl": (agents.CRL, {"strategy": "geometric"}),
    "ppo": (agents.PPO, {}),
    "impala": (agents.IMPALA, {}),
    "exp3": (agents.Exp3, {}),
}
"""The agent behind each `algo`, and the settings that go with the name."""

PRESETS: Mapping[str, Mapping[str, object]] = {
    # Textbook HER (Plappert et al., 2018): their settings for one worker, and none of our additions.
    "paper": {
        "hidden_sizes": (256, 256, 256),
        "batch_size": 256,
        "learning_rate": 1e-3,
        "discount": 0.98,
        "updates_per_step": 0.4,
        "warmup_steps": 100,
        "target_rate": 0.05,
        "target_every": 40,
        "action_penalty": 1.0,
        "action_noise": 0.2,
        "random_actions": 0.3,
        "replay_k": 4,
        "strategy": "future",
        "actor_every": 1,
        "layer_normalization": False,
        "relative_goal": False,
        "focus": 0.0,
        "imitation": 0.0,
        "foresight": 0.0,
        "nearing": 0.0,
        "compress_values": False,
        "planning": False,
        "avoid_falls": False,
        "split_goals": False,
        "equal_goals": False,
        "smooth_critic": False,
        "approach_after": 0,
        "hold_probability": 0.0,
        "averaging_rate": 1.0,
        "precision": "float32",
    },
    # For tasks in which the agent moves the goal directly, as in reaching.
    "small": {
        "hidden_sizes": (64, 64),
        "batch_size": 128,
        "warmup_steps": 200,
        "learning_rate": 3e-3,
        "strategy": "future",
    },
}
"""Your own settings override a preset's. Those that the algorithm does not have are left out."""
