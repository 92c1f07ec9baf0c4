"""A night's report, commit messages and log show losses as plainly as wins."""

import re

from loopback import obedient, rule
from workspace import cases, says


def trading(wins, losses):
    """An agent that is right on the cases in `losses` until it is told to say alpha, and then on those in `wins`."""

    def agent(system, prompt):
        number = int(re.search(r"number (\d+)", prompt)[1])
        return f"right {number}" if number in (wins if "alpha" in obedient(system, prompt) else losses) else "wrong"

    return agent


def test_an_iteration_keeps_its_losses_beside_its_wins(project):
    project.write(cases(16, 8, [says("right")]))
    project.models.agent = trading(wins=range(1, 6), losses=range(6, 17))
    project.night(rule("Say alpha."))
    (step,) = project.history()
    counts, worse = step["case_counts"], [sample for sample in step["samples"] if sample["change"] == "worse"]
    assert step["decision"] == "reject" and counts["right_to_wrong"] == counts["worse"] > counts["better"]
    assert worse and all((one["before"], one["after"]) == (f"right {one['case']}", "wrong") for one in worse)
