"""The coding CLIs, as data.

`$home`, `$provider`, `$model`, `$url`, `$key`, `$budget` and the names in `scopes` are filled in for each run.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from nightforge.adapters.coding import transcripts
from nightforge.adapters.coding.session import Scope


@dataclass(frozen=True)
class CliProvider:
    """A provider's variables, address and default model, as coding CLIs expect them."""

    key_name: str
    url_name: str
    url: str
    model: str


PROVIDERS = {
    "anthropic": CliProvider(
        "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "https://api.anthropic.com", "claude-sonnet-4-6"
    ),
    "openai": CliProvider("OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1", "gpt-5.4-mini"),
    "google": CliProvider(
        "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com", "gemini-3.8-flash"
    ),
}


@dataclass(frozen=True)
class CliProfile:
    """How to install, configure and run one coding CLI, and read its output."""

    program: str
    install: str
    arguments: str
    """Split at spaces before anything is filled in."""
    provider: str | None
    """None for a CLI that takes the spec's."""
    instructions: str
    """The file in its home that it reads in every folder."""
    finds: tuple[str, ...]
    """The names of the files that it finds in a repository by itself."""
    scopes: Mapping[Scope, Mapping[str, Any]]
    read: Callable[[str], transcripts.Transcript]
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    """Written into its home, with each value filled in as JSON."""
    prepare: str | None = None
    """A shell command that is run in the folder first."""
    login: str | None = None
    """A variable that does in place of the provider's key."""


_CLAUDE_READS = "Read,Glob,Grep,Skill"
_GEMINI_READS = ["read_file", "read_many_files", "list_directory", "glob", "grep_search", "activate_skill"]
_GEMINI_EDITS = [*_GEMINI_READS, "write_file", "replace"]
_OPENCODE_READS = {"*": "deny", **dict.fromkeys(("read", "glob", "grep", "list", "skill"), "allow")}

PROFILES = {
    "claude-code": CliProfile(
        "claude",
        "npm install -g @anthropic-ai/claude-code",
        "-p --output-format stream-json --verbose --no-session-persistence --strict-mcp-config --model $model "
        "--max-budget-usd $budget --permission-mode $mode --tools $tools --allowedTools $approved "
        "--settings $home/settings.json",
        "anthropic",
        ".claude/CLAUDE.md",
        ("CLAUDE.md", "SKILL.md"),
        {  # Tools that are not approved by name stay inside the folder.
            "read": {"mode": "dontAsk", "tools": _CLAUDE_READS, "approved": "Skill", "no_hooks": True},
            "edit": {
                "mode": "acceptEdits",
                "tools": f"{_CLAUDE_READS},Edit,Write",
                "approved": "Skill",
                "no_hooks": True,
            },
            "full": {
                "mode": "acceptEdits",
                "tools": f"{_CLAUDE_READS},Edit,Write,Bash",
                "approved": "Skill,Bash",
                "no_hooks": False,
            },
        },
        transcripts.claude_code,
        env={
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "CLAUDE_CODE_MAX_RETRIES": "0",
        },
        files={"settings.json": '{"disableAllHooks": $no_hooks}'},
        login="CLAUDE_CODE_OAUTH_TOKEN",
    ),
    "codex": CliProfile(
        "codex",
        "npm install -g @openai/codex",
        "exec --json --ephemeral --skip-git-repo-check --strict-config --model $model --sandbox $sandbox -",
        "openai",
        ".codex/AGENTS.md",
        ("AGENTS.md", "SKILL.md"),
        {
            "read": {"sandbox": "read-only"},
            "edit": {"sandbox": "workspace-write"},
            "full": {"sandbox": "danger-full-access"},
        },
        transcripts.codex,
        files={
            ".codex/config.toml": """
                model_provider = "nightforge"
                check_for_update_on_startup = false
                web_search = "disabled"
                analytics.enabled = false
                feedback.enabled = false
                features.plugins = false
                [model_providers.nightforge]
                name = "nightforge"
                base_url = $url
                env_key = "OPENAI_API_KEY"
                request_max_retries = 0
                stream_max_retries = 0
            """
        },
    ),
    "gemini-cli": CliProfile(
        "gemini",
        "npm install -g @google/gemini-cli",
        "--output-format stream-json --skip-trust --model $model --approval-mode $mode",
        "google",
        ".gemini/GEMINI.md",
        ("GEMINI.md", "SKILL.md"),
        {
            "read": {"mode": "default", "tools": _GEMINI_READS, "hooks": False},
            "edit": {"mode": "auto_edit", "tools": _GEMINI_EDITS, "hooks": False},
            "full": {"mode": "yolo", "tools": [*_GEMINI_EDITS, "run_shell_command"], "hooks": True},
        },
        transcripts.gemini_cli,
        env={"GEMINI_CLI_NO_RELAUNCH": "true"},
        files={
            ".gemini/settings.json": """{
                "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false, "maxAttempts": 1},
                "privacy": {"usageStatisticsEnabled": false},
                "telemetry": {"enabled": false},
                "security": {"auth": {"selectedType": "gemini-api-key"}},
                "hooksConfig": {"enabled": $hooks},
                "tools": {"core": $tools}
            }"""
        },
    ),
    "opencode": CliProfile(
        "opencode",
        "npm install -g opencode-ai",
        "run --format json --pure --title nightforge --model $provider/$model",
        None,
        ".config/opencode/AGENTS.md",
        ("AGENTS.md", "SKILL.md"),
        {
            "read": {"permission": _OPENCODE_READS},
            "edit": {"permission": _OPENCODE_READS | {"edit": "allow"}},
            "full": {"permission": _OPENCODE_READS | {"edit": "allow", "bash": "allow"}},
        },
        transcripts.opencode,
        env={
            "OPENCODE_PERMISSION": "$permission",
            **{f"OPENCODE_DISABLE_{name}": "1" for name in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD")},
        },
        files={
            ".config/opencode/opencode.json": """{
                "share": "disabled",
                "snapshot": false,
                "provider": {$provider: {"options": {"baseURL": $versioned_url}, "models": {$model: {}}}}
            }"""
        },
    ),
    "aider": CliProfile(
        "aider",
        "uv tool install aider-chat",
        "--message-file /dev/stdin --llm-history-file /dev/stdout --chat-history-file $home/chat.md "
        "--input-history-file $home/input --model $provider/$model --read $home/CONVENTIONS.md $mode --yes-always "
        "--no-auto-commits --no-gitignore --no-auto-lint --no-suggest-shell-commands --no-detect-urls --no-stream "
        "--no-pretty --no-analytics --no-check-update --no-show-release-notes --no-show-model-warnings",
        None,
        "CONVENTIONS.md",
        (),
        {"read": {"mode": "--dry-run"}, "edit": {"mode": "--no-dry-run"}, "full": {"mode": "--no-dry-run"}},
        transcripts.aider,
        env={"LITELLM_LOCAL_MODEL_COST_MAP": "True", "COLUMNS": "100000"},
        files={".aider/caches/model_prices_and_context_window.json": '{"": {}}'},  # else each run downloads a list
        prepare="git init -q && git add -A",  # it sees only files that git knows
    ),
}
