"""`module:Name` for an env's class or function, which needs no registration."""

import importlib
from collections.abc import Callable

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
