"""The built-in stages of a policy."""

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, DESIRED, has_float_goals
from goalrl.networks.chain import Stage
from goalrl.networks.mlp import MLP
from goalrl.planning.graph import Graph
from goalrl.planning.routes import Route, follow
from goalrl.rows import ACTION, Batch, State
from goalrl.settings import checked


class SubgoalPlanner(Stage, built_in=True):
    """Shows the next waypoint of the route over a graph, in place of the goal."""

    in_training = False  # There the frontier explorer follows routes of its own.

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def step(self, observation: Batch, memory: Batch, generator: np.random.Generator | None) -> tuple[Batch, Batch]:
        achieved, shown, routes = observation[ACHIEVED], np.array(observation[DESIRED]), []
        for env in range(len(shown)):
            route = Route.recall(self.graph, {key: rows[env] for key, rows in memory.items()})
            shown[env : env + 1], route = follow(self.graph, route, achieved[env : env + 1], shown[env : env + 1])
            routes.append(route.memory())
        return observation | {DESIRED: shown}, {key: np.array([route[key] for route in routes]) for key in routes[0]}

    def load(self, state: State) -> None:
        self.graph = Graph()
        super().load(state)


class Subgoals(Stage, built_in=True):
    """A high level: once in `every` steps its network proposes a subgoal, which is shown in place of the goal.

    The network is called on the observation, and gives the subgoal less the achieved goal, coded like `achieved`.
    """

    def __init__(self, network: MLP, every: int = 1) -> None:
        space = network.env_spec.observation_space if isinstance(network, MLP) else None
        if space is None or not has_float_goals(space) or space[ACHIEVED].shape is None:
            raise UsageError("Subgoals needs a network from add_mlp, and goals that are Boxes of floats of one shape.")
        sizes = network.inputs.size, sum(segment.size for segment in network.inputs.goal_segments)
        if (network.width, network.stack.size) != sizes:
            raise UsageError(
                f"Subgoals needs a network of {sizes[0]} inputs and {sizes[1]} outputs, from an observation to a goal, "
                f"not one of {network.width} and {network.stack.size}."
            )
        self.network, self.every = network, checked("every", every, int, low=1)

    def step(self, observation: Batch, memory: Batch, generator: np.random.Generator | None) -> tuple[Batch, Batch]:
        network, desired = self.network, observation[DESIRED]
        age, goal = memory.get("age", np.zeros(len(desired), int)), np.array(memory.get("goal", desired))
        if (is_due := age == 0).any():
            scale = network.inputs.as_reached(observation)[1][network.inputs.goal_segments[0].span]
            move = network.run(network.outputs, network.inputs(observation), fused=True)
            move = move / np.where(scale > 0, scale, np.inf)  # A number that has never varied stays where it is.
            goal[is_due] = (observation[ACHIEVED] + move.reshape(desired.shape))[is_due]
        return observation | {DESIRED: goal}, {"age": (age + 1) % self.every, "goal": goal}


class ActionChunks(Stage, built_in=True):
    """Takes the `length` actions that the network gives at once, and plays them all before it takes the next ones."""

    after_network = True

    def __init__(self, length: int) -> None:
        self.length = length

    def step(self, observation: Batch, memory: Batch, generator: np.random.Generator | None) -> tuple[Batch, Batch]:
        envs = len(observation[ACTION])
        offered, age = observation[ACTION].reshape(envs, self.length, -1), memory.get("age", np.zeros(envs, int))
        chunk = np.where(age[:, None, None] == 0, offered, memory.get("chunk", offered))
        return observation | {ACTION: chunk[np.arange(envs), age]}, {"age": (age + 1) % self.length, "chunk": chunk}
