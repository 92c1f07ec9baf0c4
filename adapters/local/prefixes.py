"""Keeps the attention states of recent prompts, for later prompts that start alike."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

if TYPE_CHECKING:
    import torch

FEWEST_KEPT, MOST_KEPT = 2, 64
GPU_BYTES = 768 * 2**20
MEMORY_SHARE = 0.25
CGROUP_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
"""Where cgroups v2 and v1 give a container's limit. psutil sees only the host's memory."""


def prefix_budget(device_type: str, held: int = 0) -> int:
    """The bytes that kept prefixes may take. On a CPU, a share of the free memory and of what they hold now."""
    if device_type != "cpu":
        return GPU_BYTES
    free = psutil.virtual_memory().available
    for path in CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # no such file, or "max"
            free = min(free, int(path.read_text()) - psutil.Process().memory_info().rss)
    return int(MEMORY_SHARE * (free + held))


@dataclass(frozen=True)
class Prefix:
    """A prompt's cached attention states."""

    tokens: list[int]
    states: list[list[torch.Tensor]]
    """Each layer's keys and values."""

    def shared_with(self, tokens: list[int]) -> int:
        pairs = enumerate(zip(self.tokens, tokens, strict=False))
        return next((n for n, (ours, theirs) in pairs if ours != theirs), min(len(self.tokens), len(tokens)))

    @cached_property
    def size(self) -> int:
        return sum(state.nbytes for layer in self.states for state in layer)


class PrefixCache:
    """One prompt for each recent system text and set of examples. The least recently used goes first."""

    def __init__(self, budget: Callable[[int], int]) -> None:
        """`budget` is asked anew for each prefix, with the bytes held, since other programs come and go."""
        self._budget = budget
        self._prefixes: OrderedDict[Hashable, Prefix] = OrderedDict()

    def closest(self, tokens: list[int]) -> Prefix | None:
        """The kept prompt that has the longest start in common with these tokens."""
        return max(self._prefixes.values(), key=lambda prefix: prefix.shared_with(tokens), default=None)

    def refresh(self, key: Hashable) -> bool:
        """Mark a prefix as just used. False if there is none under this key."""
        if known := key in self._prefixes:
            self._prefixes.move_to_end(key)
        return known

    def add(self, key: Hashable, prefix: Prefix) -> None:
        kept = self._prefixes
        kept[key] = prefix
        budget = self._budget(sum(one.size for one in kept.values()))
        while len(kept) > FEWEST_KEPT and (len(kept) > MOST_KEPT or sum(one.size for one in kept.values()) > budget):
            kept.popitem(last=False)
