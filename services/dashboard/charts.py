"""Figures for Plotly, and the two small drawings. Colours are names of CSS variables, which the page resolves.

Plotly reads its labels as markup, so only numbers and Nightforge's own words go into a figure.
"""

from collections.abc import Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

from nightforge.results import Point
from nightforge.services.dashboard.views.cost import StepBill
from nightforge.services.dashboard.views.timeline import Step, Timeline
from nightforge.stores.standing import NightSummary

Figure = dict[str, Any]
NODE_WIDTH, NODE_HEIGHT, COLUMN, ROW = 150, 34, 210, 48
_ROLES = {"agent": "--accent", "judge": "--gold", "proposer": "--violet"}
_KEPT = {
    "In the spec": ("--accent", ["stands"]),
    "Waiting": ("--gold", ["review", "unproven"]),
    "Not landed": ("--soft", ["pending", "elsewhere"]),
    "Reverted or discarded": ("--bad", ["reverted", "discarded"]),
}


def score_chart(timeline: Timeline) -> Figure:
    steps = [step for step in timeline.steps if step.score is not None]
    first, last = ({step.night_id: step.iteration for step in order} for order in (reversed(steps), steps))
    nights = [night for night in timeline.nights if night.id in first]
    lines = {night.id: [(first[night.id] - 0.6, night.score_before)] for night in nights}
    for step in steps:
        lines.setdefault(step.night_id, []).append((step.iteration, step.score))
    banded = [(step.iteration, *step.interval) for step in steps if step.interval]

    def marks(name: str, chosen: Sequence[Step], **marker: object) -> Figure:
        """A rejected edit stands at the score that it seemed to have."""
        ys = [min(100, max(0, (s.score or 0) + (s.gain or 0) * (s.decision != "commit"))) for s in chosen]
        hover = f"#%{{x}} {name.lower()}: about %{{y:.1f}}<extra></extra>"
        return _trace(name, [s.iteration for s in chosen], ys, mode="markers", marker=marker, hovertemplate=hover)

    def estimates(name: str, chosen: Sequence[NightSummary], **line: object) -> Figure:
        """Each night has a line of its own, since it may start from another spec than the one before it ended on."""
        points = [point for night in chosen for point in (*lines[night.id], (None, None))]
        xs, ys = ([point[axis] for point in points] for axis in (0, 1))
        return _trace(name, xs, ys, mode="lines", line=line | {"shape": "hv"}, hoverinfo="skip")

    def audits(name: str, chosen: Sequence[NightSummary], colour: str, symbol: str) -> Figure:
        found = {last[night.id] + 0.3: night.held_out for night in chosen if night.held_out}
        ends = [[abs(end - one.after) for end in one.after_interval or [one.after] * 2] for one in found.values()]
        spread = {"arrayminus": [below for below, _ in ends], "array": [above for _, above in ends]}
        return _trace(
            name,
            list(found),
            [audit.after for audit in found.values()],
            mode="markers",
            marker={"color": colour, "symbol": symbol, "size": 11},
            error_y=spread | {"color": colour, "thickness": 1.5},
            hovertemplate="held out: %{y:.1f}<extra></extra>",
        )

    band = {"mode": "lines", "line": {"width": 0, "shape": "hv"}, "hoverinfo": "skip"}
    standing = [night for night in nights if set(night.edits.values()) <= {"stands"}]
    others = [night for night in nights if not set(night.edits.values()) <= {"stands"}]
    traces = [
        _trace("", [b[0] for b in banded], [b[1] for b in banded], showlegend=False, **band),
        _trace(
            "95% interval", [b[0] for b in banded], [b[2] for b in banded], fill="tonexty", fillcolor="--band", **band
        ),
        estimates("Training estimate", standing, color="--accent"),
        estimates("With edits not in the spec", others, color="--soft", dash="dot"),
        marks("Rejected", [s for s in steps if s.decision == "reject"], color="--soft", size=6),
        marks("Error", [s for s in steps if s.decision == "error"], color="--bad", symbol="x", size=7),
        *(
            marks(name, [step for step in steps if step.state in states], color=colour, size=11)
            for name, (colour, states) in _KEPT.items()
        ),
        marks("Exploring", [s for s in steps if s.explored], color="--violet", symbol="circle-open", size=15),
        audits("Held-out audit", standing, "--ink", "diamond"),
        audits("Audit of edits not in the spec", others, "--soft", "diamond-open"),
    ]
    return _figure(traces, _iteration_axis(len(steps)), {"title": {"text": "Score"}})


def cost_chart(bills: Sequence[StepBill]) -> Figure:
    """In calls, where nothing has a price."""
    priced, traces = any(bill.cost_usd for bill in bills), []
    for role, colour in _ROLES.items():
        own = [bill for bill in bills if bill.role == role]
        heights = [bill.cost_usd if priced else bill.calls for bill in own]
        traces.append(_trace(role.title(), [b.iteration for b in own], heights, type="bar", marker={"color": colour}))
    side = {"tickprefix": "$"} if priced else {"title": {"text": "Calls"}}
    return _figure(traces, _iteration_axis(len({bill.iteration for bill in bills})), side, barmode="stack")


def front_chart(points: Sequence[Point]) -> Figure:
    slowest = max((point.seconds_per_run for point in points), default=0) or 1
    priced = any(point.cost_per_run for point in points)
    trace = _trace(
        "Specs",
        [1000 * (point.cost_per_run or 0) if priced else point.seconds_per_run for point in points],
        [point.score for point in points],
        mode="markers",
        marker={"color": "--accent", "opacity": 0.75, "size": [8 + 18 * p.seconds_per_run / slowest for p in points]},
        customdata=[point.seconds_per_run for point in points],
        hovertemplate="score %{y:.1f}, " + "$%{x:.2f} per 1,000 runs, " * priced + "%{customdata:.2f} s<extra></extra>",
    )
    title = "Cost per 1,000 runs. Larger is slower." if priced else "Seconds a run"
    bottom = {"title": {"text": title}, "tickprefix": "$" * priced}
    return _figure([trace], bottom, {"title": {"text": "Score"}}, showlegend=False)


def sparkline(scores: Sequence[float]) -> str:
    """The points of a polyline, in a box of 100 by 28."""
    low, span = min(scores), max(10.0, max(scores) - min(scores))
    return " ".join(
        f"{2 + 96 * n / (len(scores) - 1):.1f},{25 - 22 * (s - low) / span:.1f}" for n, s in enumerate(scores)
    )


def graph(calls: Sequence[tuple[str, str]]) -> dict[str, tuple[int, int]]:
    """Where each agent's box stands: callers to the left of their callees, or in a cycle all in one column."""
    callers: dict[str, list[str]] = {name: [] for call in calls for name in call}
    for caller, callee in calls:
        callers[callee].append(caller)
    depths = dict.fromkeys(callers, 0)
    with suppress(CycleError):
        for name in TopologicalSorter(callers).static_order():
            depths[name] = max((depths[caller] + 1 for caller in callers[name]), default=0)
    columns: dict[int, list[str]] = {}
    for name, depth in depths.items():
        columns.setdefault(depth, []).append(name)
    return {name: (COLUMN * depth, ROW * row) for depth, names in columns.items() for row, name in enumerate(names)}


def _iteration_axis(iterations: int) -> Figure:
    return {"title": {"text": "Iteration"}, "showgrid": False} | ({"dtick": 1} if iterations < 12 else {})


def _trace(name: str, x: Sequence[object], y: Sequence[object], **style: object) -> Figure:
    return {"name": name, "x": x, "y": y, **style}


def _figure(traces: Sequence[Figure], bottom: Figure, side: Figure, **layout: object) -> Figure:
    axis = {"gridcolor": "--line", "zeroline": False, "automargin": True, "fixedrange": True}
    common = {
        "font": {"color": "--soft", "family": "system-ui, sans-serif", "size": 12},
        "paper_bgcolor": "--panel",
        "plot_bgcolor": "--panel",
        "margin": {"l": 10, "r": 10, "t": 10, "b": 10},
        "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
        "showlegend": True,
        "xaxis": axis | bottom,
        "yaxis": axis | side,
    }
    return {"data": [trace for trace in traces if trace["x"]], "layout": common | layout}
