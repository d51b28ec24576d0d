"""After a compile error, list everything that stops the project from compiling.

A build tool stops at its first error. To see the rest, the failed step runs a second time with
the launcher in check-only mode (see `launcher/check_only.py`). The errors of both runs are then
located in the user's files, explained, and merged into one short list.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from hipbuild.base import files
from hipbuild.base.wording import format_list, pluralize
from hipbuild.builder.launcher.check_only import RESULTS
from hipbuild.builder.steps.baseline import files_in, made_stamp
from hipbuild.builder.steps.diagnostics import Diagnostic, Location, SourceMap, parse_diagnostics
from hipbuild.builder.steps.workspace import Workspace
from hipbuild.rocm.explain.explanation import Cause, explain_text

_MAX_OBSTACLES = 15
_MAX_UNEXPLAINED_PER_FILE = 3
_MAX_MESSAGE_LENGTH = 600
_MAX_SNIPPET_WIDTH = 160
_MAX_FILES_NAMED = 20
_PTX_MESSAGE = "inline PTX assembly"
# The launcher replaces the compiler's errors about the CUDA layer's internals with its own.
_REFUSAL_PREFIX = "hipbuild: "
_LAYER_INTERNALS = re.compile(r"hipbuild_(?:refuses|run_time)_")
_MAKE_DIRECTORY = re.compile(r"make(?:\[\d+\])?: Entering directory '(.+)'")
# For these kinds of failure, the compiler's message adds nothing to the explanation.
_SELF_EXPLANATORY = ("cuda-only-code", "missing-component", "missing-thrust", "missing-header")
# Once a header is missing, most other errors are only names that it would have declared.
_INDEPENDENT_OF_HEADERS = re.compile(r"file not found|No such file|static assertion")


@dataclass
class Obstacle:
    """One reason why the project does not compile, with every place where it occurs."""

    diagnostic: Diagnostic
    """The compiler error at the first place where the problem occurs."""
    cause: Cause | None
    locations: set[Location] = field(default_factory=set)


@contextmanager
def discarding_outputs(workspace: Workspace) -> Iterator[None]:
    """Delete the files that the `with` block creates in the workspace, or compiles again.

    The block reruns a failed step in check-only mode, which writes placeholder objects and
    libraries. A later build in `hipbuild shell` must not mistake those for real ones.
    """
    before = {name: made_stamp(status) for name, status in files_in(workspace.root).items()}
    try:
        yield
    finally:
        for name, status in files_in(workspace.root).items():
            path = workspace / name
            is_changed = made_stamp(status) != before.get(name)
            if name not in before or (is_changed and _is_compiler_output(path)):
                path.unlink()


def _is_compiler_output(path: Path) -> bool:
    if path.is_symlink():
        return False
    is_placeholder = path.suffix not in (".py", ".h", ".lock") and not path.stat().st_size
    return is_placeholder or any(files.starts_with(path, m) for m in (b"\x7fELF", b"!<arch>"))


def find_obstacles(
    output: str, check_output: str, directory: Path, workspace: Workspace, source_map: SourceMap
) -> list[Obstacle]:
    """Return the distinct problems that stop a project from compiling.

    `output` is from the failed step. `check_output` is from rerunning the step in check-only mode,
    in which the launcher also saves each file's errors in the workspace.
    """
    results = [
        json.loads(path.read_bytes()) for path in (workspace / "launcher" / RESULTS).glob("*.json")
    ]
    results.sort(key=lambda result: (result["source"], result["messages"]))
    errors = [error for result in results for error in _checked_errors(result, source_map)]
    directories = [
        *map(Path, reversed(_MAKE_DIRECTORY.findall(output))),
        directory,
        *(Path(result["directory"]) for result in results),
    ]
    refusals = list(filter(_is_refusal, parse_diagnostics(check_output)))
    if refusals:
        errors = [error for error in errors if not _LAYER_INTERNALS.search(error[1].text)]
    printed = [*parse_diagnostics(output), *refusals]
    errors += _located(printed, list(dict.fromkeys(directories)), source_map)
    return _merged(_with_ptx_named(errors, _ptx_statements(results, source_map)))


_LocatedError = tuple[Location, Diagnostic]


def _is_refusal(diagnostic: Diagnostic) -> bool:
    return diagnostic.message.startswith(_REFUSAL_PREFIX)


def _located(
    diagnostics: Iterable[Diagnostic], directories: Sequence[Path], source_map: SourceMap
) -> Iterator[_LocatedError]:
    for diagnostic in diagnostics:
        if location := source_map.locate(diagnostic.candidates, directories):
            yield location, diagnostic


def _checked_errors(result: dict[str, Any], source_map: SourceMap) -> Iterator[_LocatedError]:
    diagnostics = parse_diagnostics(result["messages"])
    if result["has_missing_headers"]:
        diagnostics = list(filter(_is_independent_of_headers, diagnostics))
    for diagnostic in diagnostics:
        # An error in a flag, or in a header that a flag includes, belongs to the source as a whole.
        diagnostic.includes.append(Location(result["source"], 0))
    return _located(diagnostics, [Path(result["directory"])], source_map)


def _is_independent_of_headers(diagnostic: Diagnostic) -> bool:
    if not diagnostic.location or _INDEPENDENT_OF_HEADERS.search(diagnostic.message):
        return True
    cause = _cause_of(diagnostic)
    return bool(cause and cause.kind in ("cuda-only-code", "wavefront-macro"))


def _ptx_statements(
    results: Iterable[dict[str, Any]], source_map: SourceMap
) -> dict[Location, Location]:
    """Map each source line within an inline PTX statement to the statement's first line."""
    starts = {}
    for result in results:
        for file, first, last in result["ptx"]:
            start = source_map.locate([Location(file, first)], [Path(result["directory"])])
            if start and not Path(start.file).is_absolute():
                for offset in range(last - first + 1):
                    starts[Location(start.file, start.line + offset)] = start
    return starts


def _with_ptx_named(
    errors: Iterable[_LocatedError], starts: dict[Location, Location]
) -> Iterator[_LocatedError]:
    """Replace the errors within each inline PTX statement by one that says "inline PTX assembly".

    The assembler's own messages, such as "unknown token", are obscure.
    """
    for location, diagnostic in errors:
        if not (location in starts and _is_about_assembly(diagnostic)):
            yield location, diagnostic
    for start in starts.values():
        yield start, Diagnostic(_PTX_MESSAGE, start, f"error: {_PTX_MESSAGE}")


def _is_about_assembly(diagnostic: Diagnostic) -> bool:
    return bool(re.search(r"\basm\b|assembly|constraint", diagnostic.text))


def _merged(errors: Iterable[_LocatedError]) -> list[Obstacle]:
    """Group the errors by cause or message, and drop those that probably follow from others."""
    obstacles: dict[str, Obstacle] = {}
    unexplained: dict[str, set[int]] = defaultdict(set)
    for location, diagnostic in sorted(errors, key=lambda error: error[0]):
        if diagnostic.message.startswith("too many errors"):
            continue
        cause = _cause_of(diagnostic)
        key = cause.cause if cause else diagnostic.message
        if _is_refusal(diagnostic):  # Do not merge these: the reason and the fix differ by file.
            key = f"{location.file}:1: error: {diagnostic.message}"
            cause = _first_cause(key)
        if not (cause or key in obstacles):
            # Further errors in a line or a file are often consequences of the first ones.
            lines = unexplained[location.file]
            if location.line in lines or len(lines) == _MAX_UNEXPLAINED_PER_FILE:
                continue
            lines.add(location.line)
        obstacles.setdefault(key, Obstacle(diagnostic, cause)).locations.add(location)
    return list(obstacles.values())


def _cause_of(diagnostic: Diagnostic) -> Cause | None:
    return _first_cause(diagnostic.text)


@cache
def _first_cause(text: str) -> Cause | None:
    return next(iter(explain_text(text, is_own_build=True).causes), None)


def summarize(obstacles: Sequence[Obstacle]) -> str:
    """Return a count of the obstacles and their files, such as "3 problems in 2 files"."""
    names = {location.file for obstacle in obstacles for location in obstacle.locations}
    return f"{pluralize(len(obstacles), 'problem')} in {pluralize(len(names), 'file')}"


def describe(obstacles: Sequence[Obstacle], *, with_fixes: bool) -> str:
    """Format the obstacles for the user: each one's location, message and, optionally, fix."""
    # If the list is too long, the explained obstacles are the ones to keep.
    shown = sorted(obstacles, key=lambda obstacle: not obstacle.cause)[:_MAX_OBSTACLES]
    lines = [line for obstacle in shown for line in _lines_for(obstacle, with_fixes)]
    if hidden := len(obstacles) - len(shown):
        lines.append(f"and {hidden} more, which are in the log")
    return "\n".join(lines)


def _lines_for(obstacle: Obstacle, with_fix: bool) -> Iterator[str]:
    diagnostic, cause = obstacle.diagnostic, obstacle.cause
    first, *others = sorted(obstacle.locations)
    position = f"{first.file}:{first.line}" if first.line else first.file
    message = diagnostic.message.removeprefix(_REFUSAL_PREFIX)[:_MAX_MESSAGE_LENGTH]
    if cause and with_fix:
        yield f"{position}: {cause.cause}"
        if cause.kind not in _SELF_EXPLANATORY:
            yield f"  error: {message}"
    else:
        yield f"{position}: error: {message}"
    if not cause and diagnostic.snippet:
        # The snippet's own line number is that of hipify's copy.
        code = diagnostic.snippet[0].partition("| ")[2].strip()
        yield f"  | {code[:_MAX_SNIPPET_WIDTH]}"
    if others:
        yield f"  also at {_format_locations(others)}"
    if cause and with_fix:
        needs_code_changes = cause.cure.startswith(("needs a port", "needs a patch"))
        yield f"  {cause.cure}" if needs_code_changes else f"  fix: {cause.cure}"


def _format_locations(locations: Iterable[Location]) -> str:
    """Return the locations grouped by file, as in "a.cu:3,9; b.cuh:12"."""
    lines: dict[str, list[int]] = defaultdict(list)
    for file, line in locations:
        lines[file] += [line] if line else []
    groups = [f"{file}:{format_list(numbers, ',')}".rstrip(":") for file, numbers in lines.items()]
    if len(groups) > _MAX_FILES_NAMED:
        groups[_MAX_FILES_NAMED:] = [f"and {len(groups) - _MAX_FILES_NAMED} more files"]
    return "; ".join(groups)


def saved_messages(workspace: Workspace) -> Iterator[str]:
    """Yield the compiler's full output for each file in which the launcher found errors."""
    for path in sorted((workspace / "launcher" / RESULTS).glob("*.json")):
        yield json.loads(path.read_bytes())["messages"]
