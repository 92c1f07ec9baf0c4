"""Claude through the SDK's clients: at Anthropic, on Amazon Bedrock and on Google's Vertex AI."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from nightforge.adapters.providers import faults, messages
from nightforge.adapters.providers.batches import BatchResult, read_result
from nightforge.adapters.providers.target import Target
from nightforge.environment import Environment, scrub
from nightforge.errors import Transient, Unfinished
from nightforge.loading import lasting_imports
from nightforge.models import Reply, Request, Stream
from nightforge.text import one_line

with lasting_imports():
    import anthropic

_AWS_VARIABLES = {
    "aws_access_key": "AWS_ACCESS_KEY_ID",
    "aws_secret_key": "AWS_SECRET_ACCESS_KEY",
    "aws_session_token": "AWS_SESSION_TOKEN",
    "aws_profile": "AWS_PROFILE",
}


class AnthropicModel:
    """A model behind the Messages API, with its batches."""

    def __init__(self, target: Target, key: str | None, environment: Environment, timeout: float) -> None:
        self._target = target
        options: dict[str, Any] = {"base_url": target.base_url, "timeout": timeout, "max_retries": 0}
        # A placeholder keeps the SDK from finding credentials by itself and sending them to a spec's own address.
        key = key or (None if target.finds_credentials else "none")
        self._client: anthropic.AsyncAnthropic | anthropic.AsyncAnthropicBedrock | anthropic.AsyncAnthropicVertex
        if target.provider == "bedrock":
            options |= {"api_key": key} if key else {o: environment.get(name) for o, name in _AWS_VARIABLES.items()}
            self._client = anthropic.AsyncAnthropicBedrock(aws_region=target.region, **options)
        elif target.provider == "vertex":
            options |= {"region": target.region, "project_id": environment.get("ANTHROPIC_VERTEX_PROJECT_ID")}
            self._client = anthropic.AsyncAnthropicVertex(access_token=key, **options)
        else:
            self._client = anthropic.AsyncAnthropic(api_key=key, **options)

    async def complete(self, request: Request) -> Reply:
        with self._faults():
            return messages.read(self._target, await self._post(self.body(request), request.stream))

    async def close(self) -> None:
        await self._client.close()

    def body(self, request: Request) -> dict[str, Any]:
        return messages.body(self._target, request)

    async def submit(self, bodies: Mapping[str, Any]) -> str:
        with self._faults():
            requests: list[Any] = [{"custom_id": id_, "params": body} for id_, body in bodies.items()]
            return "" + (await self._client.messages.batches.create(requests=requests)).id

    async def results(self, batch_id: str) -> dict[str, BatchResult] | None:
        with self._faults():
            batch = await self._client.messages.batches.retrieve(batch_id)
            if batch.processing_status != "ended":
                return None
            # Not by `results_url`, which would take the key past a gateway, to whichever host it names.
            text = await self._client.get(f"/v1/messages/batches/{batch_id}/results", cast_to=bytes)
            results = {
                line["custom_id"]: read_result(self._target, messages.read, line["result"]["message"])
                for line in map(json.loads, text.splitlines())
                if line["result"]["type"] == "succeeded"
            }
            return results if len(results) >= batch.request_counts.succeeded else None

    async def cancel(self, batch_id: str) -> None:
        with self._faults():
            await self._client.messages.batches.cancel(batch_id)

    async def delete(self, batch_id: str) -> None:
        with self._faults():
            await self._client.messages.batches.delete(batch_id)

    @contextmanager
    def _faults(self) -> Iterator[None]:
        """Turns the SDK's errors into ours."""
        target = self._target
        try:
            yield
        except anthropic.APIStatusError as error:
            if error.response.is_success:
                raise Transient(f"{target} broke off its reply", maybe_billed=True) from None
            raise faults.from_response(target, error.response) from None
        except anthropic.APIConnectionError as error:
            raise faults.from_transport(str(target), error) from None
        except KeyError, TypeError, ValueError, AttributeError:
            raise faults.malformed(str(target)) from None
        except Exception as error:
            from_cloud = type(error).__module__.startswith(("botocore", "google.auth"))
            if target.finds_credentials and (from_cloud or isinstance(error, RuntimeError)):
                problem = one_line(scrub(str(error)))
                raise Unfinished(f"{target} has no credentials: {problem}\nLog in, or set {target.key_name}.") from None
            raise

    async def _post(self, body: dict[str, Any], stream: Stream | None) -> Any:
        """The plain post skips the typed method's per-field transforms, which halve the rate of a large run."""
        if not stream:
            return await self._client.post("/v1/messages", body=body, cast_to=object)
        body["stream"] = True
        events: Any = await self._client.post(
            "/v1/messages", body=body, cast_to=object, stream=True, stream_cls=anthropic.AsyncStream[object]
        )
        async with events:
            return await faults.unstreamed(events.response) or await messages.collect(events, stream)
