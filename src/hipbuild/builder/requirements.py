"""A project's build requirements: resolved once, for every Python alike, then installed."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import msgspec

from hipbuild import events, process
from hipbuild.config import Settings
from hipbuild.errors import InputError, MissingError
from hipbuild.interpreter import OLDEST_PYTHON, Interpreter
from hipbuild.network.indexes import find_indexes
from hipbuild.network.uv import Uv
from hipbuild.redaction import redact
from hipbuild.wording import listed

_URL = re.compile(r"\w+://\S+")


class Pinned(msgspec.Struct, frozen=True):
    asked: tuple[str, ...] = ()
    pins: tuple[str, ...] = ()
    """With environment markers, so that the build key does not depend on the Python."""

    def redacted(self) -> "Pinned":
        return Pinned(tuple(map(redact, self.asked)), tuple(map(redact, self.pins)))

    def with_credentials_of(self, requirements: Iterable[str]) -> "Pinned":
        """A manifest and a lock hold none."""
        whole = {redact(url): url for text in requirements for url in _URL.findall(text)}

        def restored(text: str) -> str:
            return _URL.sub(lambda url: whole.get(url[0], url[0]), text)

        return Pinned(tuple(map(restored, self.asked)), tuple(map(restored, self.pins)))


@dataclass(frozen=True)
class Resolver:
    settings: Settings
    interpreter: Interpreter
    update: bool
    earlier: Pinned | None = None
    """What a published build of the same request used. It outlasts the cache."""
    first_index: str | None = None
    is_frozen: bool = False
    """`earlier` is a lock's, which must not change."""

    @cached_property
    def uv(self) -> Uv:
        indexes = find_indexes(self.settings)
        if (
            self.first_index
        ):  # What it has comes from it alone, even if another has a later version.
            extra = (self.first_index, *indexes.extra)
            indexes = replace(indexes, extra=extra, merged=False, no_index=False)
        return Uv(self.settings, indexes)

    def pin(self, requirements: Iterable[str]) -> Pinned:
        asked = tuple(sorted(set(requirements)))
        known = set(self.earlier.asked if self.earlier else ())
        if self.earlier and set(map(redact, asked)) <= set(map(redact, known)):
            return self.earlier.with_credentials_of(asked)
        if not asked:
            return Pinned()
        if self.is_frozen:
            raise InputError(
                "outdated-lock",
                f"the lock does not pin {listed(sorted({*asked} - known))}, and this is --locked",
                hint="run `hipbuild build` without --locked, and commit the lock",
            )
        memo = self.settings.memo
        pins = None if self.update else memo.get("requirements", asked, self.first_index)
        if pins is None:
            pins = self._resolve(asked)
            memo.put("requirements", asked, self.first_index, answer=pins)
        return Pinned(asked, tuple(pins.splitlines()))

    def install(self, pinned: Pinned, python: Path) -> None:
        if not pinned.pins:
            return
        with events.task("installing build requirements"):
            arguments = ("pip", "install", "--python", python, "--no-deps", "-r", "-")
            self._check(self.uv.run(*arguments, stdin="\n".join(pinned.pins)), pinned.asked)

    def _resolve(self, asked: tuple[str, ...]) -> str:
        with events.task("resolving build requirements"):
            # A requirement may have dropped the oldest Python. Then the one at hand is the floor.
            for floor in (OLDEST_PYTHON, self.interpreter.version):
                result = self.uv.run(
                    *("pip", "compile", "-", "--universal", "--no-header", "--no-annotate"),
                    *("--python", self.interpreter.executable),
                    "--python-version={}.{}".format(*floor),
                    stdin="\n".join(asked),
                )
                if "No solution" not in result.stderr:
                    break
        self._check(result, asked)
        return result.stdout

    def _check(self, result: process.Result, asked: tuple[str, ...]) -> None:
        if not result.ok:
            raise MissingError(
                "requirements-unavailable",
                f"cannot get the build requirements {', '.join(asked)}",
                detail=result.stderr,
                hint="run `hipbuild fetch`, or once without --offline"
                if self.settings.offline
                else "name an index that has them in the setting index-url, UV_DEFAULT_INDEX or "
                "PIP_INDEX_URL; --update resolves their versions again",
            )
