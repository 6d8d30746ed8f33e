"""Hand a step's downloads to the engine, as throw-away images that its Dockerfile mounts."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from contextlib import contextmanager
from typing import BinaryIO

from builder.build import buildkit, cleanup
from builder.build.names import DOWNLOADS
from builder.build.plan import MICROMAMBA
from builder.build.step import BuildStep
from builder.containers import engine
from builder.errors import Error
from builder.lock.fetch import Fetcher
from builder.lock.interpreters import micromamba_program


class Downloads:
    def __init__(self, client: engine.Client, fetcher: Fetcher) -> None:
        self._client, self._fetcher = client, fetcher
        self._sent: dict[str, threading.Event] = {}

    @contextmanager
    def sending(self, step: BuildStep, inputs: str) -> Iterator[Callable[[], str]]:
        """Yields a function that waits for the images, and returns the common start of their names.

        There is one for each folder, since the engine takes in and hashes an image on a single core.
        """
        prefix = f"{DOWNLOADS}:{inputs[:24]}"
        names = {folder: f"{prefix}-{folder}" for folder in step.folders}
        pool = ThreadPoolExecutor(thread_name_prefix="import")
        imports = [pool.submit(self._import, step, folder, name) for folder, name in names.items()]

        def arrived() -> str:
            for each in imports:
                each.result()
            self.done_with(step)
            return prefix

        try:
            yield arrived
        except Error:
            wait(imports)  # or an image would appear after its removal
            raise
        finally:
            pool.shutdown(wait=False)
            for name in names.values():
                cleanup.remove(self._client, name)

    def done_with(self, step: BuildStep) -> None:
        """Lets the files of the steps above it go."""
        self._event(step).set()

    def _event(self, step: BuildStep) -> threading.Event:
        return self._sent.setdefault(step.name, threading.Event())

    def _import(self, step: BuildStep, folder: str, name: str) -> None:
        cleanup.remove(self._client, name)  # left by a run that was killed
        # The parent's files are needed first. These then travel while it is built, which leaves a core idle.
        if step.parent:
            self._event(step.parent).wait()
        buildkit.import_files(self._client, name, self._as_they_arrive(step, folder))

    def _as_they_arrive(self, step: BuildStep, folder: str) -> Iterator[tuple[str, BinaryIO]]:
        files = {path: file for path, file in step.downloads.items() if path.partition("/")[0] == folder}
        downloads = dict(zip(files, self._fetcher.start(files.values()), strict=True))
        for finished in as_completed(downloads.values()):
            finished.result()
            for path in (path for path, download in downloads.items() if download is finished):
                source = self._fetcher.open(files[path])
                yield path, micromamba_program(source) if path == MICROMAMBA else source
