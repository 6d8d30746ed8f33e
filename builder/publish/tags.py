"""The names under which a cell appears in a registry. A release tag starts with a digit, or with `latest`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from builder.containers import labels
from builder.matrix.model import Cell, Matrix, version

PERMANENT = re.compile(r"(.+)-sha-([0-9a-f]{12})")
_CELL = r"(\d{1,3}\.\d{1,3}\.\d{1,3})-(cuda[\d.]{1,9}-cudnn[\d.]{1,9})-py(\d\.\d{1,3})(-[\w.-]+)?"


@dataclass(frozen=True, kw_only=True)
class Parts:
    """Of a cell's tag, for a cell that the matrix may not have."""

    tag: str
    tf: str
    stack: str
    python: str
    suffix: str

    @property
    def minor(self) -> str:
        return self.tf.rpartition(".")[0]


def parse(tag: str) -> Parts | None:
    found = re.fullmatch(_CELL, tag, re.ASCII)
    return Parts(tag=tag, tf=found[1], stack=found[2], python=found[3], suffix=found[4] or "") if found else None


def short(digest: str) -> str:
    return digest.removeprefix("sha256:")[:12]


def is_fixed(tag: str) -> bool:
    """Whether it names an image without recommending it."""
    return tag.startswith("candidate-") or bool(PERMANENT.fullmatch(tag))


def candidate(cell: Cell) -> str:
    """The newest image of the cell that passed preflight."""
    return f"candidate-{cell.tag}"


def release(cell: Cell, *, standin: bool = False) -> str:
    return f"{cell.tag}-standin" if standin else cell.tag


def permanent(cell: Cell, digest: str, *, standin: bool = False) -> str:
    """Never moves. It also keeps the image from a registry's clean-up once the release tag has moved on."""
    return f"{release(cell, standin=standin)}-sha-{short(digest)}"


def aliases(cell: Cell, *, standin: bool = False) -> list[str]:
    """The most specific first."""
    if standin or cell.customised or not cell.on_default_stack:
        return []
    return possible_aliases(cell.tag)[: None if cell.is_default else 1]


def possible_aliases(tag: str) -> list[str]:
    """Those of the cell with this tag, if it is its release's default."""
    if not (cell := parse(tag)):
        return []
    return [name + cell.suffix for name in (f"{cell.tf}-py{cell.python}", cell.tf, cell.minor, "latest")]


def why_alias_stays(cell: Cell, current_tf: str | None) -> str | None:
    """`current_tf` is the label of the image that an alias points at now."""
    if current_tf is None or not re.fullmatch(r"\d{1,3}(\.\d{1,3})+", current_tf, re.ASCII):
        return "it points at an image that this tool did not build; delete that tag to hand it over"
    if version(current_tf) > version(cell.release.tf):
        return f"it points at the newer TensorFlow {current_tf}"
    return None


def find_cell(matrix: Matrix, tag: str) -> Cell | None:
    """The plain cell behind a tag. A variant or extra packages do not change which GPUs it claims."""
    return next((cell for cell in matrix.cells() if f"{tag}-".startswith(f"{cell.tag}-")), None)


def cell_of(matrix: Matrix, image_labels: Mapping[str, str]) -> Cell | None:
    return find_cell(matrix, image_labels.get(labels.TAG, ""))
