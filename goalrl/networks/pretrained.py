"""A user's frozen image encoder, and the features that it has given so far."""

import hashlib
import pickle
from collections import OrderedDict
from collections.abc import Callable

import cloudpickle
import numpy as np

from goalrl.errors import UsageError
from goalrl.networks.compute.backends import backend_of, load_backend, may_hold_weights
from goalrl.spaces.base import as_numbers
from goalrl.spaces.frames import FrameLayout
from goalrl.traceable import is_traced, on_tensors

_FRAMES_AT_ONCE, _MOST_BYTES = 64, 2 * 10**9


def pretrained_column(name: str) -> str:
    return f"pretrained features/{name}"


class Pretrained:
    """A function gets arrays `[n, height, width, channels]`, and a module what its runtime's `image_features` gives it.

    Features are kept under a digest of the frame. So it is encoded once, whether it is acted on, replayed, shown as
    a goal or part of several stacks.
    """

    def __init__(self, source: object) -> None:
        if not callable(source) or isinstance(source, type):
            raise UsageError(f"encoder must be a module or a function from images to features, not {source!r:.80}.")
        self.source: Callable[..., object] = source
        self._known: OrderedDict[object, np.ndarray] = OrderedDict()
        self._bytes = 0

    @classmethod
    def of(cls, source: object) -> "Pretrained":
        return source if isinstance(source, cls) else cls(source)

    def __call__(self, column: np.ndarray, layout: FrameLayout) -> np.ndarray:
        """`[..., features]`. Those of a stack's frames lie side by side."""
        single = FrameLayout(layout.shape[-3:], layout.channels_first)
        frames, leading = column.reshape(-1, *single.shape), column.shape[: column.ndim - len(layout.shape)]
        if is_traced(frames):
            features = on_tensors(self._on_tensor, single.arrange(frames))
            return features.reshape(*leading, -1)
        keys = [(single, hashlib.sha1(frame.tobytes(), usedforsecurity=False).digest()) for frame in frames]
        new = list({key: at for at, key in enumerate(keys) if key not in self._known}.values())
        for start in range(0, len(new), _FRAMES_AT_ONCE):
            chosen = new[start : start + _FRAMES_AT_ONCE]
            found = self._encode(single.arrange(frames[chosen]))
            self._known.update((keys[at], row) for at, row in zip(chosen, found, strict=True))
            self._bytes += found.nbytes
        features = np.array([self._known[key] for key in keys])
        while self._bytes > _MOST_BYTES:
            self._bytes -= self._known.popitem(last=False)[1].nbytes
        return features.reshape(*leading, -1)

    def _encode(self, images: np.ndarray) -> np.ndarray:
        source, given = self.source, f"{images.dtype} images {images.shape}"
        try:
            features: object
            if may_hold_weights(source):
                features = load_backend(backend_of(source)).runtime.image_features(source, images)
            else:
                features = source(images)
            numbers = as_numbers(features, "features").astype(np.float32)
        except Exception as error:
            raise UsageError(
                f"The encoder must turn {given} into an array of features, and failed with "
                f"{type(error).__name__}: {error}. A function gets a NumPy array, and a module floats from 0 to 1."
            ) from error
        if numbers.ndim < 2 or len(numbers) != len(images) or not numbers.size or not np.isfinite(numbers).all():
            raise UsageError(f"The encoder must give a row of finite numbers for each of {given}, not {numbers!r:.80}.")
        return numbers.reshape(len(images), -1)

    def _on_tensor(self, images: np.ndarray) -> np.ndarray:
        if not may_hold_weights(self.source) or backend_of(self.source) != "torch":
            raise UsageError("Only an encoder that is a torch.nn.Module can be exported.")
        return load_backend("torch").runtime.image_features(self.source, images)

    def __reduce__(self) -> tuple[object, ...]:
        try:
            return _reopen, (cloudpickle.dumps(self.source),)
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(
                f"The encoder cannot be copied ({error}), as realtime, workers and pickles need. Give an object whose "
                "__getstate__ leaves out such a handle, and which opens its own when it is first called."
            ) from error


def _reopen(source: bytes) -> Pretrained:
    """Stored pickles name this function."""
    return Pretrained(pickle.loads(source))
