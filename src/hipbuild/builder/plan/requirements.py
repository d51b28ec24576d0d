"""A project's build requirements: resolved once, for every Python alike, then installed."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from hipbuild.base import events, files, process
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.memo import Memo
from hipbuild.base.network.indexes import Indexes, find_indexes
from hipbuild.base.network.urls import local_path
from hipbuild.base.network.uv import ACCESS_DENIED_HINT, Uv, has_no_solution, was_denied
from hipbuild.base.records import digest_of
from hipbuild.base.redaction import URL, hide_path_of
from hipbuild.base.settings.cache_folders import private_cache
from hipbuild.base.settings.model import Settings
from hipbuild.base.toml import parse_toml
from hipbuild.base.wording import listed
from hipbuild.builder.plan.fetched_wheels import FetchedWheels
from hipbuild.builder.source.provider import FetchOptions
from hipbuild.builder.source.select import identity_of_local
from hipbuild.rocm.interpreter import OLDEST_PYTHON, Interpreter
from hipbuild.wheelhouse.pinned import Pinned, is_whole, name_of, package_of

_BARE_PATH = re.compile(r"^([^/]*@\s*)?(/\S+)")


@dataclass(frozen=True, kw_only=True)
class Resolver:
    """Pins build requirements with uv, and installs them."""

    settings: Settings
    interpreter: Interpreter
    recipe: str
    update: bool
    earlier: Pinned | None = None
    """What a published build of the same request used. It outlasts the cache."""
    first_index: str | None = None
    is_frozen: bool = False
    """`earlier` is a lock's, which must not change."""
    is_fetching: bool = False
    """What is pinned and installed is kept for builds that will have no index."""

    @cached_property
    def uv(self) -> Uv:
        """The uv to run, set up with the recipe's index and the user's."""
        indexes = find_indexes(self.settings)
        if self.first_index:
            # What it has comes from it alone, even if another has a later version.
            extra = (self.first_index, *indexes.extra)
            indexes = replace(indexes, extra=extra, merged=False, no_index=False)
        return Uv(indexes, self.settings.cache_dir, self.settings.offline)

    def pin(self, requirements: Iterable[str]) -> Pinned:
        """Return the earlier pins if they cover `requirements`, and else resolve those."""
        asked = tuple(sorted(set(map(_with_url_for_path, filter(is_whole, requirements)))))
        self._note_urls(asked)
        pinned = self._pin(asked)
        if self.is_fetching:
            answer = msgspec.json.encode(pinned.redacted()).decode()
            for each in {asked, pinned.asked}:  # Earlier pins may cover more than is asked now.
                self.settings.memo.put(*self._question_of_fetch(each), answer=answer)
        return pinned

    def _pin(self, asked: tuple[str, ...]) -> Pinned:
        earlier = (self.earlier or Pinned()).restored(asked)
        missing = set(Pinned(asked).redacted().asked) - set(earlier.redacted().asked)
        if not missing and not self.has_changed_on_disk(earlier):
            return self._completed(earlier, asked)
        if self.is_frozen:
            raise _outdated_lock(f"does not pin {listed(sorted(missing))}")
        remembered = None if self.update else self.remembered(asked)
        if remembered:
            return self._completed(remembered, asked)
        # Where the index settings are not those of the fetch, its pins serve if no index does.
        fetched = None if self.update else self._recall(self._question_of_fetch(asked), asked)
        if fetched and self.settings.offline:
            return fetched
        try:
            pinned = self._resolve(asked)
        except MissingError as error:
            if not fetched:
                raise
            events.note(f"{error.message} from the index; taking those that were fetched")
            return fetched
        record, memo = pinned.redacted(), self.settings.memo
        memo.put(*self._question(asked), answer=msgspec.json.encode(record).decode())
        memo.put("resolved by", digest_of(record), answer=self.uv.indexes.identity)
        return pinned

    def remembered(self, asked: Sequence[str]) -> Pinned | None:
        """Return what these came to when they were last resolved with the present indexes."""
        return self._recall(self._question(asked), asked)

    def _recall(self, question: tuple[object, ...], asked: Sequence[str]) -> Pinned | None:
        answer = self.settings.memo.get(*question)
        return msgspec.json.decode(answer, type=Pinned).restored(asked) if answer else None

    def restored(self, recorded: Pinned, stated: Iterable[str]) -> Pinned:
        """Put back the URLs that the recipe has `stated`, and the paths that the cache knows."""
        stated = list(map(_with_url_for_path, stated))
        cut_short = (text for text in recorded.asked if not is_whole(text))
        paths = filter(None, (self._private_memo.get("local", text) for text in cut_short))
        return recorded.restored([*stated, *paths])

    def came_from_other_indexes(self, pinned: Pinned) -> bool:
        """Tell whether this cache has seen `pinned` resolved with other index settings."""
        then = self.settings.memo.get("resolved by", digest_of(pinned.redacted()))
        return bool(pinned.pins and then) and then != self.uv.indexes.identity

    def has_changed_on_disk(self, pinned: Pinned) -> bool:
        """Tell whether a requirement that is a local file or folder has other content by now."""
        now = self._local_hashes(pinned.pins)
        changed = [name for name in now if pinned.hashes.get(name, now[name]) != now[name]]
        if changed and self.is_frozen:
            raise _outdated_lock(f"pins other content for {listed(changed)}")
        return bool(changed)

    def install(self, pinned: Pinned, python: Path) -> None:
        """Install exactly the pinned files. One whose URL is not known yet waits for its turn."""
        fetched = {pin: wheel for pin in pinned.pins if (wheel := self._wheels.find(pinned, pin))}
        others = [pin for pin in pinned.pins if is_whole(pin) and pin not in fetched]
        if not (fetched or others):
            return
        self._note_urls(pinned.pins)
        command = ["pip", "install", "--python", str(python), "--no-deps", "-r", "-"]
        with events.task("installing build requirements"):
            if fetched:
                lines = "\n".join(_from_file(pin, wheel) for pin, wheel in fetched.items())
                without_index = Uv(
                    Indexes(no_index=True), self.settings.cache_dir, self.settings.offline
                )
                self._check(without_index.run(*command, "--no-cache", stdin=lines), pinned.asked)
            if others:
                self._install_from_index(pinned, others, command, python)

    def _install_from_index(
        self, pinned: Pinned, pins: Sequence[str], command: Sequence[str], python: Path
    ) -> None:
        lines, flags = [], []
        for pin in pins:
            path = _path_in(pin)
            if path and path.is_dir():  # uv would miss a change to its code.
                flags.append(f"--reinstall-package={package_of(pin)}")
                lines.append(pin)
            else:
                hashes = pinned.hashes.get(package_of(pin), ())
                lines.append(" ".join([pin, *(f"--hash={each}" for each in hashes)]))
        self._check(self.uv.run(*command, *flags, stdin="\n".join(lines)), pinned.asked)
        if self.is_fetching:
            for pin in pins:
                self._wheels.keep(pinned, pin, python.parents[1])

    def _completed(self, pinned: Pinned, asked: tuple[str, ...]) -> Pinned:
        """Add what a record lacks: the URLs of indirect requirements and, from 0.1.0, hashes."""
        direct = set(map(package_of, pinned.asked))
        indirect = (p for p in pinned.pins if not is_whole(p) and package_of(p) not in direct)
        if not all(self._wheels.find(pinned, pin) for pin in indirect):
            pinned = pinned.restored(self._compile(asked).splitlines())
        if pinned.pins and not pinned.hashes:
            fetched = self._recall(self._question_of_fetch(pinned.asked), asked)
            if fetched and fetched.pins == pinned.pins:
                return msgspec.structs.replace(pinned, hashes=fetched.hashes)
            try:
                return msgspec.structs.replace(pinned, hashes=self._hashes(pinned.pins))
            except MissingError:
                if not self.settings.offline:  # A cache of 0.1.0 may lack other Pythons' files.
                    raise
        return pinned

    def _resolve(self, asked: tuple[str, ...]) -> Pinned:
        with events.task("resolving build requirements"):
            pins = tuple(self._compile(asked).splitlines())
            return Pinned(asked, pins, self._hashes(pins))

    def _hashes(self, pins: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
        # Not --generate-hashes: where an index states none, that covers one Python's wheel only.
        whole = tuple(filter(is_whole, pins))
        lock: Any = parse_toml(self._compile(whole, "--no-deps", "--format=pylock.toml"))
        hashes = {}
        for package in lock.get("packages", ()):
            name = package["name"]
            name += "" if "archive" in package else f"=={package.get('version')}"
            if found := tuple(sorted(_hashes_of(package))):
                hashes[name] = found
        return dict(sorted((hashes | self._local_hashes(whole)).items()))

    def _local_hashes(self, requirements: Iterable[str]) -> dict[str, tuple[str, ...]]:
        paths = {package_of(text): _path_in(text) for text in filter(is_whole, requirements)}
        return {
            name: (identity_of_local(path, FetchOptions.of(self.settings)),)
            for name, path in paths.items()
            if path and os.access(path, os.R_OK)
        }

    def _compile(self, requirements: tuple[str, ...], *flags: str) -> str:
        refresh = ["--refresh"] if self.update and not (self.settings.offline or flags) else []
        # A requirement may have dropped the oldest Pythons. The one at hand it must serve.
        for minor in range(OLDEST_PYTHON[1], self.interpreter.version[1] + 1):
            result = self.uv.run(
                *("pip", "compile", "-", "--universal", "--no-header", "--no-annotate"),
                *("--python", self.interpreter.executable, f"--python-version=3.{minor}"),
                *flags,
                *refresh,
                stdin="\n".join(requirements),
            )
            if not has_no_solution(result):
                break
        self._check(result, requirements)
        return result.stdout

    def _question(self, asked: Sequence[str]) -> tuple[object, ...]:
        recorded = Pinned(tuple(asked)).redacted().asked
        return ("pins", sorted(recorded), self.uv.indexes.identity, self._local_hashes(asked))

    def _question_of_fetch(self, asked: Sequence[str]) -> tuple[object, ...]:
        recorded = Pinned(tuple(asked)).redacted().asked
        return ("fetched pins", self.recipe, sorted(recorded), self._local_hashes(asked))

    @cached_property
    def _wheels(self) -> FetchedWheels:
        return FetchedWheels(self.settings.cache_dir, self.interpreter)

    @property
    def _private_memo(self) -> Memo:
        # It holds the paths of local requirements, which may name a home folder.
        return Memo(private_cache(self.settings.cache_dir) / "memo")

    def _note_urls(self, requirements: Iterable[str]) -> None:
        for text in requirements:
            for url in URL.findall(text):
                hide_path_of(re.sub(r"^git\+|@[^/@]*$", "", url))
            if is_whole(text) and _path_in(text):
                (recorded,) = Pinned((text,)).redacted().asked
                self._private_memo.put("local", recorded, answer=text)

    def _check(self, result: process.ProcessResult, asked: tuple[str, ...]) -> None:
        if result.ok:
            return
        if self.settings.offline:
            hint = "run `hipbuild fetch`, or once without --offline"
        elif was_denied(result):
            hint = ACCESS_DENIED_HINT
        elif "Hash mismatch" in result.stderr:
            hint = "the index has other files than those pinned; if you trust them, add --update"
        else:
            hint = (
                "name an index that has them in the setting index-url, UV_DEFAULT_INDEX or "
                "PIP_INDEX_URL; --update resolves their versions again"
            )
        raise MissingError(
            "requirements-unavailable",
            f"cannot get the build requirements {', '.join(asked)}",
            detail=result.stderr,
            hint=hint,
        )


def _hashes_of(package: dict[str, Any]) -> Iterator[str]:
    """Yield the hash of each file of a package in a pylock.toml."""
    others = (package[kind] for kind in ("sdist", "archive") if kind in package)
    for file in (*package.get("wheels", ()), *others):
        if hashes := file.get("hashes"):
            algorithm = "sha256" if "sha256" in hashes else max(hashes)
            yield f"{algorithm}:{hashes[algorithm]}"


def _from_file(pin: str, wheel: Path) -> str:
    """Return a requirement for the wheel, with the pin's marker."""
    _, separator, marker = pin.partition(" ; ")
    return f"{name_of(pin)} @ {files.url_of(wheel)}{separator}{marker}"


def _with_url_for_path(requirement: str) -> str:
    return _BARE_PATH.sub(
        lambda parts: (parts[1] or "") + files.url_of(Path(parts[2])), requirement
    )


def _path_in(requirement: str) -> Path | None:
    url = URL.search(requirement)
    return local_path(url[0]) if url else None


def _outdated_lock(fault: str) -> InputError:
    return InputError(
        "outdated-lock",
        f"the lock {fault}, and this is --locked",
        hint="run `hipbuild build` without --locked, and commit the lock",
    )
