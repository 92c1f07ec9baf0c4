"""An evaluation as JUnit XML, with one test case for each run."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, tostring

from nightforge.cases import Case
from nightforge.report import wording
from nightforge.results import Evaluation
from nightforge.text import one_line, printable


def render(result: Evaluation, cases: Iterable[Case]) -> bytes:
    statements = {assertion.id: assertion.statement for case in cases for assertion in case.assertions}
    suite = Element("testsuite", name=result.agent_id, tests=str(len(result.cases)), errors=str(result.errors))
    for run in result.cases:
        name = one_line(f"case {run.id}" + (f", repeat {run.repeat + 1}" if run.repeat else ""))
        test = SubElement(suite, "testcase", classname=result.agent_id, name=name, time=f"{run.seconds:.3f}")
        if run.scores and any(0 < score < 1 for score in run.scores):
            properties = SubElement(test, "properties")
            for verdict in run.assertions:
                SubElement(properties, "property", name=one_line(f"score.{verdict.id}"), value=f"{verdict.score:g}")
        if run.status == "ungraded":
            SubElement(test, "error", message=one_line(run.problem or ""))
        elif failed := [wording.shortfall(statements[v.id], v) for v in run.assertions if not v.passed]:
            SubElement(test, "failure", message=one_line(failed[0])).text = printable("\n".join(failed))
        SubElement(test, "system-out").text = printable(run.output or "")
    suite.set("failures", str(len(suite.findall("testcase/failure"))))
    root = Element("testsuites")
    root.append(suite)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True))
