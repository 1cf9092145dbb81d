"""Names of envs: `module:Name` for a class or a function, and registered ids in other processes."""

import contextlib
import importlib
import pickle
import warnings
from collections.abc import Callable

import cloudpickle
import gymnasium

from goalrl.errors import UsageError, unknown


def find_maker(source: object) -> Callable[..., object] | None:
    """What `module:Name` names. None for anything else, such as an id that the module registers."""
    module_name, _, name = source.rpartition(":") if isinstance(source, str) else ("", "", "")
    if not module_name or not name.isidentifier():
        return None
    try:
        module = importlib.import_module(module_name)
    except (ModuleNotFoundError, TypeError) as error:  # The latter is for a name that starts with a dot.
        raise UsageError(f"{source} names the module {module_name!r}, but: {error}.") from error
    if name in gymnasium.registry:
        return None
    if callable(maker := getattr(module, name, None)):
        return maker
    own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    raise unknown(f"class or function of {module_name}", name, own or gymnasium.registry)


class Registry:
    """The ids that this process has registered, for one that does not run the user's script."""

    def __init__(self) -> None:
        self._specs: list[bytes] = []
        for spec in list(gymnasium.registry.values()):
            with contextlib.suppress(Exception):  # One that cannot travel may not be needed.
                self._specs.append(cloudpickle.dumps(spec))

    def install(self) -> None:
        warnings.filterwarnings("ignore", ".*Overriding environment")  # As a package does once it is imported here.
        for pickled in self._specs:
            with contextlib.suppress(Exception):
                spec = pickle.loads(pickled)
                gymnasium.registry[spec.id] = spec
