import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loopback import Use
from workspace import cases, says

import nightforge
from nightforge.proposer.briefing import Briefing, Retrieval
from nightforge.proposer.steps_retrieval import retrieval_edits
from nightforge.services.linking.entities import Reading, entities
from nightforge.services.linking.follow import follow_links
from nightforge.services.memory.episode import Episode
from nightforge.services.memory.episodes import Episodes
from nightforge.services.memory.index import Hit
from nightforge.spec.config import RetrievalConfig
from nightforge.stores.project import Project

QUESTION = "Where does the supplier of our copper kettle ship from?"
FIRST, SECOND = "The supplier of our copper kettle is Brandt Werke.", "Brandt Werke has its warehouse in Bremen."
NEAR = [f"Where does our {thing} supplier ship from? Ask." for thing in ("tea", "cup", "tray")]
ON = "follow_links: true"


def retrieval(*lines):
    return "\n## [RETRIEVAL_CONFIG]\n" + "\n".join(lines) + "\n<!-- END_RETRIEVAL_CONFIG -->\n"


def searched(text=QUESTION, k=2, **options):
    return [hit.text for hit in nightforge.Memory("bot").search(text, k, **options)]


@pytest.fixture
def suppliers(references, project):
    for number, text in enumerate([FIRST, SECOND, *NEAR]):
        (references / f"{number}.md").write_text(text)
    project.commit()


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("Ask Dana Whitfield's team at the Bank of Leeds.", ["ask dana whitfield", "dana whitfield", "bank of leeds"]),
        ("Order INV-2041 hit retry_limit 3 times.", ["order", "inv 2041", "retry_limit"]),
        ("The mail of pat@home.example names **Émile Zola**.", ["pat home example", "émile zola"]),
        ("\u8ba2\u5355A-17\u5df2\u9000\u6b3e", ["a 17"]),
        ("When I asked, it was none of the above.", []),
    ],
)
def test_names_and_identifiers_are_entities(sentence, expected):
    assert list(entities(sentence)) == expected


def test_a_text_has_subjects_and_relates_each_entity_by_its_sentence():
    reading = Reading("# Copper kettle (2019)\nIt is made by Brandt Werke. Repairs go to Oslo\nChecked twice")
    assert reading.subjects == ["copper kettle", "brandt werke"]
    assert (["repairs", "oslo"], {"repai", "go", "oslo"}) in reading.relations()
    assert reading.mentions("brandt") and not reading.mentions("brand")


TEXTS = st.lists(st.sampled_from(["Ann", "Bo Li", "of", "The", "x-1", "# ", "\n", ". ", " ", "(", "\u0130", "\u9000"]))


@given(st.lists(TEXTS.map("".join), min_size=1, max_size=9), st.integers(0, 6), st.integers(0, 6))
def test_links_keep_the_better_half_and_never_lose_or_double_a_place(texts, found, k):
    query, *rest = texts
    corpus = [Hit(str(number), text, "", None) for number, text in enumerate(rest)]
    hits = corpus[: min(found, k)]
    result = follow_links(query, hits, k, lambda names, most: corpus)
    assert len(hits) <= len(set(result)) == len(result) <= k
    assert all(a == b for a, b in zip(result, hits[: k - k // 2], strict=False))


def test_a_link_brings_the_second_document_and_stores_nothing(project, suppliers):
    def stored():
        return {path: path.read_bytes() for path in project.root.glob(".nightforge/memory/**/*") if path.is_file()}

    assert SECOND not in searched(references=True)
    before = stored()
    project.write(more=retrieval(ON))
    assert searched(references=True) == [FIRST, SECOND]
    assert searched(k=1, references=True) == [FIRST]
    for odd in ("X" * 90, '"OR" ( \ud800 \u9000 Q_Z'):
        assert searched(f"copper {odd}", references=True) == [FIRST, SECOND]
    assert before and stored() == before


def test_no_link_reaches_or_passes_through_an_episode_that_recall_keeps_out(project, models):
    project.write(name="other")
    memory = nightforge.Memory("bot")
    memory.add_many({"task": text} for text in (FIRST, *NEAR, "Zeta Hall is locked"))
    nightforge.Memory("other").add("Brandt Werke: private")
    Episodes(Project(project.root)).put([Episode(agent_id="bot", task="Brandt Werke: a caller's", caller="stranger")])
    gone = memory.add("Brandt Werke: forgotten")
    held_out = memory.add(f"{QUESTION} Brandt Werke, at Zeta Hall").task
    assert gone.task in searched("forgotten")
    memory.forget(gone.id)
    evals = [*cases(), {"id": 99, "prompt": held_out, "held_out": True, "assertions": [says("x")]}]
    project.write(evals, front="recall: context\n", more=retrieval(ON))

    def sent():
        assert project.cli("test", "--agent", "bot", "--text", QUESTION).code == 0
        return models.prompts()[-1]

    prompt = sent()
    assert (prompt.count("<episode"), prompt.count("Brandt")) == (3, 1) and "Zeta" not in prompt
    nightforge.Memory("other").add(SECOND, shared=True)
    assert SECOND in sent()


def test_a_bad_value_is_named_before_any_call_and_other_keys_are_left_alone(project, models):
    nightforge.Memory().add(FIRST)
    project.write(front="recall: context\n", more=retrieval("follow_links: often"))
    done = project.cli("eval")
    assert (done.code, models.calls) == (2, 0) and "[RETRIEVAL_CONFIG]" in done.err and "follow_links" in done.err
    project.write(front="recall: context\n", more=retrieval(ON, "chunk_strategy: their-own"))
    assert project.cli("test").code == 0


@pytest.mark.parametrize(
    ("settings", "section", "expected"),
    [({}, "", [ON]), ({"follow_links": True}, ON, ["follow_links: false"]), (None, "", [ON]), (None, ON, [])],
)
def test_the_small_step_proposer_tries_links(settings, section, expected):
    seen = {"found_nothing": 0, "passages_per_prompt": 5, "passage_characters": 400, "best_similarity": None}
    briefing = Briefing.model_construct(
        spec={"RETRIEVAL_CONFIG": section},
        editable=["RETRIEVAL_CONFIG"],
        failing=[],
        retrieval=None if settings is None else Retrieval(settings=RetrievalConfig(**settings), **seen),
    )
    assert [edit.text for _, edit in retrieval_edits(briefing) if "links" in edit.text] == expected


def night_of(project, *settings, **spec):
    evals = [case | {"prompt": f"{QUESTION} ({case['id']})"} for case in cases(assertions=[says("Bremen")])]
    project.write(evals, **spec)
    night = project.night(*({"section": "RETRIEVAL_CONFIG", "op": "add", "text": text} for text in settings)).json
    assert (night["commits"], night["held_out"]["before"], night["held_out"]["after"]) == (1, 0, 100)
    assert ON in project.git("show", "main:agents/bot/AGENT.md")
    return project.models.requests["proposer"][0]


@pytest.mark.slow
def test_a_night_turns_links_on_for_references_and_lands_that(project, models, suppliers, prefect):
    models.agent = lambda system, prompt: prompt
    request = night_of(project, ON, more=retrieval("retrieval_k: 2"))
    assert json.loads(request["messages"][0]["content"])["retrieval"]["settings"]["follow_links"] is False
    assert ON in json.dumps(request["system"]) and "retrieval_k" in json.dumps(request["system"])


@pytest.mark.slow
def test_a_night_turns_links_on_for_an_agent_that_recalls_episodes_with_its_tool(project, models, prefect):
    nightforge.Memory().add_many({"task": text} for text in (FIRST, SECOND, *NEAR))
    models.agent = lambda system, prompt: prompt if "<episode" in prompt else Use("memory_recall", {"query": QUESTION})
    request = night_of(project, "retrieval_k: 9", "follow_links: false", ON, front="recall: tool\n")
    assert [step["reason"][:7] for step in project.history()] == ["refused", "refused", "better,"]
    assert ON in json.dumps(request["system"]) and "retrieval_k" not in json.dumps(request["system"])


@pytest.mark.local
def test_a_linked_passage_keeps_to_the_threshold(project, suppliers, embedder):
    project.write(more=retrieval(ON))
    first, second = nightforge.Memory().search(QUESTION, 2, references=True)
    assert (first.text, second.text) == (FIRST, SECOND)
    project.write(more=retrieval(ON, f"similarity_threshold: {second.similarity + 0.01}"))
    assert searched(references=True)[0] == FIRST and SECOND not in searched(references=True)
