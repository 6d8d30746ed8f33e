"""When an image was built, and whether it is ours or a user's that was built FROM ours and so has its labels."""

from collections.abc import Sequence

from builder.containers import engine, labels
from builder.containers.image import Image


def ends_elsewhere(history: Sequence[str]) -> bool:
    """`history` is an image's instructions, oldest first. Ours end with our labels, which Podman writes in two."""
    ours = [at for at, line in enumerate(history) if "LABEL " in line and labels.TAG.removesuffix("tag") in line]
    return bool(ours) and ours[-1] < len(history) - 1


def is_derived(client: engine.Client, image: Image) -> bool:
    return ends_elsewhere(_history(client, image, "CreatedBy"))


def is_committed(client: engine.Client, image: Image) -> bool:
    """Whether something other than BuildKit added to what BuildKit made. This needs no labels, which parents lack."""
    by_buildkit = [comment.startswith("buildkit.") for comment in _history(client, image, "Comment")]
    return any(by_buildkit) and not by_buildkit[-1] and not engine.podman_version(client)


def _history(client: engine.Client, image: Image, key: str) -> list[str]:
    with engine.translated_errors():
        history = client.api.history(image.id)  # type: ignore[no-untyped-call]
    return [entry.get(key) or "" for entry in reversed(history)]


def created(client: engine.Client, image: Image) -> str | None:
    with engine.translated_errors():
        time: str | None = client.images.get(image.id).attrs.get("Created")
    return time
