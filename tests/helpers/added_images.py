"""Heavy tests remove the images that they add. Other tests run side by side, and would remove each other's."""

from contextlib import contextmanager

import tiny

from builder.build import cleanup

_SHARED = {"2.16.1-cuda12.3-cudnn8.9-py3.11", tiny.TAG}


@contextmanager
def removed_afterwards(client):
    before = cleanup.own_references(client)
    yield
    now = cleanup.own_references(client)
    added = {cleanup.owner(name) for name in now if name not in before} - _SHARED
    cleanup.drop_images(client, cleanup.only_for(now, {tag for tag in added if "-py" in tag}))
