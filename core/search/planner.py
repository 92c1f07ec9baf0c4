"""Picks the runs that should tell most about which edits to keep. One run tests several edits at once."""

from collections.abc import Mapping, Sequence

import numpy as np

from nightforge.search.gains import Gains, run_values
from nightforge.search.model import EffectModel
from nightforge.search.record import Edits, Pick

SAME_CASE = 0.3
"""What a case is still worth once it is in the round."""


def plan_round(
    model: EffectModel,
    found: Gains,
    subsets: Sequence[Edits],
    cases: Sequence[str],
    worth: Mapping[Pick, float],
    size: int,
    one_spec: bool,
) -> tuple[list[Pick], float]:
    """Up to `size` runs of these specs on these cases, and the points that each is worth on average.

    `worth` discounts some runs, such as repeats. With `one_spec`, the round uses only the spec of its best run.
    """
    by_case = [model.layout.rows[case] for case in cases]
    rows, starts = np.concatenate(by_case), np.cumsum([0, *map(len, by_case)])
    values, shares = run_values(model, found, rows.tolist(), subsets)
    pools, learnt = model.layout.pool[rows], np.zeros((model.layout.pools, len(subsets)))
    open_ = np.array([[worth.get(Pick(edits, case), 1.0) for edits in subsets] for case in cases])
    picks, total = list[Pick](), 0.0
    while len(picks) < size:
        table = np.add.reduceat(values / (1 + learnt[pools]) ** 2, starts[:-1]) * open_
        case, spec = map(int, np.unravel_index(table.argmax(), table.shape))
        if table[case, spec] <= 0:
            break
        picks.append(Pick(subsets[spec], cases[case]))
        total += table[case, spec]
        own, same = slice(starts[case], starts[case + 1]), np.arange(len(subsets)) == spec
        np.add.at(learnt, pools[own], shares[own, spec, None] * (1 + same))
        open_[case] *= SAME_CASE * ~same
        open_ *= same | (not one_spec)
    return picks, total / max(1, len(picks))
