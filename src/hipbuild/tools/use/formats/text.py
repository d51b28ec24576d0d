"""Decode a project's files so that they can be written back byte for byte."""

import codecs
from dataclasses import dataclass
from pathlib import Path

from hipbuild.base.errors import InputError
from hipbuild.base.wording import format_size

SIZE_LIMIT = 4 * 10**6

# UTF-32 comes first, because its little-endian BOM starts with the UTF-16 one.
_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
    b"": "utf-8",
}


@dataclass(frozen=True)
class Encoding:
    """A file's encoding, detected from its byte order mark. Invalid UTF-8 bytes are preserved."""

    mark: bytes

    @classmethod
    def of(cls, content: bytes) -> "Encoding":
        """Return the encoding of a file's content."""
        return cls(next(filter(content.startswith, _ENCODINGS)))

    def decode(self, content: bytes, errors: str = "surrogateescape") -> str:
        """Decode a file's bytes, dropping the byte order mark."""
        return content.removeprefix(self.mark).decode(_ENCODINGS[self.mark], errors)

    def encode(self, text: str) -> bytes:
        """Encode text, restoring the file's byte order mark if it had one."""
        return self.mark + text.encode(_ENCODINGS[self.mark], "surrogateescape")


def read_project_file(path: Path) -> tuple[str, Encoding]:
    """Return a project file's text and encoding. Raise an error if the file is too large."""
    try:
        with path.open("rb") as file:
            content = file.read(SIZE_LIMIT + 1)
        if len(content) > SIZE_LIMIT:
            message = (
                f"{path} is larger than {format_size(SIZE_LIMIT)}, the limit for a project file"
            )
            raise InputError("bad-project", message, hint="check that the path is correct")
        encoding = Encoding.of(content)
        return encoding.decode(content), encoding
    except OSError as error:
        message = f"failed to read {path}: {error.strerror}"
        hint = "check the path and its permissions"
        raise InputError("bad-project", message, hint=hint) from error
    except UnicodeDecodeError as error:
        raise InputError("bad-project", f"{path}: {error}", hint="save it as UTF-8") from error


def line_ending(text: str) -> str:
    """Return the line ending at the end of `text`, or an empty string if there is none."""
    if text.endswith("\r\n"):
        return "\r\n"
    return text[-1:] if text[-1:].splitlines() == [""] else ""


def usual_line_ending(text: str) -> str:
    """Return the most common line ending in `text`."""
    windows = text.count("\r\n")
    counts = {"\n": text.count("\n") - windows, "\r\n": windows, "\r": text.count("\r") - windows}
    return max(counts, key=counts.__getitem__)
