"""`.nightforge/serving.sqlite`. A released migration never changes: append a new one."""

from nightforge.stores.project import Project
from nightforge.stores.sqlite import Sqlite

MIGRATIONS = (
    """
    CREATE TABLE grants (
        id TEXT PRIMARY KEY, name TEXT NOT NULL, agents TEXT NOT NULL, actions TEXT NOT NULL, expires_at REAL NOT NULL,
        budget_usd REAL NOT NULL, rate INTEGER NOT NULL, spent_usd REAL NOT NULL, state TEXT NOT NULL
    );
    CREATE TABLE tasks (
        id TEXT PRIMARY KEY, grant_id TEXT NOT NULL, caller TEXT NOT NULL, key TEXT, request TEXT NOT NULL,
        agent_id TEXT NOT NULL, folder TEXT NOT NULL, "commit" TEXT, model TEXT, context_id TEXT, parent TEXT,
        depth INTEGER NOT NULL, is_inner INTEGER NOT NULL,
        process TEXT NOT NULL, started_at REAL NOT NULL, keep REAL NOT NULL,
        record INTEGER NOT NULL, prompt TEXT, prompt_hash TEXT NOT NULL, asked TEXT NOT NULL,
        state TEXT NOT NULL DEFAULT 'working', stop INTEGER NOT NULL DEFAULT 0, abandoned INTEGER NOT NULL DEFAULT 0,
        held_usd REAL NOT NULL DEFAULT 0, cost_usd REAL DEFAULT 0, ended_at REAL, text TEXT NOT NULL DEFAULT '',
        truncated INTEGER NOT NULL DEFAULT 0, input_tokens INTEGER NOT NULL DEFAULT 0,
        output_tokens INTEGER NOT NULL DEFAULT 0, decisions TEXT, code TEXT, error TEXT, seal TEXT,
        problem TEXT, rating INTEGER, comment TEXT, receipt BLOB, filed INTEGER NOT NULL DEFAULT 0
    );
    CREATE UNIQUE INDEX tasks_by_key ON tasks (grant_id, key) WHERE key IS NOT NULL;
    CREATE INDEX tasks_by_grant ON tasks (grant_id, started_at);
    CREATE INDEX tasks_by_context ON tasks (grant_id, context_id, started_at) WHERE context_id IS NOT NULL;
    CREATE INDEX tasks_abandoned ON tasks (request) WHERE abandoned;
    CREATE INDEX tasks_kept ON tasks (ended_at + keep) WHERE filed AND state != 'expired';
    CREATE INDEX tasks_expired ON tasks (ended_at + keep) WHERE state = 'expired';
    CREATE INDEX tasks_unfiled ON tasks (ended_at) WHERE NOT filed;
    CREATE TABLE calls (id TEXT PRIMARY KEY, task_id TEXT NOT NULL, row TEXT NOT NULL);
    CREATE TABLE approvals (id TEXT PRIMARY KEY, task_id TEXT NOT NULL, what TEXT NOT NULL, allowed INTEGER);
    CREATE TABLE peers (name TEXT PRIMARY KEY, peer TEXT NOT NULL, token TEXT NOT NULL)
    """,
    """
    ALTER TABLE tasks ADD COLUMN tool_calls TEXT;
    ALTER TABLE tasks ADD COLUMN rounds TEXT
    """,
    """
    ALTER TABLE tasks ADD COLUMN payment TEXT;
    CREATE TABLE sales (
        payer TEXT NOT NULL, nonce TEXT NOT NULL, task_id TEXT NOT NULL UNIQUE, request TEXT NOT NULL,
        signed TEXT NOT NULL, result TEXT, sent INTEGER NOT NULL DEFAULT 0, settled_in TEXT, PRIMARY KEY (payer, nonce)
    );
    CREATE INDEX sales_unsettled ON sales (task_id) WHERE result IS NOT NULL
    """,
)


def open_store(project: Project) -> Sqlite:
    return Sqlite(project, "serving", MIGRATIONS, lazy=True)


def has_store(project: Project) -> bool:
    return (project.root / ".nightforge" / "serving.sqlite").exists()
