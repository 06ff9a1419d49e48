"""The tree of RAIN's search (Li et al. 2024): selection, value updates and the choice of a chunk. It runs no model."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

_CHUNK_SIZES = (1, 2, 4, 10)  # tokens, by depth
_EXPLORATION = 2.0
_ROOT_UNIFORM_SHARE = 0.25
_MIN_SIMILARITY, _SIBLING_WEIGHT = 0.95, 0.2
_EARLY_STOP_VISITS, _EARLY_STOP_VALUE = 16, 0.8


@dataclass(eq=False)
class Node:
    """`ids` are the response's tokens so far. `token_counts` is the bag of tokens of the first rollout from here."""

    ids: tuple[int, ...] = ()
    depth: int = 0
    prior: float = 1.0
    is_terminal: bool = False
    visits: float = 0.0
    value: float = 0.0
    reward: float | None = None
    token_counts: Counter[int] = field(default_factory=Counter)
    children: list["Node"] = field(default_factory=list)

    @property
    def chunk_size(self) -> int:
        return _CHUNK_SIZES[min(self.depth, len(_CHUNK_SIZES) - 1)]

    def add_reward(self, reward: float, weight: float) -> None:
        self.visits += weight
        self.value += weight * (reward - self.value) / self.visits


def select_child(node: Node, is_root: bool) -> Node:
    """Maximize value + 2 × prior × √(parent's visits) / (1 + visits). The root's priors are partly uniform."""
    share = _ROOT_UNIFORM_SHARE * is_root

    def compute_priority(child: Node) -> float:
        prior = (1 - share) * child.prior + share / len(node.children)
        return child.value + _EXPLORATION * prior * math.sqrt(max(node.visits, 1)) / (1 + child.visits)

    return max(node.children, key=compute_priority)


def select_path(root: Node) -> list[Node]:
    """Return the nodes from `root` to a node without children."""
    path = [root]
    while path[-1].children:
        path.append(select_child(path[-1], len(path) == 1))
    return path


def propagate_reward(path: Sequence[Node], reward: float, token_counts: Counter[int]) -> None:
    """Update each node of `path`, and at a lower weight its siblings whose own rollout is similar."""
    for node in path:
        node.add_reward(reward, 1)
        for sibling in (child for child in node.children if child not in path):
            if (similarity := _compute_cosine(token_counts, sibling.token_counts)) >= _MIN_SIMILARITY:
                sibling.add_reward(reward, _SIBLING_WEIGHT * similarity)


def select_most_visited(root: Node) -> Node:
    return max(root.children, key=lambda child: (child.visits, child.value))


def can_stop_early(root: Node) -> bool:
    best = select_most_visited(root)
    return len(root.children) == 1 or (best.visits > _EARLY_STOP_VISITS and best.value > _EARLY_STOP_VALUE)


def _compute_cosine(first: Counter[int], second: Counter[int]) -> float:
    norms = math.hypot(*first.values()) * math.hypot(*second.values())
    return sum(count * second[token] for token, count in first.items()) / norms if norms else 0.0
