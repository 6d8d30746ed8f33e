"""Which repository a command means: the one that it was given, then the variable's, then the matrix's."""

import os

from builder.containers.registry.reference import parse_repository
from builder.errors import BadInput
from builder.matrix.model import Matrix

VARIABLE = "BUILD_IMAGES_REPO"


def choose_repository(matrix: Matrix, given: str | None = None) -> str | None:
    named = given or os.environ.get(VARIABLE) or matrix.repository
    return str(parse_repository(named)) if named else None


def require_repository(matrix: Matrix, given: str | None) -> str:
    if repository := choose_repository(matrix, given):
        return repository
    raise BadInput(f"Say where you publish: --repo REPO, {VARIABLE}, or `repository:` in the matrix.")
