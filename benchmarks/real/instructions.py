"""Checks for those of IFEval's instructions that a short reply can meet. Both optimisers score with `score`."""

import json
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

Instruction = Mapping[str, Any]
"""IFEval's arguments for one instruction, with its kind under `id`."""
Check = tuple[str, Callable[[str], object]]
"""What the reply has to do, in plain words, and the test of that."""
_RELATIONS = {"at least": operator.ge, "less than": operator.lt}


def score(output: str, expected: str) -> tuple[float, str]:
    """The share of instructions that a reply meets, and feedback. `expected` lists the instructions, as JSON."""
    checks = [check for instruction in json.loads(expected) if (check := check_for(instruction))]
    missed = [demand for demand, test in checks if not (output.strip() and test(output.strip()))]
    feedback = f"The reply does not {'; nor '.join(missed)}." if missed else "The reply meets every instruction."
    return 1 - len(missed) / len(checks), feedback


def check_for(instruction: Instruction) -> Check | None:
    """None for a kind that has no check here, or an instruction that takes a long reply."""
    match instruction:
        case {"id": "punctuation:no_comma"}:
            return "avoid commas", lambda reply: "," not in reply
        case {"id": "change_case:english_lowercase"}:
            return "use only lower case", str.islower
        case {"id": "change_case:english_capital"}:
            return "use only capitals", str.isupper
        case {"id": "startend:quotation"}:
            return "start and end with a double quotation mark", re.compile(r'(?s)".*"').fullmatch
        case {"id": "startend:end_checker", "end_phrase": phrase}:
            return f"end with {phrase!r}", lambda reply: reply.strip('"').lower().endswith(phrase.strip().lower())
        case {"id": "detectable_format:title"}:
            return "have a title like <<this>>", re.compile(r"<<[^\n]*\w[^\n]*>>").search
        case {"id": "detectable_format:json_format"}:
            return "consist of valid JSON", _is_json
        case {"id": "detectable_format:constrained_response"}:
            return "give one of the allowed answers", re.compile(r"My answer is (yes|no|maybe)\.").search
        case {"id": "detectable_content:postscript", "postscript_marker": marker}:
            return f"have a postscript marked {marker}", lambda reply: marker.lower() in reply.lower()
        case {"id": "combination:two_responses"}:
            return "give two different responses, separated by ******", _has_two_responses
        case {"id": "keywords:existence", "keywords": words}:
            return f"include {words}", lambda reply: all(word.lower() in reply.lower() for word in words)
        case {"id": "keywords:forbidden_words", "forbidden_words": words}:
            forbidden = re.compile(rf"(?i)\b({'|'.join(map(re.escape, words))})\b")
            return f"avoid {words}", lambda reply: not forbidden.search(reply)
        case {"id": "keywords:frequency", "keyword": word, "relation": relation, "frequency": n}:
            return _count(f"uses of {word!r}", f"(?i){re.escape(word)}", relation, n, 4)
        case {"id": "keywords:letter_frequency", "letter": letter, "let_relation": relation, "let_frequency": n}:
            return _count(f"uses of the character {letter!r}", f"(?i){re.escape(letter)}", relation, n, 10)
        case {"id": "change_case:capital_word_frequency", "capital_relation": relation, "capital_frequency": n}:
            return _count("words in capitals", r"\b[A-Z]+\b", relation, n, 10)
        case {"id": "detectable_content:number_placeholders", "num_placeholders": n}:
            return _count("placeholders like [this]", r"\[.*?\]", "at least", n, 8)
        case {"id": "detectable_format:number_highlighted_sections", "num_highlights": n}:
            return _count("highlights like *this*", r"\*[^\n*]*[^\s*][^\n*]*\*", "at least", n, 5)
        case {"id": "detectable_format:multiple_sections", "section_spliter": word, "num_sections": n}:
            return _count(f"sections headed like '{word} 1'", rf"{re.escape(word)}\s?\d+", "at least", n, 4)
        case {"id": "length_constraints:number_words", "relation": relation, "num_words": n}:
            return _count("words", r"\w+", relation, n, 30)
        case {"id": "length_constraints:number_sentences", "relation": relation, "num_sentences": n}:
            return _count("sentences", r"[.!?](?:\s|$)|[^.!?]$", relation, n, 5)
        case {"id": "detectable_format:number_bullet_lists", "num_bullets": n} if n <= 6:
            bullets = re.compile(r"(?m)^\s*(?:\*[^*]|-)")
            return f"have exactly {n} bullets that start with *", lambda reply: len(bullets.findall(reply)) == n
        case {"id": "length_constraints:number_paragraphs", "num_paragraphs": n} if n <= 4:
            return f"have exactly {n} paragraphs, separated by ***", lambda reply: len(_parts(reply, "***")) == n
    return None


def _count(what: str, pattern: str, relation: str, number: int, most_that_fit: int) -> Check | None:
    if relation == "at least" and number > most_that_fit:
        return None
    holds = _RELATIONS[relation]
    return f"have {relation} {number} {what}", lambda reply: holds(len(re.findall(pattern, reply)), number)


def _parts(reply: str, divider: str) -> list[str]:
    return [part.strip() for part in reply.split(divider) if part.strip()]


def _has_two_responses(reply: str) -> bool:
    parts = _parts(reply, "******")
    return len(parts) == len(set(parts)) == 2


def _is_json(reply: str) -> bool:
    try:
        json.loads(re.sub(r"(?i)^```(json)?|```$", "", reply))
    except ValueError:
        return False
    return True
