"""Edit lines of a requirements file, marking each with a comment that lets `--remove` undo it."""

from hipbuild.rocm.torch.packages import is_torch_family
from hipbuild.tools.use.formats.requirements import Line, RequirementsFile
from hipbuild.tools.use.formats.text import line_ending, usual_line_ending

_MARK = "  # hipbuild"
_REPLACES = ", in place of: "
FOR_OTHER_PLATFORMS = ", for other platforms"
# A comment cannot be continued, so this encodes line breaks in the replaced text.
_LINE_BREAK = "<newline>"


def former_text(line: Line) -> str | None:
    """Return the user's original text for a line, as saved in its `# hipbuild` comment.

    Return "" if `use` added the line without replacing anything, and None if the user wrote it. A
    user could write the same comment, so the line must also look like one that `use` adds.
    """
    text, mark, note = line.raw.removesuffix(line_ending(line.raw)).partition(_MARK)
    if not mark or " #" in text:
        return None
    if note.startswith(_REPLACES) and line.version:
        return note.removeprefix(_REPLACES).replace(_LINE_BREAK, line_ending(line.raw) or "\n")
    if line.requirement and line.version:
        is_ours = "+" in line.version or line.requirement.url or is_torch_family(line.name)
    else:
        is_ours = text.startswith(("--find-links ", "--extra-index-url "))
    return "" if note == FOR_OTHER_PLATFORMS or (is_ours and not note) else None


def add_line(file: RequirementsFile, text: str, note: str = "") -> None:
    """Append a line to a requirements file, marked with a trailing `# hipbuild` comment.

    If the file had no final line ending, it still has none.
    """
    ending = usual_line_ending("".join(line.raw for line in file.lines))
    new = text + _MARK + note
    last = file.lines[-1].raw if file.lines else ending
    if last.removesuffix(line_ending(last)).endswith("\\"):
        file.lines.insert(-1, Line.parse(new + ending))  # Do not continue the last line.
    elif line_ending(last):
        file.lines.append(Line.parse(new + ending))
    else:
        file.lines[-1:] = [Line.parse(last + ending), Line.parse(new)]


def replace_line(file: RequirementsFile, line: Line, text: str) -> None:
    """Replace a line of a requirements file, saving its old text in a `# hipbuild` comment."""
    former = former_text(line)
    if former is None:
        former = line.raw
    note = _REPLACES + _LINE_BREAK.join(former.splitlines()) if former else ""
    file.lines[file.lines.index(line)] = Line.parse(text + _MARK + note + line_ending(line.raw))


def undo_line(file: RequirementsFile, line: Line) -> None:
    """Undo `add_line` or `replace_line`. A line that the user wrote is left unchanged."""
    former = former_text(line)
    if former is None:
        return
    position = file.lines.index(line)
    if former:
        file.lines[position] = Line.parse(former + line_ending(line.raw))
        return
    del file.lines[position]
    if file.lines and not line_ending(line.raw):
        last = file.lines[-1].raw
        file.lines[-1] = Line.parse(last.removesuffix(line_ending(last)))
