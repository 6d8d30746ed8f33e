"""Where files come from: the package index and the conda channel, reached with the user's own settings."""

import threading
from typing import TYPE_CHECKING

from builder.matrix.wishes import Wishes

if TYPE_CHECKING:
    from builder.lock.sources.channel import Channel
    from builder.lock.sources.index import Index


class Sources:
    """Sets itself up on first use, so a run with nothing to download reads no settings and needs no network."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._both: tuple[Index, Channel] | None = None
        self._others: dict[int, Index] = {}

    @property
    def index(self) -> "Index":
        return self._open()[0]

    @property
    def channel(self) -> "Channel":
        return self._open()[1]

    def index_for(self, wishes: Wishes) -> "Index":
        """With the indexes that a user's files name. Where they name the public one, the user's mirror of it serves."""
        from builder.lock.sources.index import Index

        # The index holds the wishes, so their id is not used again.
        return self._others.setdefault(id(wishes), Index(self.index.settings, wishes))

    def _open(self) -> "tuple[Index, Channel]":
        from builder.lock.sources.channel import Channel
        from builder.lock.sources.index import Index
        from builder.lock.sources.settings import read_settings

        with self._lock:
            if self._both is None:
                settings = read_settings()
                self._both = Index(settings), Channel(settings)
            return self._both
