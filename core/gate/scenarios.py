"""The ways in which an edit may change the agent.

These are the gate's bets. A poor bet wastes runs, but does not make a useless edit likelier to pass.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nightforge.gate.belief import Belief
from nightforge.gate.layout import LONERS, Floats, Layout, Rows

SHIFTS = np.array([-6, -3, -0.8, -0.4, 0, 0.4, 0.8, 1.6, 3, 4.5, 7])  # of one check's log-odds

# What can happen to a pool: each of its checks draws a shift, with these chances.
_EFFECTS: dict[str, dict[float, float]] = {
    "same": {0: 1},
    "nudged": {0.4: 1},
    "lifted": {0.8: 1},
    "raised": {1.6: 1},
    "fixed": {3: 0.2, 4.5: 0.6, 7: 0.2},
    "half fixed": {0: 0.5, 4.5: 0.2, 7: 0.3},
    "some fixed": {0: 0.8, 4.5: 0.1, 7: 0.1},
    "targets fixed": {0: 0.93, 4.5: 0.07},
    "some targets fixed": {0: 0.93, 4.5: 0.07},
    "targets traded": {0: 0.8, -3: 0.08, -6: 0.12},
    "dipped": {-0.4: 1},
    "sunk": {-0.8: 1},
    "broken": {-3: 0.8, -6: 0.2},
    "some broken": {0: 0.8, -3: 0.08, -6: 0.12},
}
_ON_TARGETS: dict[str, dict[float, float]] = {
    "targets fixed": {0: 0.2, 1.6: 0.1, 4.5: 0.5, 7: 0.2},
    "some targets fixed": {0: 0.6, 4.5: 0.3, 7: 0.1},
    "targets traded": {0: 0.3, 4.5: 0.5, 7: 0.2},
}
EFFECTS = list(_EFFECTS)
# Indexed by whether the check is a target, then effect, then shift.
DRAWS = np.array(
    [[[table[e].get(s, 0.0) for s in SHIFTS] for e in EFFECTS] for table in (_EFFECTS, _EFFECTS | _ON_TARGETS)]
)
SAME = EFFECTS.index("same")
HARMFUL = DRAWS[0] @ SHIFTS < 0

# Kinds of helpful edit, and how many of each the night is taken to have seen when it starts.
KINDS = {"one pool": 0.45, "all targets": 0.15, "scattered": 0.06, "everywhere": 0.8}
HELPFUL = 0.35  # share of edits expected to help
LIKELY_POOLS = 8
SLOW = 6  # a gain spread thinly takes many runs to prove, so it is given more of the stake than its chance
VOUCHED_HELPFUL, VOUCHED_SLOW = 0.8, 0.2  # for an edit that has helped elsewhere, on targets like these


def _mix(chances: Mapping[str, float]) -> Floats:
    return np.array([chances.get(effect, 0.0) for effect in EFFECTS])


@dataclass(frozen=True)
class Scenarios:
    """Each scenario gives every pool its chances of each effect. The helpful ones come first."""

    effects: Floats  # by scenario, pool and effect
    prior: Floats
    kinds: list[str]  # of the helpful ones
    shares: Floats  # of the stake, among the helpful ones


def scenarios(
    belief: Belief, failing: Mapping[int, float], targets: Rows, kinds: Mapping[str, float], vouched: bool
) -> Scenarios:
    """The scenarios for an edit, from the failing checks (row: pass rate) and those that it aims at."""
    layout = belief.layout
    # A pool that nearly always passes has little room to improve.
    room = np.clip((0.92 - layout.mean_by_pool(belief.estimate().rate)) / 0.12, 0.1, 1)[:, None]
    mass, share = _aim(layout, failing, targets)
    whole = _mix({"fixed": 0.6, "raised": 0.25, "half fixed": 0.1, "targets fixed": 0.05})
    named = _mix({"targets fixed": 0.6, "some targets fixed": 0.4})
    same = _mix({"same": 1})

    def everywhere(effect: str) -> Floats:
        return np.tile(_mix({effect: 1}), (layout.pools, 1))

    bets: list[tuple[str, float, Floats]] = []
    appeal = mass * (share**2 + 0.01)
    for pool in np.argsort(-appeal, kind="stable")[:LIKELY_POOLS]:
        if appeal[pool] > 0 and (pool != LONERS or share[pool]):
            table = everywhere("same")
            table[LONERS] = (named + same) / 2 if share[LONERS] else same
            table[pool] = named if pool == LONERS else whole
            bets.append(("one pool", appeal[pool], table))
    if len(targets):
        hit = np.where(share > 0, 0.3 + 0.6 * share, 0)[:, None]
        table = hit * (0.7 * whole + 0.3 * named) + (1 - hit) * same
        table[LONERS] = named if share[LONERS] else same
        bets.append(("all targets", 1, table))
    bets += [("scattered", 0.6, everywhere("some fixed")), ("scattered", 0.4, everywhere("half fixed"))]
    for effect, weight in (("nudged", 0.08), ("lifted", 0.8), ("raised", 0.12)):
        bets.append(("everywhere", weight, room * everywhere(effect) + (1 - room) * same))

    prior = np.array([kinds[kind] * w / sum(v for k, v, _ in bets if k == kind) for kind, w, _ in bets])
    helpful, slow = (VOUCHED_HELPFUL, VOUCHED_SLOW) if vouched else (HELPFUL, SLOW)
    shares = prior * [slow if kind in ("scattered", "everywhere") else 1 for kind, _, _ in bets]
    useless = {"same": 0.7, "dipped": 0.08, "sunk": 0.17, "some broken": 0.05}
    return Scenarios(
        np.array([table for _, _, table in bets] + [everywhere(effect) for effect in useless]),
        np.concatenate([helpful * prior / prior.sum(), (1 - helpful) * np.array(list(useless.values()))]),
        [kind for kind, _, _ in bets],
        shares / shares.sum(),
    )


def side_effects(pools: int) -> tuple[Floats, Floats]:
    """Damage that may come with any scenario: to the odd pool, or all over. Chances, and effect-to-effect tables."""
    odd = min(0.1, 0.3 / pools)
    local, wide = np.eye(len(EFFECTS)), np.eye(len(EFFECTS))
    local[SAME] = _mix({"same": 1 - odd, "broken": 0.7 * odd, "some broken": 0.3 * odd})
    wide[SAME] = _mix({"same": 0.2, "some broken": 0.55, "broken": 0.25})
    for effect in ("targets fixed", "some targets fixed"):
        wide[EFFECTS.index(effect)] = _mix({"targets traded": 1})
    return np.array([0.85, 0.15]), np.array([local, wide])


def _aim(layout: Layout, failing: Mapping[int, float], targets: Rows) -> tuple[Floats, Floats]:
    """For each pool: the points that it is losing, and the share of its failing wordings that the edit names."""
    named = set(targets.tolist())
    mass, wordings, hits = np.zeros(layout.pools), np.zeros(layout.pools), np.zeros(layout.pools)
    groups: dict[tuple[int, str], bool] = {}
    for row, rate in (dict.fromkeys(sorted(named), 0.5) | dict(failing)).items():
        key = int(layout.pool[row]), layout.checks[row].wording
        mass[key[0]] += layout.points[row] * (1 - rate)
        groups[key] = groups.get(key, False) or row in named
    for (pool, _), hit in groups.items():
        wordings[pool] += 1
        hits[pool] += hit
    return mass, hits / np.maximum(wordings, 1)
