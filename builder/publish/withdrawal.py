"""Take a release back. The withdrawal is attached first, so a run that is cut off leaves nothing that looks sound."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from builder.checks.evidence import is_digest
from builder.containers import labels
from builder.containers.registry import images
from builder.containers.registry.client import Registry
from builder.containers.registry.images import RemoteImage
from builder.containers.registry.reference import Reference
from builder.errors import BadInput
from builder.gate import decisions, proof
from builder.gate.dossier import Dossier
from builder.gate.proof import Proof
from builder.matrix.model import Matrix, version
from builder.publish import history, taggings, tags
from builder.publish.history import History


@dataclass(frozen=True, kw_only=True)
class Withdrawal:
    """The object that `--json` prints."""

    reference: str  # REPO@DIGEST
    digest: str
    withdrawn: bool
    moved: dict[str, str] = field(default_factory=dict)  # each tag, and the REPO@DIGEST that has it now
    deleted: list[str] = field(default_factory=list)
    remaining: list[str] = field(default_factory=list)  # tags that still point at it, but for the fixed ones
    notes: list[str] = field(default_factory=list)


class Withdrawals:
    """Which image may have an alias is read from the registry, not from the matrix, which may have been trimmed."""

    def __init__(self, registry: Registry, matrix: Matrix) -> None:
        self._registry, self._matrix, self._history = registry, matrix, History(registry)
        self._newest: dict[str, RemoteImage | None] = {}

    def withdraw(self, named: Reference, reason: str) -> Withdrawal:
        tag = None if named.digest else named.selector
        found, notes = self._meant(named, reason)
        image, names = found.image, self._names(found.image)
        new = []
        if not any(each.reason == reason and tag in (None, each.tag) for each in found.verdict.withdrawals):
            new.append(decisions.make("withdrawal", image.identity, self._registry.now(), reason=reason, tag=tag))
        forms = self._record(image, new)

        done = Withdrawal(reference=image.reference, digest=image.digest, withdrawn=True, notes=notes)
        movable = {each: name for name in names for each in (name, *tags.possible_aliases(name))}
        fallbacks = {each: self._fallback(each, name) for each, name in movable.items() if self._has(each, image)}
        # Noted before any tag moves, so that none can lead a later withdrawal to a sound image unawares.
        for form in () if found.verdict.withdrawals else forms:
            taggings.note(self._registry, form, *fallbacks, withdrawn=form.digest)
        for earlier in {each.digest: each for each in fallbacks.values() if each}.values():
            coming = (each for each, to in fallbacks.items() if to and to.digest == earlier.digest)
            taggings.note(self._registry, earlier, *coming, withdrawn=image.digest)
        # The tag that was named goes last, so that until then it leads a second run to this image.
        for each in sorted(fallbacks, key=lambda each: each == tag):
            with self._registry.exclusive(each):
                if not self._has(each, image):
                    continue
                if fallback := fallbacks[each]:
                    self._registry.tag(each, fallback.manifest)
                    done.moved[each] = fallback.reference
                else:
                    (done.deleted if self._registry.delete_tag(each) else done.remaining).append(each)
        # Someone else set these, so they are not ours to move.
        others = dict.fromkeys([*self._history.foreign, *([tag] if tag and not tags.is_fixed(tag) else [])])
        digests = {form.digest for form in forms}
        done.remaining.extend(it for it in others if it not in movable and self._registry.digest_of(it) in digests)
        return done

    def undo(self, named: Reference, reason: str) -> Withdrawal:
        """Moves no tag: that is for `publish`."""
        found, notes = self._meant(named, None)
        image, keys = found.image, [each.key for each in found.verdict.withdrawals]
        undo = decisions.make("undo", image.identity, self._registry.now(), reason=reason, overrules=keys)
        if not keys:
            notes.append("No withdrawal of it stood. A withdrawn image may have lost its tags, so name it by digest.")
        self._record(image, [undo] if keys else [])
        return Withdrawal(reference=image.reference, digest=image.digest, withdrawn=False, notes=notes)

    def _meant(self, named: Reference, reason: str | None) -> tuple[Proof, list[str]]:
        """A tag that an earlier run has moved must not lead the same command on to the release before."""
        image = images.find(self._registry, named.selector)
        current = self._known(image) if image else None
        if not (named.digest or (current and current.verdict.withdrawals)):
            tag, left = named.selector, list(self._left(named.selector, current))
            standing = [(each, found) for found in left for each in found.verdict.withdrawals]
            if same := [(each, found) for each, found in standing if each.tag == tag and reason in (None, each.reason)]:
                note = f"{tag} meant this image when it was withdrawn. To name another, give its digest."
                return max(same, key=lambda pair: pair[0].date)[1], [note]
            if standing or (left and reason):
                choices = dict.fromkeys(f"{found.image.reference}, which had the tag" for found in left)
                choices |= {f"{current.image.reference}, which has it now": None} if current else {}
                problem = f"A withdrawal has {'moved' if current else 'deleted'} {tag}. Name the image by its digest:"
                raise BadInput("\n  ".join([problem, *choices]))
        if current is None:
            raise BadInput(f"{named.repository} has no {named.selector}. Check the name.")
        if labels.TAG not in current.image.labels:
            raise BadInput(f"This tool did not build {current.image.reference}. Check the name.")
        return current, []

    def _left(self, tag: str, current: Proof | None) -> Iterator[Proof]:
        """The images from which a withdrawal took the tag."""
        if current:
            noted = {each.withdrawn for each in taggings.of(self._registry, current.image) if tag in each.tags}
            gone = sorted(digest for digest in noted - {current.image.digest} if digest and is_digest(digest))
            yield from (self._known(image) for digest in gone if (image := images.find(self._registry, digest)))
        names = self._names(current.image) if current else []
        held = tags.parse(current.image.labels.get(labels.TAG, "")) if current else None
        for name in self._history.permanent:
            parsed = tags.parse(name)
            newer = not current or (held and parsed and version(parsed.tf) > version(held.tf))
            if tag in (name, *tags.possible_aliases(name)) and (newer or name in names):
                releases = map(self._known, self._history.of(name))
                yield from (each for each in releases if self._gave_way(each, current, same_cell=name in names))

    def _gave_way(self, found: Proof, current: Proof | None, *, same_cell: bool) -> bool:
        """Whether its withdrawal took the tag, where the tag's holder has no note of that."""
        if not (withdrawals := found.verdict.withdrawals):
            return False
        if current is None:
            return True
        if any(each.withdrawn == found.image.digest for each in taggings.of(self._registry, found.image)):
            return False
        # It was withdrawn before there were notes, so the order of events must tell.
        if same_cell:
            return history.order(found) > history.order(current)
        return withdrawals[-1].date >= history.released_at(current)

    def _record(self, image: RemoteImage, new: list[decisions.Decision]) -> list[RemoteImage]:
        """On each digest that the image has here. Returns those forms of it."""
        released = (each for name in self._names(image) for each in self._history.of(name, but=image))
        same = [image, *(each for each in released if each.identity == image.identity)]
        for each in same:
            proof.update(self._registry, each, tags.cell_of(self._matrix, each.labels), Dossier(decisions=tuple(new)))
        return same

    def _fallback(self, tag: str, name: str) -> RemoteImage | None:
        """The newest release that may have the tag and is still verified."""
        parsed, cells = tags.parse(name), {}
        if parsed and tag in (parsed.minor + parsed.suffix, "latest" + parsed.suffix):
            # The tag of a whole TensorFlow release, such as 2.16.1, shows which of its cells is the default.
            for other in filter(None, map(tags.parse, self._history.permanent)):
                if other.suffix == parsed.suffix and tag in tags.possible_aliases(other.tag):
                    cells[other.tf] = other.tf + other.suffix
        for tf in sorted(cells, key=version, reverse=True):
            holder = None if parsed and tf == parsed.tf else images.find(self._registry, cells[tf])
            default = name if parsed and tf == parsed.tf else holder and holder.labels.get(labels.TAG)
            if default and (found := self._newest_verified(default)):
                return found
        return self._newest_verified(name)

    def _newest_verified(self, name: str) -> RemoteImage | None:
        if name not in self._newest:
            verified = (found for found in map(self._known, self._history.of(name)) if found.verdict.verified)
            best = max(verified, key=history.order, default=None)
            if best:  # so that all who inspect it see what this machine does
                proof.update(self._registry, best.image, tags.cell_of(self._matrix, best.image.labels))
            self._newest[name] = best.image if best else None
        return self._newest[name]

    def _names(self, image: RemoteImage) -> list[str]:
        """Its release tags. Another digest of the same image may have been the one that was released."""
        built_as = "" if image.derived else image.labels.get(labels.TAG, "")
        own = [built_as + "-standin" * image.standin] if tags.parse(built_as) else []
        if not own:
            noted = (each for each in taggings.of(self._registry, image) if each.name)
            own = [tag + "-standin" * image.standin for each in noted for tag in each.tags]
        return list(dict.fromkeys([*self._history.names_of(image), *own]))

    def _has(self, tag: str, image: RemoteImage) -> bool:
        holder = images.find(self._registry, tag)
        return holder is not None and holder.identity == image.identity

    def _known(self, image: RemoteImage) -> Proof:
        return proof.as_known_here(self._registry, image, tags.cell_of(self._matrix, image.labels))
