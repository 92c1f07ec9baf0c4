"""A model server on loopback that streams and calls tools, in the four wire formats that agents speak."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

GIVEN, MADE = 1000, 200


class Wire(ThreadingHTTPServer):
    """Makes the call `tool`, if one is set, then says each word that a rule `Say WORD!` in the request names."""

    daemon_threads, request_queue_size = True, 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests, self.keys, self.failures, self.tool = [], [], [], None
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.env = {"ANTHROPIC_BASE_URL": self.url, "OPENAI_BASE_URL": f"{self.url}/v1"}
        self.env |= {"GOOGLE_GEMINI_BASE_URL": self.url}
        self.env |= {f"{name}_API_KEY": f"{name.lower()}-test-key" for name in ("ANTHROPIC", "OPENAI", "GEMINI")}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def bill(self, given, made):
        """At these dollars per million tokens."""
        return len(self.requests) * (GIVEN * given + MADE * made) / 1e6

    def handle_error(self, request, client_address):
        """Clients are killed in mid-request."""


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        server, path, request = self.server, self.path.partition("?")[0], json.loads(body)
        speak = next((speak for ending, speak in FORMATS.items() if path.endswith(ending)), None)
        if status := (server.failures.pop(0) if speak and server.failures else not speak and 404):
            error = {"type": "error", "error": {"type": "api_error", "code": status, "message": "oops"}}
            return self.answer(status, "application/json", json.dumps(error))
        server.requests.append(request)
        server.keys.append(self.headers["x-api-key"] or self.headers["api-key"] or self.headers["authorization"])
        text = " ".join(["Reply:", *dict.fromkeys(re.findall(r"Say (\w+)!", body))])
        whole, events = speak(request, text, None if "call_1" in body else server.tool)
        if whole and not request.get("stream"):
            return self.answer(200, "application/json", json.dumps(whole))
        named = (f"event: {e['type']}\n" if "type" in e else "" for e in events)
        lines = (f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(named, events, strict=True))
        return self.answer(200, "text/event-stream", "".join(lines))

    def answer(self, status, kind, text):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def messages(request, text, tool):
    usage, stop = {"input_tokens": GIVEN, "output_tokens": MADE}, "tool_use" if tool else "end_turn"
    if tool:
        block = {"type": "tool_use", "id": "call_1", "name": tool[0], "input": tool[1]}
        start, delta = block | {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(tool[1])}
    else:
        block = {"type": "text", "text": text}
        start, delta = block | {"text": ""}, {"type": "text_delta", "text": text}
    head = {"id": "m", "type": "message", "role": "assistant", "model": request["model"], "usage": usage}
    return head | {"content": [block], "stop_reason": stop}, [
        {"type": "message_start", "message": head | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": start},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def chat(request, text, tool):
    message = {"role": "assistant", "content": None if tool else text}
    if tool:
        function = {"name": tool[0], "arguments": json.dumps(tool[1])}
        message["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
    choice = {"index": 0, "finish_reason": "tool_calls" if tool else "stop", "message": message}
    usage = {"prompt_tokens": GIVEN, "completion_tokens": MADE, "total_tokens": GIVEN + MADE}
    head = {"id": "c", "object": "chat.completion", "created": 1, "model": request["model"]}
    return head | {"choices": [choice], "usage": usage}, []


def responses(request, text, tool):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    item = {"type": "message", "role": "assistant", "content": content}
    if tool:
        item = {"type": "function_call", "call_id": "call_1", "name": tool[0], "arguments": json.dumps(tool[1])}
    item |= {"id": "i", "status": "completed"}
    usage = {"input_tokens": GIVEN, "output_tokens": MADE, "total_tokens": GIVEN + MADE}
    whole = {"id": "r", "object": "response", "created_at": 1, "model": request["model"], "status": "completed"}
    whole |= {"output": [item], "usage": usage}
    return whole, [
        {"type": "response.created", "response": whole | {"output": []}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]


def gemini(request, text, tool):
    part = {"functionCall": {"id": "call_1", "name": tool[0], "args": tool[1]}} if tool else {"text": text}
    usage = {"promptTokenCount": GIVEN, "candidatesTokenCount": MADE, "totalTokenCount": GIVEN + MADE}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return None, [{"candidates": [candidate], "usageMetadata": usage}]


FORMATS = {"/messages": messages, "/chat/completions": chat, "/responses": responses, ":streamGenerateContent": gemini}
