"""From a log to its failures: each cause first, and then what it led to."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from hipbuild.base import events
from hipbuild.base.errors import InputError
from hipbuild.base.redaction import redact
from hipbuild.binaries.needs import Needs, belongs_to
from hipbuild.explain.blocks import Block, blocks_of
from hipbuild.explain.failures import FailureKind, Sighting, find_sign, knowledge
from hipbuild.explain.first_error import FirstError
from hipbuild.gfx.catalog import describe, is_integrated, is_listed
from hipbuild.gfx.compatibility import sibling_of
from hipbuild.gfx.hints import suggest_target
from hipbuild.gfx.parse import parse_targets
from hipbuild.gfx.target import Target, names_of

_WIDEST_QUOTE = 400


@dataclass(frozen=True, kw_only=True)
class Cause:
    """A known failure in a log, with its reason and its cure."""

    kind: str
    line: int
    text: str
    cause: str
    cure: str
    follows: str | None
    """The kind, elsewhere in the log, that led to this one."""


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """The known failures in a log, and its first error."""

    causes: list[Cause]
    error_line: int | None
    excerpt: str
    """The first error, known or not; or else the log's end."""


def explain_log(log: io.BufferedReader, name: str, size: int | None = None) -> Explanation:
    """Explain `log` from its present position on, and close it."""

    def blocks() -> Iterator[Block]:
        done = 0
        with events.task(f"reading {name}", "bytes") as advance:
            for block in blocks_of(log, name):
                yield block
                done = log.tell() if size else done + len(block.text)
                advance(done, size)

    return _explain(blocks())


def explain_text(text: str) -> Explanation:
    """Explain a program's output."""
    log = io.BytesIO(text.encode(errors="replace"))
    return _explain(blocks_of(io.BufferedReader(log), "the output"))


def _explain(blocks: Iterable[Block]) -> Explanation:
    table, first_error = knowledge(), FirstError()
    signs: dict[str, str | None] = dict.fromkeys(table.gpu_signs)
    signs |= {sign: failure.unless for failure in table.failure for sign in failure.signs}
    seen: dict[str, Sighting] = {}
    for block in blocks:
        first_error.feed(block)
        for sign in signs.keys() - seen.keys():
            if sighting := find_sign(sign, block, unless=signs[sign]):
                seen[sign] = sighting
    gpu = _likely_gpu({seen[sign].values["target"] for sign in table.gpu_signs if sign in seen})
    found = {}
    for failure in table.failure:
        if sightings := [seen[sign] for sign in failure.signs if sign in seen]:
            earliest = min(sightings, key=lambda each: each.line)
            found[failure] = next((each for each in sightings if each.values), earliest)
    kinds = {failure.kind for failure in found}
    causes = [
        _cause(failure, sighting, gpu, kinds)
        for failure, sighting in found.items()
        if kinds.isdisjoint(failure.ruled_out_by)
    ]
    return Explanation(
        causes=list(_in_order(sorted(causes, key=lambda cause: cause.line), None)),
        error_line=first_error.line,
        excerpt=redact(first_error.text),
    )


def _likely_gpu(targets: set[str]) -> dict[str, str]:
    # Of a card and an integrated GPU, it is the latter that nobody has built for.
    likely = {target for target in targets if is_integrated(target)} or targets
    return {"target": likely.pop()} if len(likely) == 1 else {}


def _cause(
    failure: FailureKind, sighting: Sighting, gpu: Mapping[str, str], kinds: set[str]
) -> Cause:
    clues = _with_clues({**gpu, **sighting.values})
    return Cause(
        kind=failure.kind,
        line=sighting.line,
        text=redact(sighting.text)[:_WIDEST_QUOTE],
        cause=_most_telling(failure.cause, clues),
        cure=_most_telling(failure.cure, clues),
        follows=next((kind for kind in failure.follows if kind in kinds), None),
    )


def _most_telling(wordings: Sequence[str], clues: Mapping[str, str]) -> str:
    for wording in wordings[:-1]:
        with suppress(KeyError):
            return wording.format_map(clues)
    return wordings[-1].format_map(clues)


def _in_order(causes: Sequence[Cause], following: str | None) -> Iterator[Cause]:
    for cause in causes:
        if cause.follows == following:
            yield cause
            yield from _in_order(causes, cause.kind)


def _with_clues(values: Mapping[str, str]) -> dict[str, str]:
    clues = dict(values)
    if "target" in values:
        clues.update(_clues_of_target(values["target"]))
    if "library" in values:
        clues.update(_clues_of_library(values["library"]))
    if "asked" in values:
        clues.update(_clues_of_refused(values["asked"]))
    return clues


def _clues_of_refused(asked: str) -> Iterator[tuple[str, str]]:
    try:
        targets = parse_targets([asked])
    except InputError as error:
        yield "correction", error.hint
        return
    if len(targets) > 1:
        yield "several", names_of(targets)
    elif targets and is_listed(targets[0].processor):
        yield "new_gpu", describe(asked)
    else:
        yield "guess", suggest_target(asked)


def _clues_of_target(name: str) -> Iterator[tuple[str, str]]:
    yield "gpu", describe(name)
    if is_integrated(name):
        yield "integrated", name
    if sibling := sibling_of(Target(name)):
        yield from (("sibling", str(sibling.target)), ("override", sibling.setting))


def _clues_of_library(name: str) -> Iterator[tuple[str, str]]:
    for major in Needs(libraries=(name,)).hip_majors:
        yield "hip_major", str(major)
    if belongs_to("rocm", name):
        yield "rocm_library", name
    elif belongs_to("other-gpus", name):
        yield "foreign_library", name
    elif belongs_to("torch", name):
        yield "torch_library", name
