"""Whether a night's audit still holds for an agent's committed files."""

from collections.abc import Iterable
from pathlib import Path

from nightforge.services.packs import review
from nightforge.spec.document import Spec
from nightforge.stores.repo import Repo
from nightforge.stores.spec_scores import Audited


def is_unchanged_since(audit: Audited, repo: Repo, spec: Spec, paths: Iterable[Path]) -> bool:
    """The spec's digest covers its prompts and model. Code, references and other settings are compared in git."""
    if not (then := repo.ask("rev-list", "-1", "--first-parent", f"--before={audit.audited_at.isoformat()}", "HEAD")):
        return False
    digested = spec.path, spec.source_path
    rest = [repo.name(path) for path in paths if path not in digested and not review.ABOUT.fullmatch(path.name)]
    if rest and repo.ask("diff", "--quiet", then, "HEAD", "--", *rest) is None:
        return False
    old = repo.spec_at(then, spec.path)
    return old is not None and review.unusual_settings(old) == review.unusual_settings(spec)
