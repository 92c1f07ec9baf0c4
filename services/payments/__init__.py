"""Paid calls with x402, and ERC-8004 registries. The libraries load only in a project that has its terms."""

from typing import TYPE_CHECKING

from nightforge.errors import PriceAsked, Refused, require_extra

if TYPE_CHECKING:
    from nightforge.services.payments.buyer import Buyer
    from nightforge.services.payments.terms import PaymentTerms
    from nightforge.services.serving.messages import Question
    from nightforge.services.serving.remote.client import RemoteAgent
    from nightforge.stores.project import Project

FILE = "nightforge-payments.yaml"


def load_terms(project: Project) -> PaymentTerms | None:
    if not (project.root / FILE).exists():
        return None
    require_extra(FILE, "payments", "x402", "web3")
    from nightforge.services.payments.terms import PaymentTerms

    return PaymentTerms.read(project.root / FILE)


def buyer_for(project: Project, remote: RemoteAgent, question: Question, asked: PriceAsked) -> Buyer:
    """Refuses unless the owner has enabled buying."""
    terms, charges = load_terms(project), f"{remote.url} charges for each request"
    if not terms or not terms.buy:
        raise Refused(asked.code, f"{charges}. To pay it, add `buy` to {FILE}: see docs/extras/payments.md.")
    if question.evaluation and not terms.buy.in_evaluation:
        raise Refused(asked.code, f"{charges}, and evaluations pay only if {FILE} has `in_evaluation: true` in `buy`.")
    from nightforge.services.payments.buyer import Buyer

    return Buyer(project, terms, remote, question, asked)
