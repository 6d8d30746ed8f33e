"""Builds are repeatable, so a local image may be the very one that someone has tested and published."""

from dataclasses import dataclass

from builder import gate
from builder.containers.image import Image
from builder.containers.registry import images
from builder.containers.registry.client import Registry
from builder.errors import Error
from builder.gate import proof
from builder.matrix.model import Cell
from builder.publish import tags
from builder.publish.history import History
from builder.system import console


@dataclass(frozen=True, kw_only=True)
class Twin:
    reference: str  # REPO@DIGEST
    state: gate.State
    passes: tuple[gate.GpuPass, ...]
    reasons: tuple[str, ...]

    def __str__(self) -> str:
        gpus = ", ".join(f"{each.gpu} (driver {each.driver})" for each in self.passes)
        passed = [f"It passed on {gpus}."] if gpus else []
        return " ".join([f"identical to the published {self.reference} ({self.state}).", *passed, *self.reasons])


class Twins:
    """Only informs. Nothing that it reads is stored, so it opens no gate."""

    def __init__(self, repository: str | None) -> None:
        self._repository = repository

    def find(self, cell: Cell, image: Image) -> Twin | None:
        if not (repository := self._repository):
            return None
        try:
            registry, name = Registry(repository), tags.release(cell, standin=image.standin)
            current = images.find(registry, name)
            releases = [current] if current and current.identity == image.identity else History(registry).of(name)
            same = next((each for each in releases if each.identity == image.identity), None)
            verdict = same and proof.as_known_here(registry, same, cell).verdict
        except Error as error:
            self._repository = None  # said, and waited for, once
            console.say(f"Not compared with what is published: {error}")
            return None
        if not (same and verdict):
            return None
        return Twin(
            reference=same.reference, state=verdict.state, passes=tuple(verdict.passes), reasons=tuple(verdict.reasons)
        )
