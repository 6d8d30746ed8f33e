"""conda's way to name a package, as in `numpy=1.19.2=py38h54aff64_0`."""

import re

from builder.errors import BadInput
from builder.matrix import companions
from builder.matrix.programs import specifier
from builder.matrix.wishes import Line, Unmet, Wishes
from builder.project.reading import lines

# As `conda list --export` writes them. pip has no single `=`.
_LISTED = re.compile(r"\w[\w.-]*=[^=\s;]+(=[^=\s]+)?")
# Their packages are those of conda-forge and the public index, under the same names.
_PUBLIC = re.compile(r"(.*/)?(conda-forge|(no)?defaults|anaconda|main|free|msys2|nvidia|pytorch|apple|intel)(/.*)?")


def is_listed(text: str) -> bool:
    return bool(_LISTED.fullmatch(text))


def is_public(channel: str) -> bool:
    return bool(_PUBLIC.fullmatch(channel)) and ("://" not in channel or ".anaconda." in channel)


def parse(text: str, place: str) -> tuple[str, str, str, str]:
    """The name, version, build and channel."""
    import rattler  # slow to load
    from rattler.exceptions import InvalidMatchSpecError

    channel, _, rest = text.rpartition("::")
    if found := re.search(r"\bchannel=([^,\]]+)", rest):
        channel = found[1].strip("'\"")
    try:
        spec = None if "://" in rest else rattler.MatchSpec(rest)
    except InvalidMatchSpecError:
        spec = None
    if spec is None:
        raise BadInput(f"{place} is not a conda package. Write it like ffmpeg or numpy=1.26.")
    return str(spec.name.normalized), spec.version or "", spec.build or "", channel


def program(text: str, place: str) -> Line:
    name, version, build, channel = parse(text, place)
    if channel not in ("", "conda-forge"):
        raise BadInput(f"{place} names a channel for {name}, and only conda-forge is read. Leave the channel out.")
    return Line(text=f"{name} {version or '*' * bool(build)} {build}".strip(), place=place)


def add(wishes: Wishes, text: str, place: str, *, exported: bool = False) -> None:
    """A build string belongs to one system, and shows that the list was exported."""
    name, version, build, channel = parse(text, place)
    if channel and not is_public(channel) and not companions.CUDA.fullmatch(name):
        instead = "takes the public package of that name"
        wishes.unmet.append(Unmet(line=Line(text=name, place=place), why="its channel is not read", instead=instead))
    if build == "pypi_0":  # conda lists what pip installed like this
        wishes.packages.append(Line(text=str(lines.parse(name + version, place)), place=place, listed=True))
    elif name == "python":
        if version:
            lines.python(wishes, specifier(version), place)
    elif name != "pip":  # which every image has
        wishes.conda.append(Line(text=f"{name} {version}".strip(), place=place, listed=exported or bool(build)))
