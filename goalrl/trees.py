"""Walking nested dicts and tuples, whose leaves are whatever else they hold."""

from collections.abc import Callable, Iterator
from typing import Any


def map_leaves(function: Callable[..., object], tree: object, *others: Any) -> Any:
    """Apply a function to the leaves of trees of one structure. A named tuple keeps its class."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, tree[key], *(other[key] for other in others)) for key in tree}
    if isinstance(tree, tuple):
        parts = (map_leaves(function, *parts) for parts in zip(tree, *others, strict=True))
        return getattr(tree, "_make", tuple)(parts)
    return function(tree, *others)


def leaves(tree: object) -> Iterator[Any]:
    """The leaves, in the order in which `map_leaves` visits them."""
    if isinstance(tree, dict | tuple):
        for part in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(part)
    else:
        yield tree


def is_deeper(value: object, depth: int) -> bool:
    """Whether JSON's dicts and lists are nested more than `depth` deep. It cannot overflow the stack."""
    level = [value]
    for _ in range(depth):
        groups = (node.values() if isinstance(node, dict) else node for node in level if isinstance(node, dict | list))
        level = [child for group in groups for child in group]
    return any(isinstance(node, dict | list) for node in level)
