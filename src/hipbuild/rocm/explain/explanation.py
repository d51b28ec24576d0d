"""Explain a log: find the known failures in it, and order them by cause and effect."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields

from hipbuild.base import events
from hipbuild.base.redaction import redact
from hipbuild.rocm.explain.blocks import Block, read_blocks
from hipbuild.rocm.explain.facts import Facts, resolve_facts
from hipbuild.rocm.explain.scanner import MAX_QUOTE_LENGTH, LogScanner, Occurrence
from hipbuild.rocm.explain.tables import FailureKind, load_tables
from hipbuild.rocm.explain.templates import is_true, render, render_fix, split_command
from hipbuild.rocm.explain.variables import with_derived

_OWN_BUILD_FACTS = {"vendor": "amd", "installer": "hipbuild", "os": "linux"}


@dataclass(frozen=True, kw_only=True)
class Cause:
    """A known failure in a log, with its cause and its fix. The field names are JSON keys."""

    kind: str
    line: int
    text: str
    cause: str
    cure: str
    """The suggested fix, as text for the user. It may end with a shell command."""
    command: str | None
    """The shell command that ends the suggested fix, if any, ready to paste."""
    follows: str | None
    """The `kind` of another failure in the same log that caused this failure, if any."""

    @property
    def advice(self) -> str:
        """The text of the suggested fix, without the shell command at its end."""
        return split_command(self.cure)[0]


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """The result of analyzing a log.

    It has what the log shows about the machine, the known failures (root cause first), and the
    log's first error.
    """

    facts: Facts
    causes: list[Cause]
    error_line: int | None
    excerpt: str
    """The lines of the log's first error, or the log's last lines if it has no error."""

    @property
    def covers_first_error(self) -> bool:
        """Whether a known failure was recognized within the lines of the log's first error."""
        first = self.error_line or 0
        return any(0 <= cause.line - first <= self.excerpt.count("\n") for cause in self.causes)


@dataclass(frozen=True)
class _Finding:
    kind: FailureKind
    first_line: int
    occurrence: Occurrence
    variables: dict[str, str]


def explain_log(
    log: io.BufferedReader, name: str, size: int | None = None, *, is_own_build: bool = False
) -> Explanation:
    """Find the known failures in `log`, reading from its current position, and close it.

    Set `is_own_build` if the log comes from a hipbuild build. The suggested fixes then refer to the
    recipe and to hipbuild's flags.
    """

    def blocks() -> Iterator[Block]:
        done = 0
        with events.task(f"reading {name}", "bytes") as advance:
            for block in read_blocks(log, name):
                yield block
                if not block.is_rejoined:
                    done += block.end - block.start
                    advance(min(done, size or done), size)

    return _explain(blocks(), is_own_build=is_own_build)


def explain_text(text: str, *, is_own_build: bool = False) -> Explanation:
    """Find the known failures in a program's output, as `explain_log` does for a file."""
    log = io.BytesIO(text.encode(errors="replace"))
    return _explain(read_blocks(io.BufferedReader(log), "the output"), is_own_build=is_own_build)


def _explain(blocks: Iterable[Block], *, is_own_build: bool) -> Explanation:
    scanner = LogScanner()
    for block in blocks:
        scanner.feed(block)
    facts = resolve_facts(scanner.facts())
    if is_own_build:
        facts |= _OWN_BUILD_FACTS
    findings = _findings(scanner, facts)
    findings.sort(key=lambda finding: (finding.kind.broad, finding.first_line))
    kinds = {finding.kind.kind for finding in findings}
    causes = [_cause(finding, kinds) for finding in findings]
    if findings and "package" in findings[0].variables:
        facts.setdefault("package", findings[0].variables["package"])
    return Explanation(
        facts=Facts(**{field.name: facts.get(field.name) for field in fields(Facts)}),
        causes=list(_causes_before_effects(causes, None)),
        error_line=scanner.first_error.line,
        excerpt=redact(scanner.first_error.text),
    )


def _findings(scanner: LogScanner, facts: Mapping[str, str]) -> list[_Finding]:
    """Return the known failures whose patterns match the log and whose conditions hold.

    If several kinds of failure match one line, the kind listed first in the data files wins, except
    that kinds marked `broad` are tried last.
    """
    vendor = facts.get("vendor")
    findings: list[_Finding] = []
    claimed: set[tuple[int, str]] = set()
    for kind in sorted(load_tables().failure, key=lambda kind: kind.broad):
        if vendor not in (None, "amd") and not kind.any_vendor:
            continue
        occurrences = scanner.occurrences_of(kind, shows_rocm=vendor == "amd")
        unclaimed = [each for each in occurrences if (each.line, each.text) not in claimed]
        if unclaimed and (finding := _finding(kind, unclaimed, facts)):
            findings.append(finding)
            claimed |= {(each.line, each.text) for each in unclaimed}
    kinds = {finding.kind.kind for finding in findings}
    return [finding for finding in findings if kinds.isdisjoint(finding.kind.ruled_out_by)]


def _finding(
    kind: FailureKind, occurrences: Sequence[Occurrence], facts: Mapping[str, str]
) -> _Finding | None:
    """Combine the pattern matches of one kind of failure into a finding.

    Return None if the kind's `when` or `ruled_out_by` conditions exclude it for this log.
    """
    earliest = min(occurrences, key=lambda occurrence: occurrence.line)
    most_specific = next((each for each in occurrences if each.values), earliest)
    nearby = {"package": most_specific.package} if most_specific.package else {}
    variables = with_derived({**facts, **nearby, **most_specific.values})
    is_met = all(is_true(condition, variables) for condition in kind.when)
    if not is_met or any(is_true(condition, variables) for condition in kind.ruled_out_by):
        return None
    return _Finding(kind, earliest.line, most_specific, variables)


def _cause(finding: _Finding, kinds: set[str]) -> Cause:
    kind, variables = finding.kind, finding.variables
    cause = render(kind.cause, variables)
    fix = render_fix(kind.fix, variables)
    if kind.nvidia_fix and "vendor" not in variables:
        nvidia_fix = render_fix([kind.nvidia_fix], variables)
        cause = f"the log does not show the GPU's vendor. If it is AMD, {cause}"
        fix = f"with an NVIDIA GPU, {nvidia_fix}. With an AMD GPU, {fix}"
    return Cause(
        kind=kind.kind,
        line=finding.occurrence.line,
        text=redact(finding.occurrence.text)[:MAX_QUOTE_LENGTH],
        cause=cause,
        cure=fix,
        command=split_command(fix)[1],
        follows=next((other for other in kind.follows if other in kinds), None),
    )


def _causes_before_effects(causes: Sequence[Cause], parent: str | None) -> Iterator[Cause]:
    for cause in causes:
        if cause.follows == parent:
            yield cause
            yield from _causes_before_effects(causes, cause.kind)
