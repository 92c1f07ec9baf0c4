import pytest
from loopback import Raw, approving, obedient, rule
from workspace import cases, says

ALPHA = rule("Say alpha.")
JUDGED = cases(assertions=["Is kind", says("alpha")])
HAIKU = "claude-haiku-4-5"


def counts(models):
    return {role: len(requests) for role, requests in models.requests.items() if requests}


def test_a_sound_night_pays_one_small_call_for_the_check(project, models):
    project.write(JUDGED)
    night = project.night(ALPHA).json
    (probe,), (proposal,) = models.requests["probe"], models.requests["proposer"]
    assert probe.keys() == proposal.keys() and len(str(probe)) < 1000
    assert (night["commits"], night["calls"]) == (1, models.calls)
    assert night["cost_usd"] == pytest.approx(models.sonnet_bill)
    assert len(set(models.prompts()[:16])) == 16 and "Say hello" not in str(models.requests["judge"])


@pytest.mark.parametrize(
    ("role", "reply", "code", "words", "calls"),
    [
        ("agent", Raw(400), 3, ["agent anthropic:claude-sonnet-4-6", "AGENT.md"], 5),
        ("agent", Raw(401), 3, ["agent anthropic:claude-sonnet-4-6", "ANTHROPIC_API_KEY"], 1),
        ("judge", "Looks good to me!", 3, ["judge anthropic:claude-sonnet-4-6", "--judge"], 5),
        ("judge", Raw(404), 2, ["judge anthropic:claude-sonnet-4-6", "model's name"], 2),
        ("probe", "Hello!", 3, [f"proposer anthropic:{HAIKU}", "--proposer"], 4),
        ("probe", Raw(404), 2, [f"proposer anthropic:{HAIKU}", "model's name"], 3),
    ],
)
def test_a_role_that_cannot_do_its_job_is_named_before_the_baseline(project, models, role, reply, code, words, calls):
    project.write(JUDGED)
    setattr(models, role, lambda *_: reply)
    done = project.night(ALPHA, options=["--proposer", HAIKU])
    assert (done.code, models.calls, models.edits) == (code, calls, [ALPHA])
    assert all(word in done.err for word in words)


@pytest.mark.parametrize("where", ["panel", "held-out case"])
def test_every_judge_is_tried_and_sees_no_held_out_case(project, models, where):
    hidden = cases(assertions=[{"text": "Is kind", "grader_model": HAIKU}])[16:]
    project.write(JUDGED[:16] + hidden)
    models.judge = lambda request: "Fine." if request["model"] == HAIKU else approving(request)
    done = project.night(options=["--judge", f"claude-sonnet-4-6,claude-opus-4-6,{HAIKU}"] * (where == "panel"))
    assert done.code == 3 and f"judge anthropic:{HAIKU}" in done.err
    assert counts(models)["agent"] == 1 and "Hidden" not in str(models.requests)


@pytest.mark.parametrize("role", ["agent", "judge"])
def test_one_case_that_is_turned_down_does_not_fail_the_check(project, models, role):
    project.write(JUDGED)
    sound = getattr(models, role)
    setattr(models, role, lambda *asked: Raw(400) if len(models.requests[role]) == 1 else sound(*asked))
    assert project.night(ALPHA).json["commits"] == 1


def test_an_agent_that_reports_no_cost_is_not_blamed_on_the_proposer(project, models):
    framework = """subprocess\nsubprocess_command: [echo, '{"output": "Reply"}']"""
    project.write(spec=project.spec.read_text().replace("anthropic-sdk", framework))
    done = project.night()
    assert (done.code, models.calls) == (2, 0) and "reports no cost" in done.err and "proposer" not in done.err


def test_a_failed_check_is_made_again_and_a_passed_one_is_not(project, models):
    sound, models.probe = models.probe, lambda request: Raw(401)
    assert project.night().code == 3
    models.probe, models.agent = sound, lambda system, prompt: Raw(401)
    assert project.night().code == 3 and counts(models)["probe"] == 2
    models.agent = obedient
    night = project.night(ALPHA).json
    assert (night["commits"], night["calls"], counts(models)["probe"]) == (1, models.calls, 2)


@pytest.mark.parametrize("command", ["no-such-proposer --json", "agents/bot/AGENT.md", "touch ran; echo 'unclosed"])
def test_a_proposer_command_that_cannot_start_costs_nothing(project, models, command):
    done = project.night(options=["--proposer-command", command])
    assert (done.code, models.calls) == (2, 0) and "--proposer-command" in done.err
    assert not (project.root / "ran").exists()


def test_a_proposer_command_runs_only_to_propose(project, models):
    night = project.night(ALPHA, options=["--proposer-command", f"X=1 {models.proposer_command}"]).json
    assert night["commits"] == counts(models)["proposer"] == 1 and "probe" not in counts(models)


def test_doctor_live_tries_each_role_afresh_and_prints_the_cost(project, models):
    project.write(JUDGED)
    assert (project.cli("doctor").code, models.calls) == (0, 0)
    done = project.cli("doctor", "--live")
    assert (done.code, counts(models)) == (0, {"agent": 1, "judge": 1, "probe": 1})
    assert done.out.count("claude-sonnet-4-6 answers") == 3 and "3 calls, cost $0.0" in done.out

    models.judge = lambda request: Raw(404)
    before = models.sonnet_bill
    done = project.cli("doctor", "--live", "--json", "--judge", HAIKU)
    (fault,) = [check["detail"] for check in done.json["checks"] if check["status"] == "fault"]
    assert done.code == 1 and f"judge anthropic:{HAIKU}" in fault
    assert done.json["cost_usd"] == pytest.approx(models.sonnet_bill - before) != 0


def test_doctor_lives_cap_holds_over_all_agents(project, models):
    for number in range(9):
        project.write(JUDGED, name=f"bot{number}")
    models.billed_output = 10**6
    done = project.cli("doctor", "--live")
    assert done.code == 1 and "Raise --budget" in done.out and 0 < models.sonnet_bill <= 0.25
