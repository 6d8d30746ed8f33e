"""`build-images status`"""

from dataclasses import replace
from typing import Any

import click

from builder.build import cleanup
from builder.build.plan import plan_cell
from builder.commands import options
from builder.containers import engine, labels, origin
from builder.errors import Failed
from builder.gate import dossier
from builder.lock.store import Locks
from builder.matrix.model import Cell
from builder.publish.repository import choose_repository
from builder.publish.twins import Twins
from builder.system import console


@click.command("status")
@options.repo
@options.selectors(default_all=True)
def command(selection: options.Selection, as_json: bool, repo: str | None) -> None:
    """Show which of the selected cells are built on this machine, and what their evidence says."""
    client, locks = engine.connect(), Locks(selection.matrix, "read")
    twins = Twins(choose_repository(selection.matrix, repo))
    with engine.translated_errors():
        present = set(cleanup.own_references(client))
        variants = [] if selection.narrowed else selection.matrix.variants.values()
        built = (replace(cell, variant=variant) for cell in selection.cells for variant in variants)
        cells = [*selection.cells, *(cell for cell in built if cell.local_image in present)]
        rows = [_row(client, locks, twins, cell, selection.narrowed or cell.local_image in present) for cell in cells]
    if as_json:
        console.show_json(rows)
    else:
        lines = [(str(row["tag"]), str(row["image"]), str(row["state"]), str(row["gpus"] or "")) for row in rows]
        notes = [f"{row['tag']}: {note}" for row in rows for note in row["notes"]]
        notes += [f"{row['tag']}: {row['identical_to']}" for row in rows if row["identical_to"]]
        console.show("\n".join([console.table(("CELL", "IMAGE", "STATE", "PASSED ON"), lines), *notes]))


def _row(client: engine.Client, locks: Locks, twins: Twins, cell: Cell, present: bool) -> dict[str, Any]:
    image = engine.find_image(client, cell.local_image) if present else None
    if image is None or origin.is_derived(client, image):
        absent = "another image" if image else "not built"
        unknown: dict[str, Any] = {"standin": None, "state": "untested", "gpus": "", "notes": [], "identical_to": None}
        return {**cell.describe(), "image": absent, **unknown}
    try:
        current = image.labels.get(labels.RECIPE) == plan_cell(locks.matrix, cell, locks).recipe
    except Failed:  # its lock is out of date
        current = False
    verdict = dossier.verdict_here(image, cell)
    return {
        **cell.describe(),
        "image": "current" if current else "out of date",
        "standin": image.standin,
        "state": verdict.state,
        "gpus": ", ".join(f"{each.gpu} (driver {each.driver})" for each in verdict.passes),
        "notes": [*(verdict.reasons if verdict.bad else verdict.doubts), *map(str, verdict.known_bad)],
        "identical_to": twins.find(cell, image),
    }
