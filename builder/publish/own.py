"""A user's own image, built FROM one of ours. It passes the same gate, under a tag that no cell can have."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields

from builder.containers import labels
from builder.containers.registry.reference import DOCKER_HUB, parse_reference
from builder.errors import BadInput
from builder.matrix import model
from builder.matrix.model import Cell, Matrix
from builder.publish import tags

_RESERVED = re.compile(r"^(\d|(latest|candidate|parent|sha256)(-|$))|-(standin|sha-[0-9a-f]{12})$")
# A tag has up to 128 characters, and the permanent one of an image on a stand-in adds 25.
_LONGEST = 103


@dataclass(frozen=True, kw_only=True)
class OwnImage(Cell):
    """Takes the place of a cell. It claims the GPUs that its parent does."""

    own_tag: str
    reference: str
    name: str  # in one spelling. For a candidate, it is the name under which that was staged.

    @property
    def tag(self) -> str:
        return self.own_tag

    @property
    def local_image(self) -> str:
        return self.reference

    @property
    def customised(self) -> bool:
        return True


def tag_of(reference: str) -> str:
    """From team/my-model:v1 to my-model-v1. The name of its candidate gives the same."""
    parsed = parse_reference(reference)
    name, version = parsed.repository.path.rpartition("/")[2], parsed.tag or "latest"
    staged = names_candidate(reference)
    tag = version.removeprefix("candidate-") if staged else f"{name}-{version}"
    if parsed.digest:
        problem = "is named by a digest"
    elif _RESERVED.search(tag) or (name == model.LOCAL_REPOSITORY and not staged):
        problem = "could be taken for one of this tool's images"
    elif len(tag) > _LONGEST:
        problem = f"would get a tag of over {_LONGEST} characters"
    else:
        return tag
    raise BadInput(f"--image {reference} {problem}. Give it a name of your own: `docker tag {reference} my-model:v1`.")


def names_candidate(reference: str) -> bool:
    return parse_reference(reference).selector.startswith("candidate-")


def name_of(reference: str) -> str:
    """Podman puts localhost/ before the name that Docker takes to be on its hub."""
    parsed = parse_reference(reference.removeprefix("localhost/"))
    return f"{parsed.repository}:{parsed.selector}".removeprefix(f"{DOCKER_HUB}/").removeprefix("library/")


def longer_name(reference: str) -> str:
    """One that gives another tag: from speech/trainer:v1 to speech-trainer:v1."""
    *above, last = name_of(reference).split("/")
    return f"{above[-1] if above and above[-1].isalpha() else 'my'}-{last}"


def as_cell(matrix: Matrix, reference: str, image_labels: Mapping[str, str]) -> OwnImage:
    if not (parent_tag := image_labels.get(labels.TAG)):
        raise BadInput(f"{reference} was not built FROM an image of this tool. Start its Dockerfile with one.")
    if not (parent := tags.find_cell(matrix, parent_tag)):
        raise BadInput(
            f"{reference} was built FROM {parent_tag}, which {matrix.path} does not list. Give --matrix one that does."
        )
    inherited = {field.name: getattr(parent, field.name) for field in fields(Cell)}
    return OwnImage(**inherited, own_tag=tag_of(reference), reference=reference, name=name_of(reference))
