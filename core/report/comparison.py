"""A comparison as lines of text, as Markdown and as a plot."""

from collections.abc import Iterator
from importlib.resources import files

from nightforge.report import cases
from nightforge.report.escaping import bullets, inline
from nightforge.results import Comparison, Contender
from nightforge.text import count, dollars, one_line

MOST_GUARDS, LONGEST_OUTPUT = 10, 600


def lines(comparison: Comparison) -> Iterator[str]:
    first = comparison.contenders[0].name
    width = max(len(contender.name) for contender in comparison.contenders)
    for contender in comparison.contenders:
        low, high = contender.interval or (0, 100)
        score = f"{contender.score:5.1f} ({low:.1f} to {high:.1f})"
        yield " | ".join(filter(None, [f"{contender.name:{width}}", score, _gain(contender, first), _price(contender)]))
        if contender.case_counts:
            yield f"  Cases: {cases.tally(contender.case_counts)}"
        yield from (f"  Breaks {one_line(guard)}" for guard in _guards(contender))
    of = f"The scores are of {comparison.objective}. " * (comparison.objective != "mean")
    yield f"{of}Intervals are 95%, and a gain's is paired by case. {_bill(comparison)}."


def markdown(comparison: Comparison, details: bool) -> str:
    """The second contender against the first, for a pull request. `details` adds some cases' prompts and outputs."""
    old, new = comparison.contenders[:2]
    blocks = [f"### {inline(comparison.agent_id)}: {_verdict(new)}"]
    if new.gain is not None and new.gain_interval:
        low, high = new.gain_interval
        blocks.append(
            f"The score went from {old.score:.1f} to {new.score:.1f} on {count(new.cases, 'case')}: "
            f"{new.gain:+.1f} points, with a 95% interval of {low:+.1f} to {high:+.1f}."
        )
    facts = [f"Breaks {guard}" for guard in _guards(new)]
    facts += [f"Cases: {cases.tally(new.case_counts)}. {cases.chance(new.case_counts)}"] if new.case_counts else []
    facts += [f"Before: {_price(old)}", f"After: {_price(new)}", f"This check: {_bill(comparison)}"]
    listing = cases.listing(new.changed_cases, len(new.changed_cases) * details, LONGEST_OUTPUT)
    return "\n\n".join([*blocks, bullets(facts), *listing])


def _verdict(contender: Contender) -> str:
    if contender.errors:
        return f"not known, since {count(contender.errors, 'run')} could not be made or graded"
    if contender.worse:
        return "worse, since it breaks a guard" if contender.broken_guards else "worse"
    return "better" if contender.gain_interval and contender.gain_interval[0] > 0 else "no change beyond noise"


def _guards(contender: Contender) -> list[str]:
    named = [f"a guard: {guard}" for guard in contender.broken_guards or ()]
    return [*named[:MOST_GUARDS], *[count(len(named) - MOST_GUARDS, "more guard")] * (len(named) > MOST_GUARDS)]


def _bill(comparison: Comparison) -> str:
    return f"{count(comparison.calls, 'call')}, cost {dollars(comparison.cost_usd)}"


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
