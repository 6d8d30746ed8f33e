"""A variant on top of a resolved project. Its packages make room for the project's, which keep their versions."""

from dataclasses import replace

import msgspec

from builder.errors import Failed
from builder.lock.model import Lock
from builder.lock.resolver import versions_of
from builder.lock.resolver.question import Solution, Unsolvable
from builder.lock.store import Locks
from builder.matrix.model import Cell
from builder.project.resolving.problem import Problem


def put_on(locks: Locks, plain: Problem, found: Solution, cell: Cell) -> tuple[Problem, Solution]:
    assert cell.variant
    pins, image = versions_of(found), locks.installed(cell)
    own = plain.brought_by(plain.packages, pins) | {name for name, offer in found.items() if not offer.file}
    free = _moved(locks, cell) - own
    bounds = [
        *plain.bounds,
        *cell.variant.packages,
        *(f"{name}=={pin}" for name, pin in pins.items() if name not in free),
    ]
    problem = replace(plain, cell=cell, image=image, installed=image, bounds=bounds)
    try:
        return problem, plain.solver.solve_with_wheels(problem.question(), may_compile=True)
    except Unsolvable as error:
        raise Failed(
            f"The {cell.variant.name} variant does not go with the project's versions: {error.reason}. "
            f"Use --variant none, and list {', '.join(cell.variant.packages)} among the project's own packages."
        ) from None


def taken_off(locks: Locks, lock: Lock, cell: Cell | None) -> Lock:
    """Without the versions that only its variant chose."""
    moved = _moved(locks, cell) - set(lock.requested) if cell and cell.variant else set()
    return msgspec.structs.replace(
        lock, files=tuple(each for each in lock.files if each.layer or each.name not in moved)
    )


def _moved(locks: Locks, cell: Cell) -> set[str]:
    """TensorFlow's own companions, where the variant's image has another version of them."""
    return {file.name for file in set(locks.installed(replace(cell, variant=None))) - set(locks.installed(cell))}
