"""Build a step and whatever it stands on. Each image is built once, however many threads and runs ask for it."""

from collections.abc import Callable
from pathlib import Path

from builder.build import buildkit, buildkit_cache, cleanup, parents
from builder.build.base import Base
from builder.build.downloads import Downloads
from builder.build.names import PARENTS, reference
from builder.build.step import BuildStep
from builder.checks.evidence import CHECKS_VERSION
from builder.containers import engine, labels
from builder.containers.image import Image
from builder.errors import BadInput, Failed
from builder.lock.fetch import Fetcher
from builder.system import console
from builder.system.mutex import exclusive


class Builder:
    def __init__(self, client: engine.Client, fetcher: Fetcher, share_parents: str | None = None) -> None:
        self._share_parents = share_parents
        self._client = client
        self._fetcher = fetcher
        self._downloads = Downloads(client, fetcher)
        # A stack that failed once would fail again for each of its cells. What was only unavailable may be back.
        self._failed: dict[str, Failed] = {}
        self.made: set[str] = set()

    def current(self, step: BuildStep, base: Base) -> Image | None:
        image = engine.find_image(self._client, reference(step, base))
        if not image or image.labels.get(labels.INPUTS) != step.inputs(base.image.identity):
            return None
        return image if cleanup.is_ours(self._client, image) else None

    def missing(self, step: BuildStep | None, base: Base) -> list[BuildStep]:
        """The steps to build, in order."""
        if step is None or self.current(step, base):
            return []
        steps = [*self.missing(step.tools, base), *self.missing(step.parent, base), step]
        return list({step.name: step for step in steps}.values())

    def start_downloads(self, step: BuildStep, base: Base) -> None:
        for needed in self.missing(step, base):
            self._fetcher.start(sorted(needed.downloads.values(), key=lambda file: -file.size))

    def build(self, step: BuildStep, base: Base, log: Path, meanwhile: Callable[[], None] | None = None) -> Image:
        """`meanwhile` is called once this image needs no more downloads."""
        for needed in self.missing(step, base):
            self._replaced(reference(needed, base))
        shared = [link for link in step.chain() if link.kind in ("stack", "shared")]
        if self._share_parents:
            for link in shared:
                with exclusive(inputs := link.inputs(base.image.identity)):
                    if not self.current(link, base):
                        parents.pull(self._client, self._share_parents, reference(link, base), inputs)
        if not self.current(step, base):
            engine.require_builder(self._client)
        self.start_downloads(step, base)
        image = self._ensure(step, base, log, meanwhile)
        if self._share_parents:
            for link in shared:
                parents.push(self._client, self._share_parents, self._ensure(link, base, log))
        return image

    def _ensure(self, step: BuildStep, base: Base, log: Path, meanwhile: Callable[[], None] | None = None) -> Image:
        inputs = step.inputs(base.image.identity)
        try:
            with exclusive(inputs):
                if inputs in self._failed:
                    raise self._failed[inputs]
                try:
                    with engine.translated_errors():
                        return self.current(step, base) or self._make(step, base, inputs, log, meanwhile)
                except Failed as error:
                    self._failed[inputs] = error
                    raise
        finally:
            self._downloads.done_with(step)

    def _make(self, step: BuildStep, base: Base, inputs: str, log: Path, meanwhile: Callable[[], None] | None) -> Image:
        name = reference(step, base)
        # A job cannot read its image's labels. This tells it which build of the cell it runs in.
        stamp = {"tf-gpu/build": inputs.encode()} if step.kind == "cell" else {}
        with self._downloads.sending(step, inputs) as arrived:
            if step.parent:
                arguments = {
                    "PARENT": self._ensure(step.parent, base, log, None if step.downloads else meanwhile).reference
                }
            else:
                arguments = {"BASE": self._name_base(base)}
            if step.tools:
                arguments["TOOLS"] = self._ensure(step.tools, base, log).reference
            arguments["DOWNLOADS"] = arrived()
            if meanwhile:
                meanwhile()
            replaced = self._replaced(name)  # again, as the downloads may have taken minutes
            with buildkit_cache.noted(self._client), console.step(step.name, "build"):
                buildkit.build(
                    self._client,
                    reference=name,
                    context={"Dockerfile": step.dockerfile.encode(), **step.context, **stamp},
                    arguments=arguments,
                    image_labels=base.labels
                    | {labels.KIND: step.kind, labels.INPUTS: inputs, labels.RECIPE: step.recipe}
                    | ({labels.CHECKS: str(CHECKS_VERSION)} if stamp else {}),
                    log=log,
                )
        self.made.add(step.name)
        image = self.current(step, base)
        if image is None:
            raise Failed(f"{name} was changed or removed while it was being built. Run again.")
        if replaced and replaced.id != image.id:
            cleanup.drop_if_untagged(self._client, replaced)
        return image

    def _replaced(self, name: str) -> Image | None:
        """Our earlier image of this name. Raises if a user's image would lose its only name."""
        image = engine.find_image(self._client, name)
        if image is None or cleanup.is_ours(self._client, image):
            return image
        if len(self._client.images.get(image.id).tags) < 2:
            raise BadInput(
                f"Nothing was built, as {name} is an image that this tool did not make, and it would be lost. "
                f"Give it a name of its own with `docker tag {name} NAME`, or remove it with `docker rmi {name}`."
            )
        return None

    def _name_base(self, base: Base) -> str:
        """FROM cannot take an image ID, and the user's tag could move during the build."""
        tag = f"base-{base.image.identity.removeprefix('sha256:')[:12]}"
        self._replaced(f"{PARENTS}:{tag}")
        self._client.api.tag(base.image.id, PARENTS, tag)
        return f"{PARENTS}:{tag}"
