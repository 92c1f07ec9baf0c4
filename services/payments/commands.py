"""The command `payments`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nightforge.cli.console import Agent, Json, answer, project_here, tell
from nightforge.errors import BadInput, Unfinished
from nightforge.text import dollars, one_line

if TYPE_CHECKING:
    from nightforge.services.payments.terms import PaymentTerms
    from nightforge.services.serving.messages import Listing
    from nightforge.stores.project import Project

app, payments = typer.Typer(), typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(payments, name="payments", help="See what was paid, and publish an agent to a registry.")


@payments.command("list")
def list_(
    last: Annotated[int, typer.Option(min=1, max=10_000, help="How many to list.")] = 20, as_json: Json = False
) -> None:
    """List the latest sales and purchases, and what became of each payment."""
    terms = _terms(project := project_here())
    from contextlib import closing

    from nightforge.services.payments.chain import Blockchain
    from nightforge.services.payments.journal import look_up_purchases, open_journal
    from nightforge.services.serving.storage.store import open_store

    with open_journal(project) as journal:
        try:
            look_up_purchases(journal, Blockchain(project, terms))
        except Unfinished as error:
            tell(f"Open purchases may have ended since. {error}")
        bought = journal.run("SELECT url, signed, settled_in FROM purchases ORDER BY rowid DESC LIMIT ?", last)
    with closing(open_store(project)) as store:
        query = """SELECT task_id, signed, settled_in FROM sales WHERE result IS NOT NULL OR settled_in IS NOT NULL
                   ORDER BY rowid DESC LIMIT ?"""
        sold = store.run(query, last)
    found = {"sold": list(map(_facts, sold[::-1])), "bought": list(map(_facts, bought[::-1]))}
    lines = [
        one_line(f"{verb} | {it.get('url') or it['payer']} | {dollars(it['usd'])} | {it['transaction'] or it['state']}")
        for verb, listed in found.items()
        for it in listed
    ]
    answer(as_json, found, *lines or ["Nothing has been sold or bought yet."])


@payments.command()
def publish(
    url: Annotated[str, typer.Option(help="The server's address, as the caller reaches it.")],
    agent: Agent = None,
    number: Annotated[
        int | None, typer.Option("--id", min=0, max=2**256 - 1, help="Update this entry, made from another clone.")
    ] = None,
    new: Annotated[bool, typer.Option("--new", help="Register although the wallet has other entries.")] = False,
    as_json: Json = False,
) -> None:
    """Put an agent's card and audited score in the ERC-8004 registry, or update them. The wallet pays the gas."""
    from nightforge.stores.project import locate

    folder, project, agent_id = locate(agent)
    terms = _terms(project)
    from nightforge.services.addresses import checked_url
    from nightforge.services.payments import FILE
    from nightforge.services.payments.chain import Blockchain
    from nightforge.services.payments.journal import open_journal
    from nightforge.services.payments.registry import IdentityRegistry
    from nightforge.stores.keys import as_text, signing_key

    if not terms.registry:
        raise BadInput(f"{FILE}: registry is missing. Add the address of an ERC-8004 identity registry.")
    url = checked_url(url, secret=True).removesuffix("/v1").removesuffix(f"/agents/{agent_id}")  # as `serve` prints it
    card = _card(project, folder).model_copy(update={"price": terms.price(agent_id)})
    with project.exclusively("publishing", "Another publication is running."), open_journal(project) as journal:
        registry = IdentityRegistry(Blockchain(project, terms), terms.registry, journal)
        number, transaction = registry.publish(card, url, as_text(signing_key(project).public_key()), number, new)
    unaudited = "no score, since no night has audited these very files"
    score = f"an audited score of {card.audited.score:.1f}" if card.audited else unaudited
    answer(
        as_json,
        {"registry": registry.name, "id": number, "transaction": transaction, "card": card},
        f"{agent_id} is entry {number} of {registry.name}, with {score}.",
        f"Transaction {transaction}" if transaction else "The entry was up to date.",
    )


def _terms(project: Project) -> PaymentTerms:
    from nightforge.services.payments import FILE, load_terms

    if not (terms := load_terms(project)):
        raise BadInput(f"The project has no {FILE}. Write one: see docs/extras/payments.md.")
    return terms


def _card(project: Project, folder: Path) -> Listing:
    """An entry ties a score to a commit for good, so it has none once the agent's code or references have changed."""
    from nightforge.services.packs.audit import is_unchanged_since
    from nightforge.services.packs.contents import PackContents
    from nightforge.services.payments import FILE
    from nightforge.services.serving.directory import listing
    from nightforge.services.serving.storage.branch import Branch
    from nightforge.stores.history import History
    from nightforge.stores.repo import Repo

    commit, spec = Branch(project).read(folder)
    card = listing(History(project), spec, commit)
    if not card.audited:
        return card
    paths = PackContents(repo := Repo(project), spec, suite_only=False, more=()).paths
    used = [path for path in paths if path.name != FILE and not path.is_relative_to(folder / "evals")]
    return card if is_unchanged_since(card.audited, repo, spec, used) else card.model_copy(update={"audited": None})


def _facts(row: dict[str, Any]) -> dict[str, Any]:
    from nightforge.services.payments.authorization import SignedPayment
    from nightforge.services.payments.chain import VOID

    payment, outcome = SignedPayment.model_validate_json(row.pop("signed")), row.pop("settled_in")
    state = "void" if outcome == VOID else "paid" if outcome else "open"
    return row | payment.record(outcome if state == "paid" else None).model_dump() | {"state": state}
