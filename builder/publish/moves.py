"""When a tag may leave the image that it points at. It may always leave one that has failed or is withdrawn."""

from datetime import datetime

from builder.containers import labels
from builder.gate import rules
from builder.gate.proof import Proof
from builder.matrix.model import Cell, version
from builder.publish import history, tags

FLAG = "--move-tags"


def why_older(current: Proof, earlier: Proof | None, created: str | None, now: datetime) -> str | None:
    """Why an image would be a step back from `current`. `earlier` is its own release, if it has had one."""
    if current.verdict.bad:
        return None
    ours, theirs = rules.parse_time(created), rules.parse_time(current.image.created)
    if earlier:
        older = history.order(earlier) < history.order(current)
        why = f"it was released before, and {current.image.reference} has replaced it"
    elif ours > now + rules.ALLOWANCE:
        older, why = True, f"it was built on {created}, which is in the future, so it may be older than the release"
    else:
        older = rules.UNDATED < ours < theirs <= now + rules.ALLOWANCE
        why = f"it was built on {created}, and the released {current.image.reference} on {current.image.created}"
    if not older:
        return None
    return f"This would move its tags back: {why}. Build it from newer locks, or add {FLAG} if you mean it."


def why_alias_stays(cell: Cell, current: Proof, *, asked: bool) -> str | None:
    """`asked` is FLAG. Without it, a matrix with other defaults cannot give an alias another meaning."""
    held = tags.parse(current.image.labels.get(labels.TAG, ""))
    if held and current.verdict.bad:
        return None
    if why := tags.why_alias_stays(cell, current.image.labels.get(labels.TF)):
        return why
    if held and not asked:
        other = (held.python, held.stack) != (cell.python, cell.stack.name)
        if other and (held.tf == cell.release.tf or version(held.python) > version(cell.python)):
            return f"it points at Python {held.python} on {held.stack}; add {FLAG} to change that"
    return None
