"""clang's offload bundles: one per source file, each with a code object per target."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from hipbuild.binaries import compressed, limits
from hipbuild.binaries.code_object import CodeObject, read_code_object
from hipbuild.binaries.window import MalformedError, Readable, Window, unpack
from hipbuild.gfx.catalog import is_listed
from hipbuild.gfx.target import Target

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
SPIRV = Target("amdgcnspirv")

_TARGET_IN_ID = re.compile(rf"-amdhsa-(?:\w*-)??(gfx[\w:+-]+|{SPIRV})\Z", re.ASCII)
_LONGEST_ID = 1000
_PAGE = 4096


@dataclass(frozen=True)
class Bundle:
    code_objects: tuple[CodeObject, ...]
    offset: int
    """With `size`, its place in the file, from where the runtime can be given it."""
    size: int
    is_compressed: bool = False

    @property
    def targets(self) -> set[Target]:
        return {code.target for code in self.code_objects}


def read_bundles(window: Window) -> Iterator[Bundle]:
    """Step by the stated sizes: the magic can also occur inside a payload."""
    offset = 0
    while page := window.peek(offset, _PAGE):
        content = page.lstrip(b"\0")
        offset += len(page) - len(content)
        if not content:
            continue
        rest = window.part(offset, window.size - offset)
        if rest.peek(0, len(compressed.MAGIC)) == compressed.MAGIC:
            plain = compressed.Compressed(rest)
            bundle = Bundle(_read_plain(plain)[0], rest.start, plain.finish(), is_compressed=True)
        else:
            code_objects, size = _read_plain(rest)
            bundle = Bundle(code_objects, rest.start, size)
        yield bundle
        offset += bundle.size


def _read_plain(source: Readable) -> tuple[tuple[CodeObject, ...], int]:
    if source.take(0, min(source.size, len(MAGIC))) != MAGIC:
        raise MalformedError("it holds data that is not an offload bundle")
    (count,) = unpack("<Q", source, len(MAGIC))
    if count > limits.ENTRIES_IN_A_BUNDLE:
        raise MalformedError(
            f"a bundle claims {count} entries; the limit is {limits.ENTRIES_IN_A_BUNDLE}"
        )
    cursor = len(MAGIC) + 8
    entries = []
    for _ in range(count):
        offset, size, id_length = unpack("<QQQ", source, cursor)
        if id_length > _LONGEST_ID:
            raise MalformedError("a bundle's table of entries is damaged")
        entries.append((offset, size, source.take(cursor + 24, id_length).decode(errors="replace")))
        cursor += 24 + id_length
    end = max([cursor, *(offset + size for offset, size, _ in entries)])
    if end > source.size:
        raise MalformedError("a bundle is cut short")
    devices = (entry for entry in sorted(entries) if not entry[2].startswith("host-"))
    return tuple(_read_entry(source, *entry) for entry in devices), end


def _read_entry(source: Readable, offset: int, size: int, entry_id: str) -> CodeObject:
    if not (match := _TARGET_IN_ID.search(entry_id)):
        raise MalformedError(f"the bundle entry {entry_id[:80]!r} names no AMD GPU")
    target = Target.from_id(re.sub(r"(?<!xnack)(?<!sramecc)-$", "", match[1]))
    if target == SPIRV:
        return CodeObject(SPIRV)
    if not (code := read_code_object(source, offset, size)):
        raise MalformedError(f"the bundle entry for {target} holds no code object")
    if not _agree(target, code):
        raise MalformedError(f"the bundle entry for {target} holds code for {code.target}")
    return replace(code, target=target)


def _agree(named: Target, code: CodeObject) -> bool:
    processors = {named.processor.removesuffix("-strict"), code.target.processor}
    same_processor = len(processors) == 1 or not any(map(is_listed, processors))
    return same_processor and (named.features == code.target.features or not code.states_features)
