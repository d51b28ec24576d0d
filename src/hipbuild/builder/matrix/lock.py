"""hipbuild.lock, which pins the sources, images and build requirements of a project's matrix."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Final, Literal, TypeVar

import msgspec
from msgspec.structs import asdict, replace

from hipbuild.base import events, files
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.records import reject_newer_schema
from hipbuild.base.redaction import for_records, redact, with_strings
from hipbuild.base.toml import Table, read_toml
from hipbuild.builder.plan.spec import BuildSpec, Pins
from hipbuild.builder.source.chosen import ChosenSource
from hipbuild.recipe.model import OptionValue
from hipbuild.recipe.options import may_be_secret
from hipbuild.wheelhouse.pinned import Pinned

_FILE_NAME = "hipbuild.lock"
_SCHEMA: Final = 2
_HEADING = "# Written by hipbuild. Commit it. `hipbuild build --update` renews it.\n"
_PARTS = ("source", "requirements", "image")
_VALUE_FIELDS = ("identity", "asked", "pins", "hashes")


class _LockTable(Table, frozen=True, forbid_unknown_fields=False):
    """Ignores unknown keys, so that a later release can add one without a new schema."""


class _LockedSource(_LockTable, frozen=True):
    recipe: str
    location: str
    identity: Annotated[str, msgspec.Meta(pattern=r"^(git|sha256):[0-9a-f]{40,64}\Z")]


class _LockedRequirements(_LockTable, frozen=True, kw_only=True):
    recipe: str
    location: str
    options: dict[str, OptionValue] = {}
    targets: tuple[str, ...] = ()
    """The build's GPU targets if the recipe's requirements may depend on them, or else empty."""
    asked: tuple[str, ...]
    pins: tuple[str, ...]
    hashes: dict[str, tuple[str, ...]] = {}


class _LockedImage(_LockTable, frozen=True):
    name: str
    identity: str


class _Contents(_LockTable, frozen=True):
    schema: Literal[1, 2]
    source: tuple[_LockedSource, ...] = ()
    requirements: tuple[_LockedRequirements, ...] = ()
    image: tuple[_LockedImage, ...] = ()


_Builds = Sequence[tuple[BuildSpec, ChosenSource]]
_LockEntry = TypeVar("_LockEntry", _LockedSource, _LockedRequirements, _LockedImage)


@dataclass(frozen=True)
class _Keys:
    """Blank lock entries for one build's source, requirements and image, used as lookup keys."""

    source: _LockedSource | None
    requirements: _LockedRequirements | None
    image: _LockedImage | None

    @classmethod
    def of(cls, spec: BuildSpec, source: ChosenSource, project: Path) -> "_Keys":
        recipe, location = spec.file.recipe, _location(source.description, spec, project)
        by_target = any(override.wheel.requires for override in recipe.override)
        requirements = _LockedRequirements(
            recipe=recipe.name,
            location=location,
            options=_recorded_options(spec),
            targets=tuple(map(str, spec.targets)) if by_target else (),
            asked=(),
            pins=(),
        )
        return cls(
            None if source.provider.is_on_disk else _LockedSource(recipe.name, location, ""),
            requirements if recipe.kind == "wheel" else None,
            _LockedImage(redact(_portable(spec.image, project)), "") if spec.image else None,
        )

    def pins_in(self, contents: _Contents) -> Pins:
        source, image = _find(contents.source, self.source), _find(contents.image, self.image)
        entry = _find(contents.requirements, self.requirements)
        return Pins(
            source=source.identity if source else None,
            requirements=Pinned(entry.asked, entry.pins, entry.hashes) if entry else None,
            image=image.identity if image else None,
        )


@dataclass(frozen=True)
class Lock:
    """A project's lock file."""

    path: Path
    is_frozen: bool
    is_updating: bool
    is_partial: bool
    """Whether the run builds only part of the matrix, and so must keep other builds' entries."""
    _stored: _Contents

    @classmethod
    def open(
        cls, directory: Path, builds: _Builds, *, frozen: bool, update: bool, partial: bool = False
    ) -> "Lock":
        """Read hipbuild.lock in `directory`. With `update`, a damaged lock is treated as empty.

        `builds` is needed to migrate a lock in the old format.
        """
        path = directory / _FILE_NAME
        stored = _Contents(_SCHEMA)
        if path.exists():
            try:
                stored = _read(path)
            except InputError as error:
                if not update or error.code == "newer-schema":
                    raise
        elif frozen:
            raise _outdated_error(path, "it does not exist")
        if stored.schema == 1:
            stored = _migrated(stored, builds, directory)
        return cls(path, frozen, update, partial, stored)

    def pins_for(self, spec: BuildSpec, source: ChosenSource) -> Pins:
        """Return the locked source, requirements and image of a build.

        With --locked, raises if one of them is missing from the lock.
        """
        keys = _Keys.of(spec, source, self.path.parent)
        pins = Pins() if self.is_updating else keys.pins_in(self._stored)
        missing = [name for name in _PARTS if getattr(keys, name) and not getattr(pins, name)]
        if self.is_frozen and missing:
            raise _outdated_error(
                self.path, f"it does not pin the {' or the '.join(missing)} of {spec}"
            )
        return replace(pins, is_frozen=self.is_frozen)

    def save(self, used: Sequence[tuple[BuildSpec, ChosenSource, Pins]]) -> None:
        """Update the lock file with the pins that the builds in `used` were built with.

        If a build resolved no new pin, for example because it failed, its old pin is kept. Entries
        for other builds are removed, unless the run is partial.
        """
        if self.is_frozen:
            return
        new = [(_Keys.of(spec, source, self.path.parent), pins) for spec, source, pins in used]
        previous = [(keys, keys.pins_in(self._stored)) for keys, _ in new]
        sources, requirements, images = [], [], []
        for keys, pins in (*new, *previous):
            if keys.source and pins.source:
                sources.append(replace(keys.source, identity=pins.source))
            if keys.requirements and pins.requirements:
                pinned = asdict(pins.requirements.redacted())
                requirements.append(replace(keys.requirements, **pinned))
            if keys.image and pins.image:
                images.append(replace(keys.image, identity=pins.image))
        if self.is_partial:
            sources += self._stored.source
            requirements += self._stored.requirements
            images += self._stored.image
        contents = _Contents(
            self._stored.schema,
            _deduplicated(sources),
            _deduplicated(requirements),
            _deduplicated(images),
        )
        if contents == self._stored and self.path.exists():
            return
        if not self.is_partial:  # Otherwise the entries of other shards are still to be migrated.
            contents = replace(contents, schema=_SCHEMA)
        files.write_atomically(self.path, _to_toml(contents).encode())
        events.note(f"wrote {self.path}")


def pinned_by(path: Path) -> tuple[set[tuple[str, str]], list[str]]:
    """Return the pinned sources and build requirements in the lock file at `path`.

    Each source is a pair of a recipe's name and a commit or hash.
    """
    contents = _read(path)
    sources = {(entry.recipe, entry.identity) for entry in contents.source}
    return sources, [pin for entry in contents.requirements for pin in entry.pins]


def _recorded_options(spec: BuildSpec) -> dict[str, OptionValue]:
    recipe = spec.file.recipe
    options = dict(spec.options)
    # Secrets are not part of the key, since one user of the lock may set them and another may not.
    for name, option in recipe.options.items():
        if option.secret or may_be_secret(name, option, options[name]):
            del options[name]
    return dict(with_strings(options, for_records))


def _location(place: str, spec: BuildSpec, project: Path) -> str:
    return f"{place} in {_portable(spec.source, project)}" if spec.source else place


def _portable(path: str | Path, project: Path) -> str:
    is_inside = Path(path).is_relative_to(project)
    return str(Path(path).relative_to(project) if is_inside else path)


def _migrated(old: _Contents, builds: _Builds, project: Path) -> _Contents:
    """Return a schema 1 lock with schema 2 entries added for each of `builds`.

    The schemas differ in the fields that identify an entry. 0.2.0 already wrote these fields as
    schema 2 does. 0.1.0 wrote each URL without its user and query, and included secret options, so
    its entries can be matched only by recomputing the fields from the builds.
    """
    sources, requirements = list(old.source), list(old.requirements)
    for spec, source in builds:
        keys = _Keys.of(spec, source, project)
        location = _location(source.description_in_old_locks, spec, project)
        if keys.source and not _find(old.source, keys.source):
            pinned = _find(old.source, replace(keys.source, location=location))
            if pinned and not _old_pin_matches(pinned.identity, source):
                continue
            if pinned:
                sources.append(replace(keys.source, identity=pinned.identity))
        if keys.requirements:
            options = with_strings(spec.options, redact)
            old_key = replace(keys.requirements, location=location, options=options)
            entry = _find(old.requirements, old_key)
            # 0.1.0 wrote no hashes, so an entry with hashes belongs to a different build.
            if entry and not entry.hashes:
                requirements.append(replace(keys.requirements, asked=entry.asked, pins=entry.pins))
    return replace(old, source=_deduplicated(sources), requirements=_deduplicated(requirements))


def _old_pin_matches(identity: str, source: ChosenSource) -> bool:
    """Return whether the hash `identity`, from a 0.1.0 lock entry, belongs to `source`.

    0.1.0 dropped a URL's user and query, so the entry may be for a different archive.
    """
    url = source.location.url
    if not url or redact(url) == url:
        return True
    with suppress(MissingError):
        provider = source.provider
        current = provider.known_identity() if source.fetching.dry_run else provider.identity()
        return current in (None, identity)
    return False


def _key_of(entry: _LockEntry) -> str:
    values = asdict(entry)
    key_fields = {name: value for name, value in values.items() if name not in _VALUE_FIELDS}
    return msgspec.json.encode(key_fields, order="sorted").decode()


def _find(entries: Iterable[_LockEntry], wanted: _LockEntry | None) -> _LockEntry | None:
    return next((entry for entry in entries if wanted and _key_of(entry) == _key_of(wanted)), None)


def _deduplicated(entries: Sequence[_LockEntry]) -> tuple[_LockEntry, ...]:
    """Return sorted lock entries, keeping only the first of those that pin the same thing."""
    by_key = {_key_of(entry): entry for entry in reversed(entries)}
    return tuple(by_key[key] for key in sorted(by_key))


def _read(path: Path) -> _Contents:
    hint = "restore it, resolve its merge conflict, or regenerate it with --update"
    try:
        table = read_toml(path, code="bad-lock")
        reject_newer_schema(table.get("schema"), _Contents, path)
        return msgspec.convert(table, _Contents)
    except msgspec.ValidationError as error:
        raise InputError("bad-lock", f"{path} is damaged: {error}", hint=hint) from error
    except InputError as error:
        if error.code != "bad-lock":
            raise
        raise InputError("bad-lock", error.message, hint=hint) from None


def _to_toml(contents: _Contents) -> str:
    """Return the lock as TOML, with one pin or hash to a line."""
    import tomlkit

    table = msgspec.json.decode(msgspec.json.encode(contents))
    for entry in table.get("requirements", ()):
        entry["pins"] = tomlkit.item(entry["pins"]).multiline(bool(entry["pins"]))
        for package, hashes in entry.get("hashes", {}).items():
            entry["hashes"][package] = tomlkit.item(hashes).multiline(multiline=True)
    return _HEADING + tomlkit.dumps(table)


def _outdated_error(path: Path, reason: str) -> InputError:
    return InputError(
        "outdated-lock",
        f"{path} needs to be updated ({reason}), but --locked was given",
        hint="run `hipbuild fetch` or `hipbuild build` without --locked, and commit the lock",
    )
