"""The pull requests and comments of the repository that a GitHub Actions job runs in."""

import os
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from nightforge.environment import keep_secret
from nightforge.errors import BadInput, Unfinished
from nightforge.files import MEGABYTE, read_json
from nightforge.text import one_line

_REMEDIES = {
    401: "Check the token.",
    403: "Give the workflow `pull-requests: write`, and under Settings, Actions, General, let it create pull requests.",
}


@dataclass(frozen=True)
class PullRequest:
    """A pull request, as far as a night needs to know it."""

    number: int
    url: str
    is_open: bool
    head: str
    """Its last commit."""

    @classmethod
    def of(cls, data: dict[str, Any]) -> PullRequest:
        return cls(data["number"], data["html_url"], data["state"] == "open", data["head"]["sha"])


class GitHub:
    """GitHub's REST API, at the address and with the token that the job's variables give."""

    def __init__(self) -> None:
        self._repository, self._token = _variable("GITHUB_REPOSITORY"), _variable("GITHUB_TOKEN")
        keep_secret(self._token)
        self._client = httpx.Client(
            base_url=_variable("GITHUB_API_URL"),
            headers={
                "Authorization": f"Bearer {self._token}",
                "Accept": "application/vnd.github+json",
                "X-GitHub-Api-Version": "2022-11-28",
            },
            timeout=60,
        )

    @property
    def git_environment(self) -> dict[str, str]:
        """Gives git the token for this server alone, in place of any that the checkout left, and stores it nowhere."""
        setting = f"http.{_variable('GITHUB_SERVER_URL')}/.extraheader"
        header = f"Authorization: Basic {b64encode(f'x-access-token:{self._token}'.encode()).decode()}"
        return {
            "GIT_CONFIG_COUNT": "2",
            "GIT_CONFIG_KEY_0": setting,
            "GIT_CONFIG_VALUE_0": "",
            "GIT_CONFIG_KEY_1": setting,
            "GIT_CONFIG_VALUE_1": header,
        }

    def pull_request(self, branch: str) -> PullRequest | None:
        """The open one from this branch, or else the latest."""
        head = f"{self._repository.partition('/')[0]}:{branch}"
        found = list(map(PullRequest.of, self._request("GET", "pulls", params={"head": head, "state": "all"}).json()))
        return max(found, key=lambda one: (one.is_open, one.number), default=None)

    def commits(self, pull: PullRequest) -> list[str]:
        return [commit["sha"] for commit in self._pages(f"pulls/{pull.number}/commits")]

    def propose(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        """Open a pull request from this branch, or rewrite the one that is open."""
        text = {"title": title, "body": body}
        if (pull := self.pull_request(branch)) and pull.is_open:
            return PullRequest.of(self._request("PATCH", f"pulls/{pull.number}", json=text).json())
        return PullRequest.of(self._request("POST", "pulls", json=text | {"head": branch, "base": base}).json())

    def keep_comment(self, marker: str, body: str, create: bool) -> None:
        """Rewrite our marked comment on the job's pull request. With `create`, make one if there is none."""
        event = read_json(Path(_variable("GITHUB_EVENT_PATH")), 50 * MEGABYTE)
        if "pull_request" not in event:
            raise BadInput("This job has no pull request to comment on. Start its workflow with `on: pull_request`.")
        comments, text = f"issues/{event['pull_request']['number']}/comments", {"body": f"{marker}\n{body}"}
        marked = (comment for comment in self._pages(comments) if comment["body"].startswith(marker))
        if own := next((comment for comment in marked if self._is_ours(comment["user"])), None):
            self._request("PATCH", f"issues/comments/{own['id']}", json=text)
        elif create:
            self._request("POST", comments, json=text)

    def _is_ours(self, author: dict[str, Any]) -> bool:
        """A person could rewrite a comment of their own. A job's token is a bot's, and may not ask who it is."""
        if author["type"] == "Bot":
            return True
        answer = self._send("GET", "/user")
        return answer.is_success and answer.json()["login"] == author["login"]

    def _pages(self, path: str) -> Iterator[dict[str, Any]]:
        page, more = 0, True
        while more:
            answer = self._request("GET", path, params={"per_page": 100, "page": (page := page + 1)})
            yield from answer.json()
            more = "next" in answer.links

    def _request(self, method: str, path: str, **options: Any) -> httpx.Response:
        answer = self._send(method, f"/repos/{self._repository}/{path}", **options)
        if not answer.is_success:
            remedy = _REMEDIES.get(answer.status_code, "Try again.")
            said = one_line(answer.text)
            raise Unfinished(f"GitHub answered {method} {path} with {answer.status_code}: {said} {remedy}")
        return answer

    def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            return self._client.request(method, path, **options)
        except httpx.HTTPError as error:
            raise Unfinished(f"GitHub could not be reached at {self._client.base_url}: {error}") from None


def add_to_summary(markdown: str) -> None:
    """Show this on the job's page, if it is a job of GitHub's."""
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(f"{markdown}\n")


def _variable(name: str) -> str:
    if not (value := os.environ.get(name, "").strip()):
        raise BadInput(f"{name} is not set. This command is a step of a CI job: see `nightforge ci init`.")
    return value
