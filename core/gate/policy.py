"""The deciding policy: how much evidence an edit needs, and how hard to look for it.

A night starts with a small wealth. Each edit is given a stake from it, and passes when the stake
times its odds reaches 1. While no edit helps, the odds are a fair bet, so the chance that the night
ever gets from its starting wealth to 1 is at most that wealth. docs/gate.md has the argument.
"""

from __future__ import annotations

from dataclasses import dataclass

NIGHT_RISK = 0.05  # the starting wealth: it bounds the chance of any commit on a night when no edit helps
DETERMINISTIC_RISK = 0.1  # the same for an agent known to be deterministic, whose evidence no budget can add to
REWARD = 0.4  # wealth earned by a proven edit
TOP_STAKE = 0.125  # however rich the night, an edit needs odds of 1 / TOP_STAKE
LOSS_RISK = 0.2  # the highest chance of a net loss with which a proven edit may pass; above half of it, look further
MARGIN = 5.0  # points of loss that a night's cheaper edits, all together, need not rule out
MOST_RUNS = 200  # to prove a gain
MOST_VOUCHED_RUNS = 60  # a large gain elsewhere shows quickly here, or has not carried over
WORTH_GOING_ON = 0.8  # a trial ends when it is expected to win less than this multiple of its cost


@dataclass
class AlphaWealth:
    """What the night may still risk."""

    wealth: float
    rejections: int = 0  # since the last proven edit
    margin: float = MARGIN

    def stake(self, vouched: bool = False) -> float:
        """A shrinking share, so that a good edit can still pass after a long run of bad ones."""
        return min(self.wealth / ((2.5 if vouched else 5) + self.rejections / 3), TOP_STAKE)

    def settle(self, stake: float, odds: float, proven: bool) -> None:
        """Pay for a trial. One that stops early gets back what its stake is still worth."""
        self.wealth += REWARD - stake if proven else stake * (min(odds, 1) - 1)
        self.rejections = 0 if proven else self.rejections + 1

    def spend_margin(self, change: float, error: float) -> None:
        """Charge a cheaper edit its measured loss, and half a standard error for the luck that let it pass."""
        self.margin -= max(0.0, error / 2 - change)


@dataclass(frozen=True)
class Effort:
    """How hard to look at one edit. Plenty of budget buys patience and a wider look for damage."""

    price: float  # points that a run would gain if it went to other edits
    most_pairs: int  # to show that a cheaper edit holds the score
    look: int  # cases with something to lose that an edit must have run before it passes
    least_round: int  # where runs are plenty, a few wasted ones cost less than the waits that they save

    @classmethod
    def affordable(cls, runs_left: int, score: float, vouched: bool = False) -> Effort:
        """An edit that is `vouched` for has passed one look for damage already, so it gets half of another."""
        headroom = _between(0.1, (100 - score) / 50, 1)
        return cls(
            price=0.23 * headroom * (400 / _between(300, runs_left, 3000)) ** 0.5,
            most_pairs=int(_between(24, runs_left / 12, 250)),
            look=int(_between(6, min(runs_left / 60, 30) / (1 + vouched), 30)),
            least_round=int(_between(3, runs_left / 400, 16)),
        )


def sign_odds(won: int, lost: int) -> float:
    """The odds that a changed case is likelier to be won than lost, against a fair coin."""
    bets = (0.5, 0.7, 0.9, 1.0)
    return sum((1 + bet) ** won * (1 - bet) ** lost for bet in bets) / len(bets)


def round_size(runs_so_far: int, least: int) -> int:
    """Rounds grow with the trial, since each is one wait for the model."""
    return max(least, runs_so_far // 6)


def _between(low: float, value: float, high: float) -> float:
    return max(low, min(value, high))
