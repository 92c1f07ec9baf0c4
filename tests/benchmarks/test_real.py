"""The relay and the instruction checks of benchmarks/real."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import answer
import instructions
import openai
import pytest
from relay import serving


def run_answer(folder, *arguments, text=""):
    command = [sys.executable, answer.__file__, folder, "--wait", "20", *arguments]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)


def ask(address, text, timeout=20, **options):
    with openai.OpenAI(base_url=address, api_key="none", timeout=timeout, max_retries=0) as client:
        return client.chat.completions.create(model="strong", messages=[{"role": "user", "content": text}], **options)


def test_one_command_hands_in_an_answer_and_prints_the_next_request(tmp_path):
    wanted = {"type": "json_schema", "json_schema": {"name": "reply", "schema": {"required": ["colour"]}}}
    with serving(tmp_path) as address, ThreadPoolExecutor(1) as thread:
        first = thread.submit(ask, address, "Name a colour.", response_format=wanted)
        second = thread.submit(ask, address, "word " * 6000 + "Name a fruit.")
        shown = run_answer(tmp_path).stdout
        assert "Name a colour." in shown and '{"required": ["colour"]}' in shown
        assert "--page 2" in run_answer(tmp_path, "1", text='{"colour": "red"}\n').stdout
        assert "Name a fruit.\n=== END OF REQUEST 2" in run_answer(tmp_path, "--page", "2").stdout
        assert "not waiting" in run_answer(tmp_path, "1", text="again").stderr
        assert "WAITING" in run_answer(tmp_path, "2", "--wait", "0", text="Pear").stdout
        assert first.result().choices[0].message.content == '{"colour": "red"}'
        assert first.result().usage.completion_tokens == 5
        assert second.result().choices[0].message.content == "Pear"
    assert run_answer(tmp_path).stdout == "DONE\n"


def test_a_request_that_timed_out_is_not_asked_twice(tmp_path):
    with serving(tmp_path) as address:
        for _ in range(2):
            with pytest.raises(openai.APITimeoutError):
                ask(address, "Name a colour.", timeout=0.3)
        assert "WAITING" in run_answer(tmp_path, "1", "--wait", "0", text="Red").stdout


@pytest.mark.parametrize(
    ("instruction", "good", "bad"),
    [
        ({"id": "punctuation:no_comma"}, "Yes indeed", " "),
        ({"id": "startend:quotation"}, '"Yes,\nindeed"\n', '"Yes" indeed'),
        ({"id": "keywords:forbidden_words", "forbidden_words": ["cat"]}, "A category", "A Cat"),
        ({"id": "detectable_format:json_format"}, '```json\n{"a": 1}\n```', '{"a": 1'),
        ({"id": "detectable_format:number_bullet_lists", "num_bullets": 2}, "**Hi**\n* a\n- b", "* a\n* b\n* c"),
        ({"id": "length_constraints:number_sentences", "relation": "less than", "num_sentences": 2}, "A.", "A. B"),
        ({"id": "combination:two_responses"}, "a\n******\nb", "a\n******\na"),
    ],
)
def test_an_instruction_is_checked(instruction, good, bad):
    assert [instructions.score(reply, json.dumps([instruction]))[0] for reply in (good, bad)] == [1, 0]


def test_the_score_is_the_share_met_and_the_feedback_names_the_rest():
    asked = json.dumps([{"id": "punctuation:no_comma"}, {"id": "change_case:english_lowercase"}])
    assert instructions.score("yes, indeed", asked) == (0.5, "The reply does not avoid commas.")
