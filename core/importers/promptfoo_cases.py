"""From promptfoo's tests to cases: their defaults, variables, assertions, thresholds and conversations."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from nightforge.errors import BadInput
from nightforge.files import MEGABYTE
from nightforge.grading.promptfoo import PromptfooCheck
from nightforge.importers.documents import YAML, read_document, read_plain
from nightforge.importers.draft import Choices, Draft, Entry, key, listed
from nightforge.importers.promptfoo_asserts import convert
from nightforge.importers.promptfoo_tests import matches
from nightforge.importers.split import take_mark
from nightforge.importers.tables import INPUT_NAMES
from nightforge.spec.promptfoo_templates import CODE, FILE, IMAGES, NO_INPUT, SETTINGS, as_text, is_template, named_file

MAX_TURNS = 50
_MEDIA = re.compile(r"\.(pdf|mp[34]|wav|mov|webm|ogg|m4a|svg|bmp)$", re.IGNORECASE)
_UNSENT = {"provider": "its own provider", "provideroutput": "a fixed providerOutput"}
_OPTIONS = str.split(
    "transform postprocess transformvars provider disablevarexpansion disabledefaultasserts disableconversationvar "
    "storeoutputas runserially repeat timeout prefix suffix"
)
ANSWERS = {"text": "The agent answers", "type": "regex", "value": "^"}


@dataclass
class Setting:
    """What the tests run under: the chosen prompt and provider, and the config's `defaultTest`."""

    folder: Path
    defaults: Entry
    judge: Callable[[Any], str | None]
    """The name of the model that a grading `provider` stands for."""
    used: set[str] | None = None
    """The names that the prompt may use. None when the cases go to a system prompt instead."""
    transform: str | None = None
    """The provider's."""
    names: dict[str, list[str]] = field(default_factory=dict)
    """Under `prompts` and `providers`: what the chosen one is called."""
    tuned: Path | None = None
    """A file that is edited, and so is read in each run."""


class Cases:
    """Adds a case to the draft for each test, and for each combination of the lists in its variables."""

    def __init__(self, draft: Draft, choices: Choices, setting: Setting) -> None:
        self._draft, self._choices, self._setting = draft, choices, setting
        self._conversations: dict[str, list[Entry]] = defaultdict(list)
        self._stored: dict[str, Entry] = {}
        self._checked: set[str] = set()
        """Every word in the assertions as they are written."""

    def add(self, place: str, own: Entry) -> None:
        defaults = self._setting.defaults
        test = defaults | own | {name: defaults[name] | own[name] for name in ("vars", "options", "metadata")}
        test["assert"] = ([] if own["options"].get("disabledefaultasserts") else defaults["assert"]) + own["assert"]
        if not self._is_run(test, place):
            return
        options, metadata = test["options"], test["metadata"]
        for name in sorted(options.keys() - {*_OPTIONS}):
            self._draft.leave_out(f"a test's `options.{name}`", place)
        for name in (*SETTINGS, "transform", "postprocess", "storeoutputas"):
            if not isinstance(options.get(name, ""), str):
                raise BadInput(f"{self._draft.where}, {place}: options.{name} must be text, as in promptfoo. Mend it.")
        if "assertscoringfunction" in test:
            self._draft.leave_out("a test's `assertScoringFunction`", place)
        self._checked.update(re.findall(r"\w+", " ".join(_used_by(test["assert"]))))
        case = take_mark(metadata, place) | ({"notes": test["description"]} if "description" in test else {})
        case |= {name: metadata[name] for name in ("category", "difficulty", "tags") if name in metadata}
        case |= {"metadata": metadata} if metadata else {}
        transforms = [*filter(None, [self._setting.transform, options.get("transform") or options.get("postprocess")])]
        for variables in self._combinations(test, place):
            variables |= {ours: options[name] for name, ours in SETTINGS.items() if options.get(name)}
            variables |= self._earlier(test, variables, transforms, place)
            if (assertions := self._assertions(test, variables, transforms, place)) is not None:
                self._draft.add({"id": len(self._draft.cases) + 1, "vars": variables, **case, "assertions": assertions})

    def finish(self) -> str | None:
        """Gives each case the prompt that judges and reports show. Returns the variable that holds a user's request."""
        cases, used = self._draft.cases, self._setting.used
        if not cases:
            return None
        names = list(dict.fromkeys(name for case in cases for name in case["vars"] if not name.startswith("_")))
        by_key = {key(name): name for name in names}
        if missing := [name for name in self._choices.inputs if key(name) not in by_key]:
            raise BadInput(
                f"{self._draft.where}: no variable {missing[0]!r}. Give --input-column one of: {', '.join(names)}"
            )
        first = cases[0]["vars"]
        varying = [name for name in names if any(case["vars"].get(name) != first.get(name) for case in cases)]
        varying = varying or [name for name in names if name not in self._setting.defaults["vars"]] or names
        free = [name for name in varying if name not in self._checked and key(name) != "id"] or varying
        sent = [name for name in varying if name in (used or ())]
        usual = [name for name in free if key(name) in INPUT_NAMES]
        inputs = [by_key[key(name)] for name in self._choices.inputs] or sent or usual or free
        if used is None and len(inputs) != 1 and not self._choices.inputs:
            raise BadInput(
                f"{self._draft.where}: the input's variable is not clear. Give --from the prompt that uses the "
                f"variables, or --input-column one or more of: {', '.join(names)}"
            )
        for case in cases:
            given = {name: as_text(case["vars"][name]) for name in inputs if name in case["vars"]}
            lines = given.values() if len(inputs) == 1 else (f"{name}: {text}" for name, text in given.items())
            case["prompt"] = text if (text := "\n".join(lines)).strip() else NO_INPUT
        asked = inputs if len(inputs) == 1 else [name for name in inputs if name in usual]
        name = asked[0] if len(asked) == 1 and all(asked[0] in case["vars"] for case in cases) else None
        self._share([one for one in self._setting.defaults["vars"] if one in first and one not in varying])
        return name

    def _share(self, names: list[str]) -> None:
        """Variables that are the same in every case stand once, where a request from outside finds them too."""
        for name in names:
            for case in self._draft.cases:
                self._draft.shared.setdefault("vars", {})[name] = case["vars"].pop(name)

    def _is_run(self, test: Entry, place: str) -> bool:
        for name, ours in self._setting.names.items():
            wanted = (re.escape(str(one)).replace(r"\*", ".*") + "(:.*)?" for one in listed(test.get(name)))
            if name in test and not any(re.fullmatch(one, called, re.DOTALL) for one in wanted for called in ours):
                self._draft.note(f"Tests that are only for other {name} are skipped, as promptfoo skips them.")
                return False
        for name in test.keys() & _UNSENT.keys():
            self._draft.leave_out(f"a test with {_UNSENT[name]}", place)
            return False
        return True

    def _combinations(self, test: Entry, place: str) -> Iterator[Entry]:
        spread = []
        for value in test["vars"].values():
            values = [value]
            if test["options"].get("disablevarexpansion"):
                pass
            elif isinstance(value, list) and value and isinstance(value[0], str):
                values = value
            elif isinstance(value, str) and value.startswith(FILE) and "*" in value:
                values = [f"{FILE}{path}" for path in matches(value, self._setting.folder)]
            if media := next((one for one in values if str(one).startswith(FILE) and _MEDIA.search(one)), None):
                self._draft.leave_out(f"a test whose variable is {media}, which is neither text nor an image", place)
                return
            spread.append(list(map(self._loaded, values)))
        for chosen in product(*spread):
            yield dict(zip(test["vars"], chosen, strict=True))

    def _loaded(self, value: Any) -> Any:
        if not isinstance(value, str) or not value.startswith(FILE):
            return value
        folder = self._setting.folder
        path = named_file(value, folder)[0]
        if path.suffix.lower() in (*CODE, *IMAGES) or path == self._setting.tuned:
            return value.replace(f"{FILE}{folder}/", FILE)
        return as_text(read_document(path)) if path.suffix.lower() in YAML else read_plain(path, MEGABYTE).strip()

    def _earlier(self, test: Entry, variables: Entry, transforms: list[str], place: str) -> Entry:
        """The tests that a run has to answer first, because this one uses their outputs."""
        used, options = self._setting.used or set(), test["options"]
        entry: Entry = {"vars": dict(variables)}
        if "_conversation" in used:
            conversation = self._conversations[str(test["metadata"].get("conversationId"))]
            earlier = [] if options.get("disableconversationvar") else conversation[:]
            conversation.append(entry)
        else:
            words = used | {*re.findall(r"\w+", as_text([variables, test["assert"]]))} if self._stored else set()
            earlier = [*self._stored.values()] if words & self._stored.keys() else []
        if "storeoutputas" in options:
            entry |= {"store_as": options["storeoutputas"], "transform": transforms}
            self._stored[options["storeoutputas"]] = entry
        if len(earlier) > MAX_TURNS:
            raise BadInput(
                f"{self._draft.where}, {place}: a conversation passes the limit of {MAX_TURNS} turns. "
                "Split it with metadata.conversationId."
            )
        if earlier:
            self._draft.note("A case in a conversation replays the turns before it, so it makes several calls.")
        return {"_earlier": earlier} if earlier else {}

    def _assertions(self, test: Entry, variables: Entry, transforms: list[str], place: str) -> list[Entry] | None:
        """None when the test had assertions and all of them are left out."""
        texts = [value for value in variables.values() if isinstance(value, str)]
        changes = any(is_template(text) or text.startswith(FILE) for text in texts) or variables.keys() & {
            "_transform",
            "_earlier",
        }
        settled = {n: v.removesuffix("\n") if isinstance(v, str) else v for n, v in variables.items()}
        made, written = [], list(self._weighted(test["assert"], _threshold(test, "test"), place))
        for entry, weight, in_set in written:
            chain = [*transforms, *listed(entry.get("transform"))]
            try:
                check = convert(entry | {"transform": chain or None}, None if changes else settled, self._draft)
            except ValueError as error:
                self._draft.leave_out(f"{entry.get('type', 'untyped')} assertion: {error}", place)
                continue
            for name in entry.keys() & {"rubricprompt", "contexttransform", "normalizeunicode"}:
                self._draft.leave_out(f"`{name}` of a {entry['type']} assertion", place)
            if (grader := entry.get("provider") or test["options"].get("provider")) and _is_judged(check):
                check |= {"grader_model": model} if (model := self._setting.judge(grader)) else {}
            made.append(check | ({} if weight == 1 else {"weight": weight}) | in_set)
        if written and not made:
            self._draft.leave_out("tests with nothing left to check", place)
            return None
        if not made:
            self._draft.note(
                "A test with no assertions passes whenever the agent answers, as in promptfoo, so it gives a night "
                "nothing to improve. Add assertions in evals/evals.json."
            )
        return made or [ANSWERS]

    def _weighted(self, entries: list[Entry], in_set: Entry, place: str) -> Iterator[tuple[Entry, float, Entry]]:
        """Each assertion with its weight in the test, and the outermost threshold over it, which alone decides."""
        for number, entry in enumerate(entries, 1):
            weight = entry.get("weight", 1)
            if not isinstance(weight, int | float) or weight < 0:
                self._draft.leave_out(f"{entry.get('type')} assertion: its weight is {weight!r}", place)
            elif not weight:
                self._draft.note("An assertion of weight 0 cannot fail in promptfoo, and is not run here.")
            elif key(entry.get("type")) == "assert_set":
                members = list(
                    self._weighted(entry.get("assert", []), in_set or _threshold(entry, f"set {number}"), place)
                )
                total = sum(share for _, share, _ in members)
                yield from ((member, weight * share / total, its) for member, share, its in members)
            else:
                yield entry, weight, in_set


def _threshold(entry: Entry, name: str) -> Entry:
    least = entry.get("threshold")
    return {"set": name, "set_threshold": least} if isinstance(least, int | float) else {}


def _is_judged(check: Entry) -> bool:
    return "text" in check or (check["type"] == "promptfoo" and PromptfooCheck.of(check["value"]).judged)


def _used_by(assertions: list[Entry]) -> Iterator[str]:
    """The tags and the code in which assertions may name a variable."""
    for entry in assertions:
        yield from _used_by(entry.get("assert", []))
        yield from re.findall(r"\{\{[^{}]*\}\}|\bvars\W{1,8}\w+", as_text(entry.get("value")))
