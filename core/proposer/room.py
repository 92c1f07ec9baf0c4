"""How long a briefing may be, in characters, for a proposer's context window and price."""

from dataclasses import dataclass

from nightforge.models import Usage
from nightforge.money.prices import ListedTariff, Tariff
from nightforge.tokens import BYTES_PER_TOKEN

LEAST_RUNS, USUAL_RUNS, MOST_RUNS = 8_000, 32_000, 60_000
BUDGET_SHARE = 0.005
"""What the runs in one briefing may cost, as a share of the night's budget."""
WINDOW_SHARE = 0.7
"""The rest of the window is left for the reply."""


@dataclass(frozen=True)
class Room:
    """The characters that a briefing may take."""

    runs: int = USUAL_RUNS
    """For training runs."""
    request: int | None = None
    """For the whole request. None when the window is not known."""

    @classmethod
    def of(cls, tariff: Tariff | None, window: int | None, budget: float) -> Room:
        """`window` is in tokens, by default the price list's. `budget` is the night's, in dollars."""
        window = window or (tariff.context_window if isinstance(tariff, ListedTariff) else None)
        per_character = tariff(Usage(1000, 0)) / 1000 / BYTES_PER_TOKEN if tariff else 0.0
        runs = min(MOST_RUNS, max(LEAST_RUNS, BUDGET_SHARE * budget / per_character)) if per_character else USUAL_RUNS
        if not window:
            return cls(int(runs))
        request = int(WINDOW_SHARE * window * BYTES_PER_TOKEN)
        return cls(min(int(runs), request // 2), request)
