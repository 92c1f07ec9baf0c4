"""A comparison as lines of text and as a plot."""

from collections.abc import Iterator
from importlib.resources import files

from nightforge.results import Comparison, Contender
from nightforge.text import count, dollars, one_line


def lines(comparison: Comparison) -> Iterator[str]:
    first = comparison.contenders[0].name
    width = max(len(contender.name) for contender in comparison.contenders)
    for contender in comparison.contenders:
        low, high = contender.interval or (0, 100)
        score = f"{contender.score:5.1f} ({low:.1f} to {high:.1f})"
        yield " | ".join(filter(None, [f"{contender.name:{width}}", score, _gain(contender, first), _price(contender)]))
    bill = f"{count(comparison.calls, 'call')}, cost {dollars(comparison.cost_usd)}"
    of = f"The scores are of {comparison.objective}. " * (comparison.objective != "mean")
    yield f"{of}Intervals are 95%, and a gain's is paired by case. {bill}."


def plot(comparison: Comparison) -> str:
    """An SVG: each score with its interval."""
    from jinja2 import Environment

    first = comparison.contenders[0].name
    rows = [(one_line(c.name, 60), c.score, c.interval, _gain(c, first), _price(c)) for c in comparison.contenders]
    template = (files("nightforge.report") / "comparison.svg.jinja").read_text("utf-8")
    return Environment(autoescape=True).from_string(template).render(agent_id=comparison.agent_id, rows=rows)


def _gain(contender: Contender, first: str) -> str:
    if contender.gain is None or not contender.gain_interval:
        return ""
    low, high = contender.gain_interval
    verdict = "better than" if low > 0 else "worse than" if high < 0 else "not told apart from"
    return f"{contender.gain:+.1f} ({low:+.1f} to {high:+.1f}): {verdict} {one_line(first, 40)}"


def _price(contender: Contender) -> str:
    errors = "".join(f", {n} {how}" for n, how in ((contender.failed, "failed"), (contender.errors, "ungraded")) if n)
    return f"{dollars(contender.cost_per_run)} and {contender.seconds_per_run:.2f} s a run{errors}"
