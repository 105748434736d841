"""Nested dictionaries, tuples and lists, whose other values are leaves. None is an empty subtree."""

from collections.abc import Callable, Iterable
from typing import Any


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Return a tree of the same structure, with `function` applied to each leaf, in order."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, child) for key, child in tree.items()}
    if isinstance(tree, tuple | list):
        children = [map_leaves(function, child) for child in tree]
        return tree._make(children) if hasattr(tree, "_make") else type(tree)(children)
    return None if tree is None else function(tree)


def get_leaves(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(leaves.append, tree)
    return leaves


def replace_leaves(tree: Any, leaves: Iterable[Any]) -> Any:
    """Return a tree with the structure of `tree` and the given `leaves`."""
    iterator = iter(leaves)
    return map_leaves(lambda _: next(iterator), tree)
