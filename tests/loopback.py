"""A scripted model server on loopback that speaks both wire formats to the real SDKs."""

import asyncio
import json
import re
from dataclasses import dataclass, field

from server import REPLIES, Arena, _texts
from world import World


@dataclass
class Raw:
    """An HTTP answer in place of a model's reply."""

    status: int
    body: object = field(default_factory=lambda: {"type": "error", "error": {"type": "api_error", "message": "oops"}})


@dataclass
class Use:
    """A reply that calls a tool."""

    name: str
    arguments: dict

    def reply(self, path):
        reply = REPLIES[path]("", 0, 0)
        if "choices" in reply:
            function = {"name": self.name, "arguments": json.dumps(self.arguments)}
            reply["choices"][0]["message"]["tool_calls"] = [{"id": "t1", "type": "function", "function": function}]
        else:
            reply["content"] = [{"type": "tool_use", "id": "t1", "name": self.name, "input": self.arguments}]
        return reply


class Cut(str):
    """A reply that ran into its token limit."""


def obedient(system, prompt):
    """Says each word that a rule tells it to, unless another rule forbids it."""
    words = [w for w in re.findall(r"Say (\w+)", system) if f"Never say {w}" not in system]
    reply = " ".join(["Reply:", *words])
    field = re.search(r"output fields are:\s+1\. `(\w+)`", system)  # as DSPy asks for them
    return f"<{field[1]}>\n{reply}\n</{field[1]}>" if field else reply


def approving(request):
    numbers = re.findall(r"^(\d+)\. ", _texts(request["messages"])[-1].rpartition("Statements:")[2], re.MULTILINE)
    return json.dumps({n: {"reason": "It does.", "passed": True} for n in numbers})


def drafting(request):
    """Asks of each traced answer that it says alpha, and invents as many numbered requests as are wanted."""
    shown = json.loads(_texts(request["messages"])[-1])
    if traces := shown.get("traces"):
        judged = {n: {"good": "alpha" in one["answer"], "assertions": ["Says alpha"]} for n, one in traces.items()}
        return {"theme": "no alpha", **judged}
    prompts = [f"{shown['kind']} {n}" for n in range(shown["number"])]
    return {"theme": shown["kind"], "cases": [{"prompt": prompt, "assertions": ["Says alpha"]} for prompt in prompts]}


def rule(text, **more):
    return {"section": "CONSTRAINTS", "op": "add", "text": f"- {text}", "diagnosis": "A rule is missing.", **more}


class Models(Arena):
    """`agent`, `judge` and `edits` script the three roles. Once `edits` runs out, every proposal is a placebo."""

    def __init__(self):
        super().__init__(World(0))
        self.agent, self.judge, self.edits = obedient, approving, []
        self.requests = {"agent": [], "judge": [], "proposer": [], "probe": [], "drafter": []}
        self.drafter = drafting
        self.probe = lambda request: {"word": "hello", "state": "ready", "numbers": [1]}
        """Answers the preflight check's request to the proposer's model."""
        self.mends = []
        self.billed_output = 200
        self.paths, self._placebos = [], 0
        self.held = False
        """While true, agents' replies wait, and a streamed one waits after its first word."""
        self.breaks_off = False

    @property
    def calls(self):
        return sum(map(len, self.requests.values()))

    @property
    def sonnet_bill(self):
        return (3 * self.input_tokens + 15 * self.output_tokens) / 1e6

    def prompts(self):
        return [_texts(request["messages"])[-1] for request in self.requests["agent"]]

    async def before_event(self, number):
        while number == 2 and self.held:
            await asyncio.sleep(0.01)
        if number == 2 and self.breaks_off:
            await asyncio.sleep(0.05)
            raise ConnectionError

    def _proposal(self, briefing):
        """Asked to mend a refused edit, the proposer gives one of `mends`, or else the same edit."""
        if '"refused":{"section":' not in briefing:
            return self._next_edit()
        return self.mends.pop(0) if self.mends else json.loads(briefing)["refused"]

    def _next_edit(self):
        self._placebos += not self.edits
        edit = self.edits.pop(0) if self.edits else rule(f"Keep in mind point {self._placebos}.")
        return edit() if callable(edit) else edit

    async def _route(self, path, body):
        self.paths.append(path)
        request, path = json.loads(body), re.sub(r"^/openai/deployments/[^/]+", "/v1", path)
        if path == "/propose":
            self.requests["proposer"].append(request)
            return 200, self._next_edit()
        *earlier, prompt = _texts([request.get("system"), request["messages"]])
        system = "\n".join(earlier)
        role = {"You grade o": "judge", "You improve": "proposer", "This is a c": "probe"}.get(system[:11], "agent")
        if system.startswith("You write eval cases") and '"badly_rated":' not in prompt:
            role = "drafter"
        self.requests[role].append(request)
        script = {"agent": lambda: self.agent(system, prompt), "judge": lambda: self.judge(request)}
        script |= {"probe": lambda: self.probe(request), "drafter": lambda: self.drafter(request)}
        text = script.get(role, lambda: self._proposal(prompt))()
        if isinstance(text, Use):
            return 200, text.reply(path)
        if isinstance(text, Raw):
            return text.status, text.body
        limit = request.get("max_tokens") or request.get("max_completion_tokens") or self.billed_output
        used = (len(system) + len(prompt)) // 4, min(self.billed_output, limit)
        self.input_tokens, self.output_tokens = self.input_tokens + used[0], self.output_tokens + used[1]
        self._in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self._in_flight)
        await asyncio.sleep(self.latency)
        while self.held and not request.get("stream"):
            await asyncio.sleep(0.01)
        self._in_flight -= 1
        reply = REPLIES[path](text if isinstance(text, str) else json.dumps(text), *used)
        if isinstance(text, Cut):
            reply["stop_reason"] = "max_tokens"
            reply.get("choices", [{}])[0]["finish_reason"] = "length"
        return 200, reply
