import asyncio
import threading
import time

import pytest

from builder.errors import Failed
from builder.lock import conda
from builder.lock.sources import Sources


def test_a_solve_ends_only_after_the_solvers_thread_has_left_python(index, monkeypatch):
    """Python aborts if it exits before that."""
    wake, left = asyncio.SelectorEventLoop._write_to_self, threading.Event()

    def slowly(loop):
        wake(loop)
        time.sleep(0.3)
        left.set()

    monkeypatch.setattr(asyncio.SelectorEventLoop, "_write_to_self", slowly)
    for platform in ("linux-64", "noarch"):
        index.add(f"{platform}/repodata.json", b"{}")
    with pytest.raises(Failed, match="cannot provide absent"):
        conda.solve(Sources().channel, ["absent 12.3.*"])
    assert left.is_set()
