"""Which answers the feedback calls good or bad. No format says what a score means, so its name and range decide."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Literal

from nightforge.errors import BadInput
from nightforge.importers.traces.found import Score
from nightforge.importers.traces.records import plain_name
from nightforge.text import one_line

type Rating = Literal["good", "bad"]
_GOOD = (
    "good up thumbsup upvote positive like liked pass passed correct helpful relevant factual faithful grounded "
    "satisfied nontoxic \U0001f44d"
)
_BAD = (
    "bad down thumbsdown downvote negative dislike disliked fail failed incorrect wrong unhelpful nothelpful "
    "irrelevant unrelated hallucinated unfaithful unsatisfied dissatisfied toxic \U0001f44e"
)
_WORDS: dict[str, Rating] = {**dict.fromkeys(_GOOD.split(), "good"), **dict.fromkeys(_BAD.split(), "bad")}
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_LOW_IS_GOOD = re.compile(
    "hallucinat|toxic|harmful|dislike|thumbs?down|downvote|incorrect|unhelpful|irrelevan|frustrat|dissatisf"
)
_HIGH_IS_GOOD = re.compile(
    "feedback|thumb|rating|^stars?$|vote|^liked?$|helpful|correct|quality|accura|relevan|satisf|csat|faithful|grounded"
    "|^(user|human|overall)?score$|^pass|exactmatch|^isgood$|useful"
)
_FROM_USERS = re.compile("feedback|thumb|rating|vote|like|user|human|csat")
_STARS = re.compile("rating|star|csat")


class Scales:
    """How each named score in an export is read."""

    def __init__(self, scores: Iterable[Score], chosen: Sequence[str] = ()) -> None:
        """With `chosen`, only those scores count. `NAME:low` is one where less is better."""
        self._numbers: dict[str, set[float]] = defaultdict(set)
        for score in scores:
            if (score.value is not None and " " not in str(score.value).strip()) or score.label is not None:
                self._numbers[score.name].update(() if (number := _number(score)) is None else [number])
        self._chosen = {score_key(name): name.endswith(":low") for name in chosen}
        if unknown := self._chosen.keys() - set(map(plain_name, self._numbers)):
            names = one_line(", ".join(self._numbers)) or "none"
            raise BadInput(f"The traces have no score {min(unknown)!r}. Give --score one of theirs: {names}")
        self._ranges = {name: _range(name, numbers) for name, numbers in self._numbers.items() if numbers}
        self._tally: dict[str, Counter[Rating | None]] = defaultdict(Counter)

    def rate(self, score: Score) -> Rating | None:
        rating = self._rating(score) if self._is_allowed(score.name) else None
        self._tally[score.name][rating] += 1
        return rating

    def comment(self, score: Score) -> str:
        """What a score says in words. One that is not about quality, such as the topic, says nothing."""
        if score.name and self._low_is_good(score.name) is None and not self._tally[score.name].keys() - {None}:
            return ""
        is_prose = isinstance(score.value, str) and _number(score) is None and not _word(score)
        return score.comment or (score.value if is_prose else "")

    def notes(self) -> list[str]:
        """How the scores were read, once all are rated."""
        notes, unused = [], []
        for name in dict.fromkeys([*self._numbers, *(name for name, tally in self._tally.items() if any(tally))]):
            tally, how = self._tally[name], ""
            if not (tally["bad"] or tally["good"]):
                unused.append(name)
                continue
            if name in self._ranges and (low := self._low_is_good(name)) is not None:
                how = ", from {:g} (worst) to {:g} (best)".format(*self._ranges[name][:: -1 if low else 1])
            notes.append(f"The score {one_line(name, 60)!r}{how}: {tally['bad']:,} bad, {tally['good']:,} good.")
        if unused and not self._chosen:
            notes.append(
                f"These scores do not say whether an answer was good: {one_line(', '.join(unused))}. "
                "To use one, give --score NAME, or --score NAME:low if less is better."
            )
        return notes

    def _is_allowed(self, name: str) -> bool:
        return not self._chosen or plain_name(name) in self._chosen

    def _low_is_good(self, name: str) -> bool | None:
        name = plain_name(name)
        if self._chosen:
            return self._chosen.get(name)
        return True if _LOW_IS_GOOD.search(name) else False if _HIGH_IS_GOOD.search(name) else None

    def _rating(self, score: Score) -> Rating | None:
        is_mood = "sentiment" in score.name.lower() and not self._chosen
        if (word := _word(score)) and not is_mood:
            return word
        number, low_is_good = _number(score), self._low_is_good(score.name)
        if number is None or low_is_good is None:
            return None
        least, most = self._ranges[score.name]
        share = (most - number if low_is_good else number - least) / (most - least)
        return "bad" if share < 0.45 else "good" if share >= 0.7 else None


def score_key(chosen: str) -> str:
    """The plain name in a `--score`."""
    return plain_name(chosen.removesuffix(":low"))


def overall(rated: Iterable[tuple[Score, Rating | None]]) -> Rating | None:
    """Bad if any score is. Scores named as a user's, such as a thumb, overrule the evaluators'."""
    given = [(bool(_FROM_USERS.search(plain_name(score.name))), rating) for score, rating in rated if rating]
    counted = [rating for from_user, rating in given if from_user] or [rating for _, rating in given]
    return "bad" if "bad" in counted else "good" if counted else None


def _word(score: Score) -> Rating | None:
    texts = (text for text in (score.label, score.value) if isinstance(text, str) and len(text) < 20)
    return next(filter(None, (_WORDS.get(plain_name(text).rstrip("\ufe0f")) for text in texts)), None)


def _number(score: Score) -> float | None:
    for value in (score.value, score.label):
        with suppress(ValueError, TypeError, OverflowError):
            text = value.strip().lower().replace(",", ".") if isinstance(value, str) else value
            if math.isfinite(number := float(_TRUTHS.get(text, text))):
                return number
    return None


def _range(name: str, numbers: set[float]) -> tuple[float, float]:
    """The usual scale that holds the numbers. A rating that is always 1 is one star."""
    least, most = min(numbers), max(numbers)
    if least < 0:
        return min(least, -most), max(most, -least)
    if most <= 1 and not (least == 1 and _STARS.search(plain_name(name))):
        return 0, 1
    return (min(least, 1), 5) if most <= 5 else (0, 10 if most <= 10 else max(100, most))
