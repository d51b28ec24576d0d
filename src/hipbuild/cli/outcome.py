"""Collect a command's results and errors, and print them as text or JSON when it ends."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TypeVar

import click

from hipbuild.base.errors import HipbuildError, MissingError
from hipbuild.cli.text import styled

_Command = TypeVar("_Command", bound=Callable[..., None])

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass
class Outcome:
    """A command's results, both as a JSON document and as lines of text, and its errors."""

    as_json: bool
    verbose: bool = False
    document: dict[str, object] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    errors: list[HipbuildError] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)
    """Further steps to suggest after the errors."""
    errors_first: bool = False
    """Whether to print the errors before the results, so that a build ends with its summary."""
    status: int = 0
    """The exit code to use if `errors` is empty, such as that of a program hipbuild ran."""

    def show(self) -> None:
        """Print the results on stdout, and the errors on stderr."""
        if self.errors_first:
            _print_errors(self.errors, self.hints)
        write_errors = self._print_results()
        self.errors += write_errors
        if self.errors_first:
            _print_errors(write_errors)
        else:
            _print_errors(self.errors, self.hints)

    def _print_results(self) -> list[HipbuildError]:
        try:
            if self.as_json or self.lines:
                click.echo(self._json() if self.as_json else _printable("\n".join(self.lines)))
        except BrokenPipeError:
            pass  # The reader, such as `head`, has read all that it wants.
        except OSError as cause:
            message = f"failed to write the output: {cause.strerror}"
            return [MissingError("file-system", message, hint="redirect it to another file")]
        return []

    def _json(self) -> str:
        import json

        import msgspec

        document = {"schema": 1, **self.document}
        if self.errors:
            document["errors"] = [_error_as_dict(error) for error in self.errors]
        return json.dumps(msgspec.to_builtins(document, enc_hook=PurePath.__fspath__), indent=2)


def _print_errors(errors: Sequence[HipbuildError], hints: Sequence[str] = ()) -> None:
    """Print each error's message, detail and hint on stderr, followed by the extra `hints`."""
    error_label, hint_label = styled("error:", "red"), styled("hint:", "cyan")
    lines = []
    # Several recipes may fail with the same error.
    for message, hint, detail in dict.fromkeys((e.message, e.hint, e.detail) for e in errors):
        lines.append(f"{error_label} {_printable(message)}")
        lines += (f"  {line}".rstrip() for line in _printable(detail).splitlines())
        lines.append(f"{hint_label} {_printable(hint)}")
    lines += (f"{hint_label} {_printable(hint)}" for hint in hints)
    if lines:
        with suppress(OSError):
            click.echo("\n".join(lines), err=True)


def _error_as_dict(error: HipbuildError) -> dict[str, object]:
    keys = ["code", "message", "hint", "detail"]
    if error.recipe:
        keys += ["recipe", "targets", "log"]
    return {key: getattr(error, key) for key in keys}


def _printable(text: str) -> str:
    # Names come from untrusted files, and may contain terminal escapes or undecodable bytes.
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def _set_json(context: click.Context, _parameter: click.Parameter, is_given: bool) -> None:
    """Set `Outcome.as_json` once click has parsed the command's `--json` option.

    Until then it is a guess from the raw arguments. That guess is wrong for `hipbuild run python
    app.py --json`, where the flag belongs to app.py.
    """
    global_source = context.find_root().get_parameter_source("json")
    if outcome := context.find_object(Outcome):
        outcome.as_json = is_given or global_source is click.core.ParameterSource.COMMANDLINE


def _set_verbose(context: click.Context, _parameter: click.Parameter, is_given: bool) -> None:
    if is_given and (outcome := context.find_object(Outcome)):
        outcome.verbose = True


verbose_option = click.option(
    "-v",
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_set_verbose,
    help="Show more detail, such as each step and check.",
)
_json_option = click.option(
    "--json", is_flag=True, expose_value=False, callback=_set_json, help="Print the result as JSON."
)


def reports(command: _Command) -> _Command:
    """Add `--verbose` and `--json` to a command, and pass it the `Outcome` to fill in."""
    return verbose_option(_json_option(click.pass_obj(command)))  # type: ignore[return-value]
