"""The built-in stages of a policy."""

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, DESIRED, has_float_goals
from goalrl.goals.vectors import goal_columns, read_goal
from goalrl.networks.chain import Stage
from goalrl.networks.mlp import MLP
from goalrl.planning.graph import Graph
from goalrl.planning.routes import follow, no_routes
from goalrl.rows import ACTION, Batch, State
from goalrl.settings import checked
from goalrl.traceable import pick, refreshed


class SubgoalPlanner(Stage, built_in=True):
    """Shows the next waypoint of the route over a graph, in place of the goal."""

    in_training = False  # There the frontier explorer follows routes of its own.

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def step(self, observation: Batch, memory: Batch, generator: np.random.Generator | None) -> tuple[Batch, Batch]:
        atlas, achieved, desired = self.graph.atlas, read_goal(observation, ACHIEVED), read_goal(observation, DESIRED)
        shown, _, routes = follow(atlas, memory or no_routes(atlas, len(desired)), achieved, desired)
        return observation | goal_columns(observation, DESIRED, shown), routes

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
        desired = observation[DESIRED]
        memory = memory or {"age": np.zeros(len(desired), int), "goal": desired}
        memory = refreshed(memory["age"] == 0, self._propose, observation, memory)
        return observation | {DESIRED: memory["goal"]}, memory | {"age": (memory["age"] + 1) % self.every}

    def _propose(self, observation: Batch) -> Batch:
        network, achieved = self.network, observation[ACHIEVED]
        scale = network.inputs.as_reached(observation)[1][network.inputs.goal_segments[0].span]
        move = network.run(network.outputs, network.inputs(observation), fused=True)
        move = move / np.where(scale > 0, scale, np.inf)  # A number that has never varied stays where it is.
        return {"goal": achieved + move.reshape(achieved.shape)}


class ActionChunks(Stage, built_in=True):
    """Takes the `length` actions that the network gives at once, and plays them all before it takes the next ones."""

    after_network = True

    def __init__(self, length: int) -> None:
        self.length = length

    def step(self, observation: Batch, memory: Batch, generator: np.random.Generator | None) -> tuple[Batch, Batch]:
        offered = observation[ACTION].reshape(observation[ACTION].shape[0], self.length, -1)
        memory = memory or {"age": np.zeros(len(offered), int), "chunk": offered}
        age = memory["age"]
        chunk = np.where(age[:, None, None] == 0, offered, memory["chunk"])
        return observation | {ACTION: pick(chunk, age)}, {"age": (age + 1) % self.length, "chunk": chunk}
