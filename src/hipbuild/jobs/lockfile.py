"""hipbuild.lock: what each moving ref, download, image and build requirement stands for."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec

from hipbuild import events, files
from hipbuild.builder import Pinned
from hipbuild.documents import Table, read_toml, refuse_newer_schema
from hipbuild.errors import InputError, MissingError
from hipbuild.jobs.job import Pins
from hipbuild.jobs.order import Order
from hipbuild.recipe import OptionValue
from hipbuild.recipe.options import may_be_secret
from hipbuild.redaction import for_records, redact, with_strings
from hipbuild.source import ChosenSource

FILE_NAME = "hipbuild.lock"
_PARTS = ("source", "requirements", "image")
_PINNED = ("identity", "asked", "pins", "hashes")
_HEADING = "# Written by hipbuild. Commit it. `hipbuild build --update` renews it.\n"


class _Source(Table, frozen=True):
    recipe: str
    location: str
    identity: Annotated[str, msgspec.Meta(pattern=r"^(git|sha256):[0-9a-f]{40,64}\Z")]


class _Requirements(Table, frozen=True, kw_only=True):
    recipe: str
    location: str
    options: dict[str, OptionValue] = {}
    targets: tuple[str, ...] = ()
    """Set if the recipe's requirements may depend on them."""
    asked: tuple[str, ...]
    pins: tuple[str, ...]
    hashes: dict[str, tuple[str, ...]] = {}


class _Image(Table, frozen=True):
    name: str
    identity: str


class _Contents(Table, frozen=True):
    schema: Literal[1]
    source: tuple[_Source, ...] = ()
    requirements: tuple[_Requirements, ...] = ()
    image: tuple[_Image, ...] = ()


E = TypeVar("E", _Source, _Requirements, _Image)


@dataclass(frozen=True)
class _Keys:
    """An order's entries, with nothing pinned yet."""

    source: _Source | None
    requirements: _Requirements | None
    image: _Image | None

    @classmethod
    def of(cls, order: Order, source: ChosenSource, project: Path, *, old: bool = False) -> "_Keys":
        """Return the keys of an order. With `old`, they are as 0.1.0 wrote them."""

        def portable(path: str | Path) -> str:
            return str(
                Path(path).relative_to(project) if Path(path).is_relative_to(project) else path
            )

        recipe, place = order.file.recipe, source.place_in_old_locks if old else source.place
        place += f" in {portable(order.source)}" if order.source else ""
        by_target = any(override.wheel.requires for override in recipe.override)
        requirements = _Requirements(
            recipe=recipe.name,
            location=place,
            options=with_strings(order.options, redact) if old else _recorded_options(order),
            targets=tuple(map(str, order.targets)) if by_target else (),
            asked=(),
            pins=(),
        )
        return cls(
            None if source.provider.is_on_disk else _Source(recipe.name, place, ""),
            requirements if recipe.kind == "wheel" else None,
            _Image(redact(portable(order.image)), "") if order.image else None,
        )

    def pins_in(self, contents: _Contents) -> Pins:
        source, image = _find(contents.source, self.source), _find(contents.image, self.image)
        needs = _find(contents.requirements, self.requirements)
        return Pins(
            source=source.identity if source else None,
            requirements=Pinned(needs.asked, needs.pins, needs.hashes) if needs else None,
            image=image.identity if image else None,
        )


@dataclass(frozen=True)
class Lock:
    path: Path
    is_frozen: bool
    is_renewed: bool
    _stored: _Contents

    @classmethod
    def open(cls, folder: Path, *, frozen: bool, update: bool) -> "Lock":
        path, stored = folder / FILE_NAME, _Contents(schema=1)
        if path.exists():
            try:
                stored = _read(path)
            except InputError as error:
                if not update or error.code == "newer-schema":
                    raise
        elif frozen:
            raise _outdated(path, "is missing")
        return cls(path, frozen, update, stored)

    def pins_for(self, order: Order, source: ChosenSource) -> Pins:
        """Return what the lock pins for an order. If it is frozen, a missing pin is an error."""
        keys = _Keys.of(order, source, self.path.parent)
        pins = Pins() if self.is_renewed else self._stored_pins(order, source)
        missing = [name for name in _PARTS if getattr(keys, name) and not getattr(pins, name)]
        if self.is_frozen and missing:
            raise _outdated(self.path, f"does not pin the {' or the '.join(missing)} of {order}")
        return msgspec.structs.replace(pins, is_frozen=self.is_frozen)

    def _stored_pins(self, order: Order, source: ChosenSource) -> Pins:
        pins = _Keys.of(order, source, self.path.parent).pins_in(self._stored)
        old = _Keys.of(order, source, self.path.parent, old=True).pins_in(self._stored)
        if old.source and not pins.source and not _may_be_meant(old.source, source):
            return pins
        # An entry with hashes is not of 0.1.0, and so is another order's.
        needs = old.requirements if old.requirements and not old.requirements.hashes else None
        return msgspec.structs.replace(
            pins, source=pins.source or old.source, requirements=pins.requirements or needs
        )

    def save(self, used: Sequence[tuple[Order, ChosenSource, Pins]]) -> None:
        """What the matrix no longer lists is dropped. What could not be renewed stays."""
        if self.is_frozen:
            return
        keyed = [(_Keys.of(order, source, self.path.parent), pins) for order, source, pins in used]
        keyed += [
            (keys, self._stored_pins(order, source))
            for (keys, _), (order, source, _) in zip(list(keyed), used, strict=True)
        ]
        change = msgspec.structs.replace
        needs = [(k.requirements, p.requirements.redacted()) for k, p in keyed if p.requirements]
        contents = _Contents(
            1,
            _firsts(change(k.source, identity=p.source) for k, p in keyed if k.source and p.source),
            _firsts(change(key, **msgspec.structs.asdict(each)) for key, each in needs if key),
            _firsts(change(k.image, identity=p.image) for k, p in keyed if k.image and p.image),
        )
        if contents != self._stored or not self.path.exists():
            files.write_atomically(self.path, _text_of(contents).encode())
            events.note(f"wrote {self.path}")


def _recorded_options(order: Order) -> dict[str, OptionValue]:
    recipe = order.file.recipe
    options = dict(order.options)
    # A secret is no part of what is asked for, and one colleague may have it where another has not.
    for name, option in recipe.options.items():
        if option.secret or may_be_secret(name, option, options[name]):
            del options[name]
    return dict(with_strings(options, for_records))


def _may_be_meant(identity: str, source: ChosenSource) -> bool:
    """0.1.0 left out a URL's user and query, so its entry may be for another archive."""
    url = source.location.url
    if not url or redact(url) == url:
        return True
    with suppress(MissingError):
        provider = source.provider
        now = provider.known_identity() if source.fetching.dry_run else provider.identity()
        return now in (None, identity)
    return False


def _key_of(entry: E) -> str:
    values = msgspec.structs.asdict(entry)
    named = {name: value for name, value in values.items() if name not in _PINNED}
    return msgspec.json.encode(named, order="sorted").decode()


def _find(entries: Iterable[E], wanted: E | None) -> E | None:
    return next((entry for entry in entries if wanted and _key_of(entry) == _key_of(wanted)), None)


def _firsts(entries: Iterable[E]) -> tuple[E, ...]:
    by_key = {_key_of(entry): entry for entry in reversed(list(entries))}
    return tuple(by_key[key] for key in sorted(by_key))


def _text_of(contents: _Contents) -> str:
    import tomlkit

    table = msgspec.json.decode(msgspec.json.encode(contents))
    for entry in table.get("requirements", ()):
        entry["pins"] = tomlkit.item(entry["pins"]).multiline(bool(entry["pins"]))
        for package, hashes in entry.get("hashes", {}).items():
            entry["hashes"][package] = tomlkit.item(hashes).multiline(multiline=True)
    return _HEADING + tomlkit.dumps(table)


def _read(path: Path) -> _Contents:
    hint = "restore it, or settle its merge conflict; or write it afresh with --update"
    try:
        table = read_toml(path, code="bad-lock")
        refuse_newer_schema(table.get("schema"), path)
        return msgspec.convert(table, _Contents)
    except msgspec.ValidationError as error:
        raise InputError("bad-lock", f"{path} is damaged: {error}", hint=hint) from error
    except InputError as error:
        raise InputError(
            error.code, error.message, hint=hint if error.code == "bad-lock" else error.hint
        ) from None


def _outdated(path: Path, fault: str) -> InputError:
    return InputError(
        "outdated-lock",
        f"{path} {fault}, and this is --locked",
        hint="run `hipbuild fetch` or `hipbuild build` without --locked, and commit the lock",
    )
