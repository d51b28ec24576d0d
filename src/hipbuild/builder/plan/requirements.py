"""Resolve a project's build requirements once for all Python versions, and install them."""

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
from hipbuild.base.network.indexes import Indexes, find_indexes
from hipbuild.base.network.urls import local_path
from hipbuild.base.network.uv import ACCESS_DENIED_HINT, Uv, has_no_solution, was_denied
from hipbuild.base.records import digest_of
from hipbuild.base.redaction import URL, hide_path_of
from hipbuild.base.settings.cache_directories import private_cache
from hipbuild.base.settings.model import Settings
from hipbuild.base.toml import parse_toml
from hipbuild.base.value_cache import ValueCache
from hipbuild.base.wording import format_list
from hipbuild.builder.plan.fetched_wheels import FetchedWheels
from hipbuild.builder.source.provider import FetchOptions
from hipbuild.builder.source.select import identity_of_local
from hipbuild.rocm.interpreter import OLDEST_PYTHON, Interpreter
from hipbuild.wheelhouse.pinned import Pinned, is_installable, name_of, package_of

_BARE_PATH = re.compile(r"^([^/]*@\s*)?(/\S+)")


@dataclass(frozen=True, kw_only=True)
class Resolver:
    """Pins build requirements with uv, and installs them."""

    settings: Settings
    interpreter: Interpreter
    recipe: str
    update: bool
    earlier: Pinned | None = None
    """Pins to prefer, from a lock file or from a stored build with the same inputs."""
    first_index: str | None = None
    is_frozen: bool = False
    """Whether the pins in `earlier` come from a lock file that must not change (--locked)."""
    is_fetching: bool = False
    """Whether to save the pins and their wheels for later builds that cannot reach an index."""

    @cached_property
    def uv(self) -> Uv:
        """A uv runner that uses the recipe's package index and the user's configured indexes."""
        indexes = find_indexes(self.settings)
        if self.first_index:
            # A package in this index comes only from there, even if another has a newer version.
            extra = (self.first_index, *indexes.extra)
            indexes = replace(indexes, extra=extra, merged=False, no_index=False)
        return Uv(indexes, self.settings.cache_dir, self.settings.offline)

    def pin(self, requirements: Iterable[str]) -> Pinned:
        """Return exact versions and hashes for `requirements`.

        Pins are reused wherever possible, so that the build key stays the same. In order, they
        come from `earlier`, from the cached result for the current indexes, or from a new
        resolution. If no index can be reached, those that `hipbuild fetch` saved are used.
        """
        asked = tuple(sorted(set(map(_with_url_for_path, filter(is_installable, requirements)))))
        self._note_urls(asked)
        if reused := self._earlier_pins(asked) or (
            None if self.update else self.cached_pins(asked)
        ):
            pinned = self._completed(reused, asked)
        else:
            pinned = self._resolve_or_use_fetched(asked)
        if self.is_fetching:
            for each in {asked, pinned.asked}:  # Earlier pins may cover more than is requested now.
                self._store(self._fetch_key(each), pinned)
        return pinned

    def _earlier_pins(self, asked: tuple[str, ...]) -> Pinned | None:
        """Return `self.earlier` if those pins cover the requirements `asked` and are up to date.

        Otherwise return None, or raise if --locked was given.
        """
        earlier = (self.earlier or Pinned()).restored(asked)
        missing = set(Pinned(asked).redacted().asked) - set(earlier.redacted().asked)
        if not missing and not self.has_changed_on_disk(earlier):
            return earlier
        if self.is_frozen:
            raise _outdated_lock(f"it does not pin {format_list(sorted(missing))}")
        return None

    def _resolve_or_use_fetched(self, asked: tuple[str, ...]) -> Pinned:
        # `fetch` may have run with other index settings, so its pins are only a fallback.
        fetched = None if self.update else self._load(self._fetch_key(asked), asked)
        if fetched and self.settings.offline:
            return fetched
        try:
            pinned = self._resolve(asked)
        except MissingError as error:
            if not fetched:
                raise
            events.note(f"{error.message} from the index; using those that were fetched")
            return fetched
        self._store(self._cache_key(asked), pinned)
        indexes = self.uv.indexes.identity
        self.settings.value_cache.put("resolved by", digest_of(pinned.redacted()), value=indexes)
        return pinned

    def cached_pins(self, asked: Sequence[str]) -> Pinned | None:
        """Return the cached result of resolving these requirements with the current indexes."""
        return self._load(self._cache_key(asked), asked)

    def _store(self, key: tuple[object, ...], pinned: Pinned) -> None:
        self.settings.value_cache.put(*key, value=msgspec.json.encode(pinned.redacted()).decode())

    def _load(self, key: tuple[object, ...], asked: Sequence[str]) -> Pinned | None:
        cached = self.settings.value_cache.get(*key)
        return msgspec.json.decode(cached, type=Pinned).restored(asked) if cached else None

    def restored(self, recorded: Pinned, stated: Iterable[str]) -> Pinned:
        """Return the `recorded` pins with their redacted URLs and paths filled back in.

        The originals come from the requirements in `stated`, and from a private cache of paths.
        """
        stated = list(map(_with_url_for_path, stated))
        redacted = (text for text in recorded.asked if not is_installable(text))
        paths = filter(None, (self._private_value_cache.get("local", text) for text in redacted))
        return recorded.restored([*stated, *paths])

    def came_from_other_indexes(self, pinned: Pinned) -> bool:
        """Return whether the cache shows that `pinned` was resolved with other index settings."""
        then = self.settings.value_cache.get("resolved by", digest_of(pinned.redacted()))
        return bool(pinned.pins and then) and then != self.uv.indexes.identity

    def has_changed_on_disk(self, pinned: Pinned) -> bool:
        """Return whether a local file or directory requirement has changed since it was pinned."""
        now = self._local_hashes(pinned.pins)
        changed = [name for name in now if pinned.hashes.get(name, now[name]) != now[name]]
        if changed and self.is_frozen:
            raise _outdated_lock(f"it pins other content for {format_list(changed)}")
        return bool(changed)

    def install(self, pinned: Pinned, python: Path) -> None:
        """Install the pinned build requirements into the environment of `python`.

        A pin whose URL is still redacted is skipped, unless its wheel was fetched earlier. The URL
        becomes known once the build backend requests that package.
        """
        fetched = {pin: wheel for pin in pinned.pins if (wheel := self._wheels.find(pinned, pin))}
        others = [pin for pin in pinned.pins if is_installable(pin) and pin not in fetched]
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
            if path and path.is_dir():  # uv would not notice a change to its code.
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
        """Return reused pins with any missing URLs and hashes filled in, by running uv again.

        Stored pins have the URLs of indirect requirements redacted, and 0.1.0 stored no hashes.
        """
        direct = set(map(package_of, pinned.asked))
        indirect = (p for p in pinned.pins if not is_installable(p) and package_of(p) not in direct)
        if not all(self._wheels.find(pinned, pin) for pin in indirect):
            pinned = pinned.restored(self._compile(asked).splitlines())
        if pinned.pins and not pinned.hashes:
            fetched = self._load(self._fetch_key(pinned.asked), asked)
            if fetched and fetched.pins == pinned.pins:
                return msgspec.structs.replace(pinned, hashes=fetched.hashes)
            try:
                return msgspec.structs.replace(pinned, hashes=self._hashes(pinned.pins))
            except MissingError:
                if not self.settings.offline:  # 0.1.0 cached the files of only one Python.
                    raise
        return pinned

    def _resolve(self, asked: tuple[str, ...]) -> Pinned:
        with events.task("resolving build requirements"):
            pins = tuple(self._compile(asked).splitlines())
            return Pinned(asked, pins, self._hashes(pins))

    def _hashes(self, pins: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
        # If an index lists no hashes, --generate-hashes would cover only one Python's wheel.
        installable = tuple(filter(is_installable, pins))
        lock: Any = parse_toml(self._compile(installable, "--no-deps", "--format=pylock.toml"))
        hashes = {}
        for package in lock.get("packages", ()):
            name = package["name"]
            name += "" if "archive" in package else f"=={package.get('version')}"
            if found := tuple(sorted(_hashes_of(package))):
                hashes[name] = found
        return dict(sorted((hashes | self._local_hashes(installable)).items()))

    def _local_hashes(self, requirements: Iterable[str]) -> dict[str, tuple[str, ...]]:
        paths = {package_of(text): _path_in(text) for text in filter(is_installable, requirements)}
        return {
            name: (identity_of_local(path, FetchOptions.of(self.settings)),)
            for name, path in paths.items()
            if path and os.access(path, os.R_OK)
        }

    def _compile(self, requirements: tuple[str, ...], *flags: str) -> str:
        refresh = ["--refresh"] if self.update and not (self.settings.offline or flags) else []
        # A requirement may have dropped the oldest Pythons, so raise the minimum until it resolves.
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

    def _cache_key(self, asked: Sequence[str]) -> tuple[object, ...]:
        recorded = Pinned(tuple(asked)).redacted().asked
        return ("pins", sorted(recorded), self.uv.indexes.identity, self._local_hashes(asked))

    def _fetch_key(self, asked: Sequence[str]) -> tuple[object, ...]:
        recorded = Pinned(tuple(asked)).redacted().asked
        return ("fetched pins", self.recipe, sorted(recorded), self._local_hashes(asked))

    @cached_property
    def _wheels(self) -> FetchedWheels:
        return FetchedWheels(self.settings.cache_dir, self.interpreter)

    @property
    def _private_value_cache(self) -> ValueCache:
        # The paths of local requirements may reveal a user's home directory.
        return ValueCache(private_cache(self.settings.cache_dir) / "memo")

    def _note_urls(self, requirements: Iterable[str]) -> None:
        for text in requirements:
            for url in URL.findall(text):
                hide_path_of(re.sub(r"^git\+|@[^/@]*$", "", url))
            if is_installable(text) and _path_in(text):
                (recorded,) = Pinned((text,)).redacted().asked
                self._private_value_cache.put("local", recorded, value=text)

    def _check(self, result: process.ProcessResult, asked: tuple[str, ...]) -> None:
        if result.ok:
            return
        if self.settings.offline:
            hint = "run `hipbuild fetch`, or once without --offline"
        elif was_denied(result):
            hint = ACCESS_DENIED_HINT
        elif "Hash mismatch" in result.stderr:
            hint = "the index's files differ from the pinned ones; if you trust them, add --update"
        else:
            hint = (
                "specify an index that has them with the setting index-url, UV_DEFAULT_INDEX or "
                "PIP_INDEX_URL; --update resolves their versions again"
            )
        raise MissingError(
            "requirements-unavailable",
            f"failed to get the build requirements {', '.join(asked)}",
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
    """Return a `name @ file://...` requirement for `wheel`, with the marker of `pin`."""
    _, separator, marker = pin.partition(" ; ")
    return f"{name_of(pin)} @ {files.url_of(wheel)}{separator}{marker}"


def _with_url_for_path(requirement: str) -> str:
    return _BARE_PATH.sub(
        lambda parts: (parts[1] or "") + files.url_of(Path(parts[2])), requirement
    )


def _path_in(requirement: str) -> Path | None:
    url = URL.search(requirement)
    return local_path(url[0]) if url else None


def _outdated_lock(reason: str) -> InputError:
    return InputError(
        "outdated-lock",
        f"hipbuild.lock needs to be updated ({reason}), but --locked was given",
        hint="run `hipbuild build` without --locked, and commit the lock",
    )
