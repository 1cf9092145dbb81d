"""The stages with which a policy sees. They run before all that read what they give."""

from collections.abc import Mapping, Sequence

import gymnasium
import numpy as np

from goalrl import rows, spaces
from goalrl.errors import UsageError
from goalrl.networks.chain import Stage
from goalrl.networks.pretrained import Pretrained, pretrained_column
from goalrl.networks.vision import ImageEncoder, StateEstimator
from goalrl.rows import Batch, State
from goalrl.spaces.frames import FrameLayout

_SHARE_ESTIMATED = 0.5
_NO_ENCODER = (
    "This policy sees through your encoder, and checkpoints hold no code. Pass it as encoder=, which takes Python: "
    "evaluate, record and export all accept load_policy(logdir, encoder=...)."
)


class PretrainedFeatures(Stage, built_in=True):
    """Adds a frozen encoder's features of each column of frames.

    A checkpoint holds no code, so it keeps only the features of a test pattern, by which to know the encoder again.
    """

    reads_the_env = True
    encoder: Pretrained | None = None

    def __init__(self, encoder: Pretrained, leaves: Mapping[str, tuple[FrameLayout, np.dtype]]) -> None:
        self.encoder = encoder
        self.cameras = [(name, each.shape, each.channels_first, kind.name) for name, (each, kind) in leaves.items()]
        tests = self._test_features(encoder)
        self.sizes, self.fingerprint = dict(zip(leaves, map(len, tests), strict=True)), np.concatenate(tests)

    def step(self, observation: Batch, memory: Batch, generator: np.random.Generator | None) -> tuple[Batch, Batch]:
        return self.add_to(observation), {}

    def add_to(self, columns: Batch) -> Batch:
        """For those of its cameras that are among the columns."""
        if self.encoder is None:
            raise UsageError(_NO_ENCODER)
        return columns | {
            pretrained_column(name): self.encoder(columns[name], FrameLayout(tuple(shape), channels_first))
            for name, shape, channels_first, _ in self.cameras
            if name in columns
        }

    def use(self, source: object) -> None:
        """Take the encoder that this stage was trained with."""
        if source is None:
            raise UsageError(_NO_ENCODER)
        found, kept = np.concatenate(self._test_features(encoder := Pretrained.of(source))), self.fingerprint
        if found.shape != kept.shape or np.linalg.norm(found - kept) > 0.02 * np.linalg.norm(kept):
            raise UsageError("This encoder gives other features than the one that was trained with. Pass that one.")
        self.encoder = encoder

    def save(self) -> State:
        return {"cameras": self.cameras, "fingerprint": self.fingerprint}

    def load(self, state: State) -> None:
        before = vars(self).get("fingerprint", ())
        super().load(state)
        if self.encoder and not np.array_equal(before, self.fingerprint):
            self.use(self.encoder)

    def _test_features(self, encoder: Pretrained) -> list[np.ndarray]:
        features = []
        for _, shape, channels_first, kind in self.cameras:
            pattern = (np.indices(shape).sum(axis=0) % 23 / 22 * (1 if kind.startswith("float") else 127)).astype(kind)
            features.append(encoder(pattern[None], FrameLayout(tuple(shape), channels_first))[0])
        return features


class ImageFeatures(Stage, built_in=True):
    """Adds the shared encoder's features of each column of frames."""

    reads_the_env = True

    def __init__(self, encoder: ImageEncoder) -> None:
        self.encoder = encoder

    def step(self, observation: Batch, memory: Batch, generator: np.random.Generator | None) -> tuple[Batch, Batch]:
        return observation | self.encoder.encode(observation), {}


class StateEstimate(Stage, built_in=True):
    """Fills in the privileged keys, so that the policy does not ask for them.

    While experience is collected, half the episodes show the true ones. In the others the estimator meets the states
    that its own errors lead to (Ross et al., 2011).
    """

    reads_the_env = True

    def __init__(self, estimator: StateEstimator, keys: list[str]) -> None:
        self.estimator, self.keys = estimator, keys

    def asks_for(self, space: gymnasium.Space) -> gymnasium.Space:
        return without_keys(space, self.keys)

    def step(self, observation: Batch, memory: Batch, generator: np.random.Generator | None) -> tuple[Batch, Batch]:
        if generator is None or self.estimator.targets.segments[0].name not in observation:
            return observation | self.estimator.estimate(observation), {}
        lots = memory.get("lot", np.zeros(len(next(iter(observation.values())))))
        lots = np.where(lots == 0, 1 - generator.random(len(lots)), lots)
        if (chosen := lots < _SHARE_ESTIMATED).any():
            estimates = self.estimator.estimate({name: column[chosen] for name, column in observation.items()})
            observation = observation | {name: observation[name].astype(each.dtype) for name, each in estimates.items()}
            for name, estimate in estimates.items():
                observation[name][chosen] = estimate
        return observation, {"lot": lots}


def without_keys(space: gymnasium.Space, keys: Sequence[str], path: str = "") -> gymnasium.Space:
    if not isinstance(space, gymnasium.spaces.Dict) or not any(key.startswith(path) for key in keys):
        return space
    kept = {key: part for key, part in space.items() if f"{path}{key}" not in keys}
    parts = [(key, without_keys(part, keys, f"{path}{key}/")) for key, part in kept.items()]
    return spaces.Dict([(key, part) for key, part in parts if rows.leaf_spaces(part, "")])
