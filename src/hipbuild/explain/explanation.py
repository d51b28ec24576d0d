"""From a log to its failures: each cause first, and then what it led to."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from hipbuild.base import events
from hipbuild.base.redaction import redact
from hipbuild.explain.blocks import Block, blocks_of
from hipbuild.explain.clues import with_clues
from hipbuild.explain.failures import FailureKind, Sighting, knowledge, sign_for
from hipbuild.explain.first_error import FirstError
from hipbuild.gfx.catalog import is_integrated

_WIDEST_QUOTE = 400


@dataclass(frozen=True, kw_only=True)
class Cause:
    kind: str
    line: int
    text: str
    cause: str
    cure: str
    follows: str | None
    """The kind, elsewhere in the log, that led to this one."""


@dataclass(frozen=True, kw_only=True)
class Explanation:
    causes: list[Cause]
    error_line: int | None
    excerpt: str
    """The first error, known or not; or else the log's end."""


def explain_log(log: io.BufferedReader, name: str, size: int | None = None) -> Explanation:
    """From the present place in `log` on. It is closed afterwards."""

    def blocks() -> Iterator[Block]:
        done = 0
        with events.task(f"reading {name}", "bytes") as advance:
            for block in blocks_of(log, name):
                yield block
                done = log.tell() if size else done + len(block.text)
                advance(done, size)

    return _explain(blocks())


def explain_text(text: str) -> Explanation:
    return _explain(
        blocks_of(io.BufferedReader(io.BytesIO(text.encode(errors="replace"))), "the output")
    )


def _explain(blocks: Iterable[Block]) -> Explanation:
    table, first_error = knowledge(), FirstError()
    signs: dict[str, str | None] = dict.fromkeys(table.gpu_signs)
    signs |= {sign: failure.unless for failure in table.failure for sign in failure.signs}
    seen: dict[str, Sighting] = {}
    for block in blocks:
        first_error.feed(block)
        for sign, unless in signs.items():
            if sign not in seen and (sighting := sign_for(sign).first_in(block, unless)):
                seen[sign] = sighting
    gpu = _likely_gpu({seen[sign].values["target"] for sign in table.gpu_signs if sign in seen})
    found = {
        failure: next((each for each in own if each.values), min(own, key=lambda s: s.line))
        for failure in table.failure
        if (own := [seen[sign] for sign in failure.signs if sign in seen])
    }
    kinds = {failure.kind for failure in found}
    found = {
        failure: each for failure, each in found.items() if kinds.isdisjoint(failure.ruled_out_by)
    }
    causes = [_cause(failure, sighting, gpu, kinds) for failure, sighting in found.items()]
    return Explanation(
        causes=list(_in_order(sorted(causes, key=lambda cause: cause.line), None)),
        error_line=first_error.line,
        excerpt=redact(first_error.text),
    )


def _likely_gpu(targets: set[str]) -> dict[str, str]:
    """Of a card and an integrated GPU, it is the latter that nobody has built for."""
    likely = {target for target in targets if is_integrated(target)} or targets
    return {"target": likely.pop()} if len(likely) == 1 else {}


def _cause(
    failure: FailureKind, sighting: Sighting, gpu: Mapping[str, str], kinds: set[str]
) -> Cause:
    clues = with_clues({**gpu, **sighting.values})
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
