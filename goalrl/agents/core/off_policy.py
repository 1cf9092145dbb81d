"""`Algorithm`: the base of every agent that learns from replay, yours too."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from goalrl import trees
from goalrl.agents.core.base import Metrics
from goalrl.agents.core.footing import Footing
from goalrl.agents.core.goal_structure import GoalStructure
from goalrl.agents.core.senses import declare_senses, for_given_networks
from goalrl.agents.core.settings import AlgorithmSettings, usual_discount
from goalrl.agents.core.transitions import Data, as_transitions
from goalrl.agents.core.trial import try_out
from goalrl.agents.core.updating import Updating
from goalrl.errors import UsageError
from goalrl.exploration.actor import Actor, Carry, Explorer
from goalrl.exploration.approach import Approach
from goalrl.exploration.explorers import ActionNoise, RandomActions, describe_explorer, rebuild_explorer
from goalrl.exploration.live import LiveActor
from goalrl.exploration.planner import Planner
from goalrl.goals.fields import ACHIEVED, DESIRED, has_float_goals, under_goal
from goalrl.goals.strategies import Strategy
from goalrl.maths import Tensor, distributions, returns
from goalrl.networks.blocks import activation_bytes
from goalrl.networks.coding.arguments import as_columns
from goalrl.networks.coding.inputs import is_under
from goalrl.networks.coding.observation import Observation
from goalrl.networks.compute.compiling import Compiled
from goalrl.networks.goal_stages import as_first_shown
from goalrl.networks.stages import SubgoalPlanner
from goalrl.pictures.code import PictureCode
from goalrl.replay import ReplayBuffer
from goalrl.replay.checks import check_memory
from goalrl.replay.crashes import charge_crashes
from goalrl.replay.goal_buffer import GoalBuffer
from goalrl.replay.reward_scale import rescaled
from goalrl.replay.trail import Trail
from goalrl.rows import Batch, Row, State
from goalrl.settings import Settings
from goalrl.spaces.frames import frame_layouts
from goalrl.spec import EnvSpec
from goalrl.stored.migrations import upgrade

Explorers = Sequence[Explorer] | Callable[[list[Explorer]], Sequence[Explorer]]


class Algorithm(Updating):
    """A subclass declares its networks and losses in `build`. All else has a default.

    `explorers` is a list that replaces the usual ones, or a function from those to a list.
    """

    settings: AlgorithmSettings
    takes = ("policy", "qf", "explorers", "encoder")
    _has_trial = _splits_goals = True

    def __init_subclass__(cls, *, trial: bool = True, splits_goals: bool = True) -> None:
        """A class may do without the `trial` of its losses, and without `achieved` and `with_goal`, to save their time.

        Neither choice is inherited, since a subclass may have other losses.
        """
        super().__init_subclass__()
        cls._has_trial, cls._splits_goals = trial, splits_goals

    def __init__(
        self,
        env_spec: EnvSpec,
        policy: object = None,
        qf: object = None,
        *,
        backend: str | None = None,
        explorers: Explorers | None = None,
        encoder: object = None,
        **settings: object,
    ) -> None:
        """`qf` is one Q-function, which is copied with new weights as often as `critics` asks, or a list of them.

        `encoder` is a pretrained module or function from images to features, which stays frozen.
        """
        if isinstance(qf, Sequence) and "critics" in self.settings_type.names():
            settings = {"critics": len(qf), **settings}
        super().__init__(env_spec, backend, settings, policy=policy, qf=qf)
        self.settings = for_given_networks(self.settings, self.env_spec, policy, qf)
        self._losses, self._followers, self._stages, self._taken = [], [], [], set()
        self.reward_range = [0.0, 0.0]
        self.trail: Trail | None = None
        """The played episodes, once a hindsight buffer is attached."""
        try:
            self.build()
        except AttributeError as error:
            if error.name != "actor":
                raise
        for lack, call in ((not hasattr(self, "actor"), "add_policy, first"), (not self._losses, "add_loss")):
            if lack:
                raise UsageError(f"{self.name}.build must call self.{call}.")
        self._readers = list(dict.fromkeys([self.actor.inputs, *(each.inputs for each in self.networks.values())]))
        self._frozen, self._vision, self._estimation = declare_senses(self, encoder)
        self.collector = self._make_collector(explorers)
        self._structure = GoalStructure(self.actor, self.policy_network)
        self._footing = Footing(self.actions, self.networks.values())
        self._compile_afresh()
        if self._has_trial:
            try_out(self)

    def _make_collector(self, explorers: Explorers | None) -> Actor:
        settings, usual = self.settings, list(self.usual_explorers())
        chosen = explorers(usual) if callable(explorers) else usual if explorers is None else explorers
        actor = Actor(self.actor, chosen, warmup_steps=settings.warmup_steps)
        if not any(isinstance(each, RandomActions) for each in chosen):  # For the warm-up.
            actor.explorers.append(RandomActions(0, hold_probability=settings.hold_probability))
        if settings.may_plan(self.env_spec) and not any(isinstance(each, Planner) for each in chosen):
            actor.explorers.append(Planner(is_forced=settings.planning is True))
        return actor

    def take_settings(self, settings: Settings) -> None:
        super().take_settings(settings)
        self.collector.warmup_steps = self.settings.warmup_steps
        if self._compiled_for != [network.options for network in self.networks.values()]:
            self._compile_afresh()

    def _compile_afresh(self) -> None:
        self._update = self.compile(self._learn)
        self._compiled_for = [network.options for network in self.networks.values()]
        watched = self.networks.values()
        self._value = Compiled[np.ndarray](self._value_of, self.backend, self.devices, watched=watched, fused=False)

    # What a subclass supplies

    def build(self) -> None:
        """Call `add_policy`, `add_critics` or `add_mlp`, `add_target`, and `add_loss`."""
        raise UsageError(f"{self.name} has no method build, in which to declare its networks and losses.")

    def usual_explorers(self) -> list[Explorer]:
        noise = [ActionNoise(0.15)] if self.actor.family is distributions.Tanh else []
        return [*noise, RandomActions(0.2, hold_probability=self.settings.hold_probability)]

    def goals(self) -> Mapping[str, Strategy]:
        """Further goals for each transition, by name, which a loss reads through `batch.under(name)`."""
        return {}

    def prepare(self, batch: Batch) -> Data:
        """From windows of rows to arrays, in NumPy. Extend it to add noise or whatever else a loss needs."""
        data = self._transitions(batch)
        if goals := self.goals():
            data["goals"] = {name: self._transitions(under_goal(batch, name), known=batch) for name in goals}
        return data

    def value(self, observation: Observation) -> Tensor:
        """What the agent expects to earn from there, for `get_value`."""
        raise UsageError(f"{self.name} has no method value(observation), so it cannot say.")

    @property
    def discount(self) -> float:
        """Where goals are reached part by part, the usual discount suits one part's share of an episode."""
        discount, steps = super().discount, self._structure.steps_for_a_part
        is_usual = steps and discount == usual_discount(self.env_spec.max_episode_length)
        return usual_discount(steps) if is_usual else discount

    @property
    def window(self) -> int:
        """Rows in each sample."""
        return self.settings.n_step + 1

    def attach(self, replay: ReplayBuffer) -> None:
        """Fit a run's buffer to this algorithm, before the run begins or resumes."""
        if hasattr(replay, "set_window"):
            replay.set_window(self.window, recurrent=self.recurrent)
        if (goals := self.goals()) and not hasattr(replay, "set_goals"):
            raise UsageError(
                f"{self.name} asks for the goals {list(goals)}, which a {type(replay).__name__} cannot draw. "
                "Use an OnlineHERBuffer, and a replay_k above 0."
            )
        if hasattr(replay, "set_goals"):
            replay.set_goals(goals)
        if self._estimation:
            self._estimation.sample = replay.sample
        self.trail = Trail(replay) if isinstance(replay, GoalBuffer) else None
        self._structure.attach(replay, self.settings)
        if self._planner:
            self._planner.attach(replay if self.settings.planning else None)

    @property
    def unsampled(self) -> list[str]:
        """The columns that the loop may leave out of its batches: frames that only the state estimator reads."""
        if not (self._estimation and self._estimation.sample):
            return []
        read = {ACHIEVED, DESIRED, *(segment.name for reader in self._readers for segment in reader.segments)}
        return [name for name in frame_layouts(self.env_spec.observation_space) if not is_under(name, read)]

    def before_training(self, replay: ReplayBuffer) -> None:
        """Called once, before a new run's first step, with any demonstrations in the buffer."""
        if self.settings.pretrain_updates and replay.ready(1):
            self._pretrain(replay, self.settings.pretrain_updates)

    def _pretrain(self, replay: ReplayBuffer, updates: int) -> Metrics:
        metrics: Metrics = {}
        for _ in range(updates):
            batch = replay.sample(self.settings.batch_size)
            _, outs, metrics = self.train(None, batch)
            if "priority" in outs:
                replay.update(batch["stepid"], outs["priority"])
        return metrics

    # Acting

    @property
    def explorers(self) -> list[Explorer]:
        return self.collector.explorers

    def correct(self, carry: Carry, env: int, action: Row) -> Carry:
        return self.collector.correct(carry, env, action)

    def live_actor(self) -> LiveActor:
        """For a real-time run."""
        return LiveActor(self.collector, self.worker_recipe())

    @property
    def _planner(self) -> Planner | None:
        if self._structure.play and self.settings.planning is not True:  # Waypoints would mix the objects' moves.
            return None
        return next((each for each in self.explorers if isinstance(each, Planner)), None)

    @property
    def planning(self) -> bool | str:
        """Whether the agent plans, or "auto" until its first update has shown whether goals are far."""
        return self._planner.verdict if self._planner else False

    def run_outcome(self) -> dict[str, object]:
        """For the run's record."""
        strength = self._footing.strength
        return {"planning": self.planning} | ({"strength": strength} if strength < 1 else {})

    def get_value(self, observations: object) -> np.ndarray:
        """`(n, 1)`: the return that the agent expects from each observation, under the goal in it."""
        if any(isinstance(stage, PictureCode) for stage in self.policy_network.stages):
            columns = self.policy_network.perceive(observations)
        else:
            columns = as_columns(self.env_spec.observation_space, observations)
        leading = self.actor.inputs.leading_shape(columns)
        columns = as_first_shown(self.actor.stages, columns, leading)
        flat = [reader(columns).reshape(-1, reader.size) for reader in self._readers]
        split: tuple[np.ndarray, ...] = ()
        if self.actor.inputs.goal_segments and self._splits_goals:
            reached, stretch = self.actor.inputs.as_reached(columns)
            split = reached.reshape(flat[0].shape), stretch
        values = np.asarray(self._value(tuple(flat), split))
        if values.size != len(flat[0]):
            raise UsageError(f"{self.name}.value must give a number for each of {len(flat[0])}, not {values.shape}.")
        values = returns.expand(np, values) if self.is_dense else values  # type: ignore[arg-type,assignment]
        return values.reshape(*leading, 1) * np.float32(self._reward_scale[1])

    def _value_of(self, flat: tuple[Tensor, ...], split: tuple[Tensor, ...]) -> Tensor:
        return self.value(Observation(self.ops, dict(zip(self._readers, flat, strict=True)), *split))

    # Learning

    def init_train(self, batch_size: int) -> None:
        if self.settings.warmup_steps < batch_size:  # Otherwise actions are random until the first update.
            super().init_train(batch_size)
        if self.devices[0].startswith("cpu"):
            steps = self.window if self.recurrent else 1
            check_memory(batch_size, steps * max(map(activation_bytes, self.networks.values())), "batch_size")

    def train(self, carry: None, batch: Batch) -> tuple[None, Batch, Metrics]:
        outs, metrics = trees.map_leaves(np.asarray, self.start_update(self.prepare_update(batch))())
        return carry, outs, metrics

    @property
    def can_split_training(self) -> bool:
        """Whether the loop may call `prepare_update` and `start_update` in place of `train`."""
        return getattr(self.train, "__func__", None) is Algorithm.train

    def prepare_update(self, batch: Batch) -> Data:
        """The half of an update that needs no weights, and so may be done while the one before it runs."""
        batch = self._fit_window(batch)
        if (planner := self._planner) and not self._structure.parts:
            planner.read(may_pause=self._footing.strength == 1)
            planner.equip(self.policy_network)
            if self.settings.avoid_falls and self.trail and len(planner.graph) and not self.is_warm:
                self._footing.look(self.trail, is_led=planner.is_on)
        self._look_at_goals()
        if self._rewards.unit is None and self.trail and self.settings.normalize:
            may_be_dense = self.settings.compress_values and has_float_goals(self.env_spec.observation_space)
            self._rewards.measure(batch, self.trail if may_be_dense else None)
        batch = rescaled(batch, *self._reward_scale)
        # Statistics come from samples, so that they cover relabelled goals. They soon settle.
        if self.updates < 50 or self.updates % 10 == 0:
            self.observe(batch)
            if self._vision:
                self._vision.observe(batch)
            for explorer in self.explorers:
                explorer.learn(batch)
        seen = batch["reward"][:, 1:][returns.steps_taken(batch["is_last"])]
        low, high = self.reward_range
        self.reward_range = [float(seen.min(initial=low)), float(seen.max(initial=high))]
        data = self.prepare(charge_crashes(batch, self.discount))
        return data | {"estimation": self._estimation.prepare(batch)} if self._estimation else data

    def _look_at_goals(self) -> None:
        """An algorithm with goals or stages of its own sees goals as they are.

        Nor does a memory, a state estimator or a graph go with slots whose tenants change.
        """
        may_split = not (self.recurrent or self._estimation or self.planning is True)
        may_look = not (self._stages or self.goals())
        if may_look and self._structure.look(self.step, self.settings, may_split=may_split):
            for explorer in self.explorers:
                if isinstance(explorer, Approach):
                    explorer.contacts = explorer.contacts[:0]  # Those were with any object.

    @property
    def _reward_scale(self) -> tuple[float, float]:
        """The origin and the unit of the rewards that the losses see."""
        return (self._planner and self._planner.reward_scale) or (0.0, self._rewards.unit or 1.0)

    def _transitions(self, batch: Batch, known: Batch | None = None) -> Data:
        """The frames of the batch that is `known` are prepared already."""
        blanks = self._vision.blanks(batch) if self._vision else {}
        data = as_transitions(batch | blanks, self.actor, self._readers, self.discount, split=self._splits_goals)
        return data | {"views": self._vision.views(batch, known or {})} if self._vision else data

    def _fit_window(self, batch: Batch) -> Batch:
        """A buffer with a length of its own must not decide how many rewards are summed."""
        length, least = batch["is_last"].shape[1], 2 if self.recurrent else self.window
        if length < least:
            raise UsageError(
                f"{self.name} needs windows of {least} rows, and the buffer gives {length}. Build it with that length."
            )
        return batch if self.recurrent or length == least else {key: column[:, :least] for key, column in batch.items()}

    # Storage

    def save(self) -> State:
        found = {"goals": self._structure.save(), "footing": self._footing.save()}
        return super().save() | {"reward_range": np.array(self.reward_range)} | found

    def load(self, state: State) -> None:
        super().load(state := upgrade("agent", state, f"This {self.name}"))
        self.reward_range = state["reward_range"].tolist()
        self._footing.load(state["footing"])
        self._structure.load(state["goals"])
        self._structure.share(self.settings)
        for stage in self._stages:  # The state may be from before one was declared.
            self._put(stage)
        if self._planner:
            self._planner.equip(self.policy_network)

    def start_from(self, state: State) -> None:
        super().start_from(state)
        self._structure.next_look = 0
        if self._planner:
            self._planner.begin_run()
        else:
            self.policy_network.stages.drop(SubgoalPlanner)

    def keywords(self) -> dict[str, object]:
        return super().keywords() | ({"encoder": self._frozen.encoder} if self._frozen else {})

    def __getstate__(self) -> State:
        return super().__getstate__() | {"explorers": list(map(describe_explorer, self.explorers))}

    def __setstate__(self, pickled: State) -> None:
        if "explorers" in pickled:  # Version 1 hands them to the constructor.
            self.explorers[:] = [rebuild_explorer(each, self.env_spec) for each in pickled["explorers"]]
        super().__setstate__(pickled)
