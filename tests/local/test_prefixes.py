from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from nightforge.adapters.local import prefixes
from nightforge.adapters.local.prefixes import Prefix, PrefixCache, prefix_budget

GB = 2**30


def filled(budget, *keys):
    cache = PrefixCache(lambda held: budget)
    for key in keys:
        if not cache.refresh(key):
            cache.add(key, Prefix([0, key], [[np.zeros(100, np.uint8)]]))
    return cache


@pytest.mark.parametrize(("limit", "budget"), [(None, 10 * GB), ("max\n", 10 * GB), (f"{9 * GB}\n", 2 * GB)])
def test_the_budget_is_a_quarter_of_what_the_machine_or_container_has_left(tmp_path, monkeypatch, limit, budget):
    if limit:
        (tmp_path / "memory.max").write_text(limit)
    monkeypatch.setattr(prefixes, "CGROUP_LIMITS", [tmp_path / "memory.max"])
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=40 * GB))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=GB))
    assert prefix_budget("cpu") == budget
    assert prefix_budget("cpu", held=4 * GB) == budget + GB
    assert prefix_budget("cuda") == prefixes.GPU_BYTES


def test_beyond_the_budget_the_least_recently_used_prefix_goes():
    cache = filled(300, 1, 2, 3, 1, 4)
    assert [key for key in (1, 2, 3, 4) if cache.refresh(key)] == [1, 3, 4]
    assert cache.closest([0, 3, 9]).tokens == [0, 3]


def test_two_prefixes_stay_whatever_the_budget():
    cache = filled(0, 1, 2, 3)
    assert [key for key in (1, 2, 3) if cache.refresh(key)] == [2, 3]
