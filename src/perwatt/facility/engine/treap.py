"""A balanced search tree whose nodes carry a summary of their subtree.

Node 0 stands for no child, and holds the summary of nothing. Each tree hangs to the left of a
head node, whose `up` is 0.
"""

from collections.abc import Callable
from typing import Any

from perwatt.runtime.native import helper


@helper
def _priority(node: int) -> int:
    mixed = (node * 0x9E3779B1) & 0xFFFFFFFF
    return ((mixed ^ (mixed >> 15)) * 0x2C1B3C6D) & 0xFFFFFFFF


@helper
def _replace(nodes: Any, old: int, new: int) -> None:
    parent = nodes[old].up
    nodes[new].up = parent
    if nodes[parent].left == old:
        nodes[parent].left = new
    else:
        nodes[parent].right = new


@helper
def _lift(nodes: Any, node: int) -> None:
    """Rotate `node` above its parent."""
    parent = nodes[node].up
    on_left = nodes[parent].left == node
    _replace(nodes, parent, node)
    if on_left:
        inner = nodes[parent].left = nodes[node].right
        nodes[node].right = parent
    else:
        inner = nodes[parent].right = nodes[node].left
        nodes[node].left = parent
    nodes[inner].up = parent
    nodes[parent].up = node


@helper
def find(nodes: Any, head: int, key: float) -> int:
    """The node with `key`, or else the one that it would hang from."""
    parent, node = head, nodes[head].left
    while node:
        here = nodes[node]
        parent = node
        if key == here.key:
            break
        node = here.left if key < here.key else here.right
    return parent


@helper
def first(nodes: Any, head: int) -> int:
    """The node with the lowest key, or `head` in an empty tree."""
    node = head
    while nodes[node].left:
        node = nodes[node].left
    return node


def operations(summarise: Callable[[Any, int], bool]) -> tuple[Any, Any, Any]:
    """`refresh`, `attach` and `detach`. `summarise` redoes one node and says if it changed."""

    @helper
    def refresh(nodes: Any, node: int) -> None:
        while nodes[node].up and summarise(nodes, node):
            node = nodes[node].up

    @helper
    def attach(nodes: Any, parent: int, node: int) -> None:
        new = nodes[node]
        new.left = new.right = 0
        new.up = parent
        if nodes[parent].up and new.key > nodes[parent].key:
            nodes[parent].right = node
        else:
            nodes[parent].left = node
        while nodes[parent].up and _priority(node) > _priority(parent):
            _lift(nodes, node)
            summarise(nodes, parent)
            parent = new.up
        summarise(nodes, node)
        refresh(nodes, parent)

    @helper
    def detach(nodes: Any, node: int) -> None:
        old = nodes[node]
        top = old.up
        while old.left and old.right:
            _lift(nodes, old.left if _priority(old.left) > _priority(old.right) else old.right)
        parent = old.up
        _replace(nodes, node, old.left + old.right)
        while parent != top:
            summarise(nodes, parent)
            parent = nodes[parent].up
        refresh(nodes, top)

    return refresh, attach, detach
