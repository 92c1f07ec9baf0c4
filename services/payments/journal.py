"""`.nightforge/payments.sqlite`: what the wallet has signed. A released migration never changes: append a new one."""

from contextlib import closing

from nightforge.services.payments.authorization import SignedPayment
from nightforge.services.payments.chain import Blockchain
from nightforge.stores.project import Project
from nightforge.stores.sqlite import Sqlite

MIGRATIONS = (
    """
    CREATE TABLE purchases (
        request TEXT NOT NULL, url TEXT NOT NULL, made_at REAL NOT NULL, usd REAL NOT NULL, signed TEXT NOT NULL,
        settled_in TEXT
    );
    CREATE INDEX purchases_by_request ON purchases (request);
    CREATE INDEX purchases_by_time ON purchases (made_at);
    CREATE TABLE registrations (
        registry TEXT NOT NULL, agent_id TEXT NOT NULL, sent_in TEXT, number TEXT, PRIMARY KEY (registry, agent_id)
    )
    """,
)


def open_journal(project: Project) -> closing[Sqlite]:
    return closing(Sqlite(project, "payments", MIGRATIONS))


def look_up_purchases(journal: Sqlite, chain: Blockchain, request: str | None = None) -> None:
    """Note what became of the authorisations that were open: all on this network, or those of one request."""
    query = """SELECT rowid, signed FROM purchases WHERE settled_in IS NULL AND request = coalesce(?, request)
               AND signed ->> '$.offer.network' = ?"""
    for row in journal.run(query, request, chain.network):
        if outcome := chain.outcome(SignedPayment.model_validate_json(row["signed"])):
            journal.run("UPDATE purchases SET settled_in = ? WHERE rowid = ?", outcome, row["rowid"])
