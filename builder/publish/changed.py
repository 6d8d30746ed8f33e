"""Which cells a release run must build: those whose published image is not today's."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from builder.build.plan import plan_cell
from builder.checks.evidence import CHECKS_VERSION
from builder.containers import labels
from builder.lock.store import Locks
from builder.matrix.model import Cell
from builder.publish.history import read_release


def changed_cells(locks: Locks, cells: Sequence[Cell], repository: str, *, standin: bool) -> list[Cell]:
    """A release stays verified when checks are added, and is listed until an image of its cell has passed them."""

    def changed(cell: Cell) -> bool:
        recipe = plan_cell(locks.matrix, cell, locks).recipe
        proof = read_release(repository, cell, standin=standin)
        if not (proof and proof.verdict.verified and proof.image.labels.get(labels.RECIPE) == recipe):
            return True
        passes = (each for each in proof.verdict.records if each.level == "gpu" and not each.failures)
        return not any(each.checks_version == CHECKS_VERSION for each in passes)

    with ThreadPoolExecutor(8) as pool:
        return [cell for cell, is_changed in zip(cells, pool.map(changed, cells), strict=True) if is_changed]


def by_stack(cells: Sequence[Cell]) -> dict[str, str]:
    """For each stack, the tags of one cell for each release: enough to reach every parent image."""
    stacks: dict[str, dict[str, str]] = {}
    for cell in cells:
        stacks.setdefault(cell.stack.name, {}).setdefault(cell.release.tf, cell.tag)
    return {name: ",".join(tags.values()) for name, tags in stacks.items()}
