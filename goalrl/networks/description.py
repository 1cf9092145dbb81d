"""A policy's architecture as JSON values, from which either back end builds it again."""

from typing import Any

from goalrl.errors import UsageError
from goalrl.maths import distributions
from goalrl.networks.compute.backends import load_backend
from goalrl.networks.custom import Custom, adopt_policy, common_backend
from goalrl.networks.network import Network
from goalrl.rows import State
from goalrl.spec import EnvSpec


def describe(network: object) -> State:
    """`arguments` is None where the network holds a user's code, which no checkpoint stores."""
    name = type(network).__name__
    description: State = {"class": name, "arguments": None, "family": None}
    if family := getattr(network, "family", None):
        description["family"] = family.__name__
    if (
        not isinstance(network, Network)
        or isinstance(network, Custom)
        or getattr(network.backend, name, None) is not type(network)
    ):
        return description
    arguments = network.arguments()
    for key in ("hidden_w_init", "output_w_init"):  # Stored weights replace whatever these draw.
        arguments.pop(key, None)
    if arguments.pop("policy", None) is not None:  # A value function on a policy's trunk.
        arguments["policy"] = True
    if "qf" in arguments:
        arguments["qf"] = inner = describe(arguments["qf"])
        portable = inner["arguments"] is not None
    else:
        portable = not callable(arguments["hidden_nonlinearity"])
    return {**description, "arguments": arguments if portable else None}


def rebuild(
    description: State, env_spec: EnvSpec, backend: str | None, own: object = None, policy: object = None
) -> Any:
    """The described network with fresh weights, or the user's `own` in its place. A shared trunk needs `policy`."""
    if own is not None:
        chosen = load_backend(common_backend(backend, policy=own))
        if description["family"] == "Argmax" and not hasattr(own, "get_action"):
            return chosen.DiscreteQFArgmaxPolicy(env_spec, own)
        return adopt_policy(env_spec, own, "This run", [getattr(distributions, description["family"])])
    if description["arguments"] is None:
        raise UsageError(
            "This policy was trained with your own network or nonlinearity, and checkpoints hold no code. "
            "Build the network again and hand it back: load_policy(..., policy=network)."
        )
    arguments = dict(description["arguments"])
    if arguments.get("policy"):
        arguments["policy"] = policy
    if "qf" in arguments:
        arguments["qf"] = rebuild(arguments["qf"], env_spec, backend)
    kind = getattr(load_backend(backend), description["class"], None)
    if not (isinstance(kind, type) and issubclass(kind, Network)):
        raise UsageError(f"The checkpoint names {description['class']!r}, which is no network of goalrl's.")
    return kind(env_spec, **arguments)
