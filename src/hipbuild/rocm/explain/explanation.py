"""From a log to its failures: the facts first, then each cause, and then what it led to."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields

from hipbuild.base import events
from hipbuild.base.redaction import redact
from hipbuild.rocm.explain.blocks import Block, blocks_of
from hipbuild.rocm.explain.clues import with_clues
from hipbuild.rocm.explain.facts import Facts, settle
from hipbuild.rocm.explain.failures import FailureKind, knowledge
from hipbuild.rocm.explain.reading import LogReading, Sighting
from hipbuild.rocm.explain.wording import holds, most_telling, split_cure

_WIDEST_QUOTE = 400
_OF_OWN_BUILDS = {"vendor": "amd", "installer": "hipbuild"}


@dataclass(frozen=True, kw_only=True)
class Cause:
    """A known failure in a log, with its reason and its cure."""

    kind: str
    line: int
    text: str
    cause: str
    cure: str
    command: str | None
    """The command that the cure ends with, ready for a shell."""
    follows: str | None
    """The kind, elsewhere in the log, that led to this one."""

    @property
    def advice(self) -> str:
        """The cure, up to its command."""
        return split_cure(self.cure)[0]


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """The facts of a log, its known failures with the root cause first, and its first error."""

    facts: Facts
    causes: list[Cause]
    error_line: int | None
    excerpt: str
    """The first error, known or not; or else the log's end."""

    @property
    def covers_first_error(self) -> bool:
        """Whether a known failure shows in the lines of the first error."""
        first = self.error_line or 0
        return any(0 <= cause.line - first <= self.excerpt.count("\n") for cause in self.causes)


@dataclass(frozen=True)
class _Finding:
    kind: FailureKind
    first_line: int
    sighting: Sighting
    clues: dict[str, str]


def explain_log(
    log: io.BufferedReader, name: str, size: int | None = None, *, is_own_build: bool = False
) -> Explanation:
    """Explain `log` from its present position on, and close it.

    The cures for a build of hipbuild's own speak of its recipe and its settings.
    """

    def blocks() -> Iterator[Block]:
        done = 0
        with events.task(f"reading {name}", "bytes") as advance:
            for block in blocks_of(log, name):
                yield block
                if not block.is_rejoined:
                    done += block.end - block.start
                    advance(min(done, size or done), size)

    return _explain(blocks(), is_own_build=is_own_build)


def explain_text(text: str, *, is_own_build: bool = False) -> Explanation:
    """Explain a program's output."""
    log = io.BytesIO(text.encode(errors="replace"))
    return _explain(blocks_of(io.BufferedReader(log), "the output"), is_own_build=is_own_build)


def _explain(blocks: Iterable[Block], *, is_own_build: bool) -> Explanation:
    reading = LogReading()
    for block in blocks:
        reading.feed(block)
    facts = settle(reading.facts())
    if is_own_build:
        facts |= _OF_OWN_BUILDS
    findings = sorted(
        _findings(reading, facts), key=lambda each: (each.kind.broad, each.first_line)
    )
    kinds = {finding.kind.kind for finding in findings}
    causes = [_cause(finding, kinds) for finding in findings]
    if findings and "package" in findings[0].clues:
        facts.setdefault("package", findings[0].clues["package"])
    return Explanation(
        facts=Facts(**{field.name: facts.get(field.name) for field in fields(Facts)}),
        causes=list(_in_order(causes, None)),
        error_line=reading.first_error.line,
        excerpt=redact(reading.first_error.text),
    )


def _findings(reading: LogReading, facts: Mapping[str, str]) -> list[_Finding]:
    """Return the kinds that the log shows and that its facts allow. A line counts for one kind."""
    vendor = facts.get("vendor")
    findings: list[_Finding] = []
    taken: set[tuple[int, str]] = set()
    for kind in sorted(knowledge().failure, key=lambda kind: kind.broad):
        if vendor not in (None, "amd") and not kind.any_vendor:
            continue
        sightings = reading.sightings_of(kind, shows_rocm=vendor == "amd")
        free = [each for each in sightings if (each.line, each.text) not in taken]
        if free and (finding := _finding(kind, free, facts)):
            findings.append(finding)
            taken |= {(each.line, each.text) for each in free}
    kinds = {finding.kind.kind for finding in findings}
    return [finding for finding in findings if kinds.isdisjoint(finding.kind.ruled_out_by)]


def _finding(
    kind: FailureKind, sightings: Sequence[Sighting], facts: Mapping[str, str]
) -> _Finding | None:
    earliest = min(sightings, key=lambda each: each.line)
    telling = next((each for each in sightings if each.values), earliest)
    nearby = {"package": telling.package} if telling.package else {}
    clues = with_clues({**facts, **nearby, **telling.values})
    is_wanted = all(holds(condition, clues) for condition in kind.when)
    is_ruled_out = any(holds(condition, clues) for condition in kind.ruled_out_by)
    return _Finding(kind, earliest.line, telling, clues) if is_wanted and not is_ruled_out else None


def _cause(finding: _Finding, kinds: set[str]) -> Cause:
    cure = most_telling(finding.kind.cure, finding.clues)
    return Cause(
        kind=finding.kind.kind,
        line=finding.sighting.line,
        text=redact(finding.sighting.text)[:_WIDEST_QUOTE],
        cause=most_telling(finding.kind.cause, finding.clues),
        cure=cure,
        command=split_cure(cure)[1],
        follows=next((kind for kind in finding.kind.follows if kind in kinds), None),
    )


def _in_order(causes: Sequence[Cause], following: str | None) -> Iterator[Cause]:
    for cause in causes:
        if cause.follows == following:
            yield cause
            yield from _in_order(causes, cause.kind)
