"""What a command has to show, whether it ends well or not."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TypeVar

import click

from hipbuild.base.errors import HipbuildError, MissingError

_Command = TypeVar("_Command", bound=Callable[..., None])

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass
class Outcome:
    """A command's results, as a JSON document and as lines of text, and its errors."""

    as_json: bool
    document: dict[str, object] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    errors: list[HipbuildError] = field(default_factory=list)
    status: int = 0
    """The exit code if there is no error, as of a program that the user had hipbuild run."""

    def show(self, *, colour: bool | None) -> None:
        """Print the results on stdout, and the errors on stderr."""
        try:
            if self.as_json or self.lines:
                click.echo(self._json() if self.as_json else _printable("\n".join(self.lines)))
        except BrokenPipeError:
            pass  # `head` has seen enough.
        except OSError as cause:
            message, hint = f"cannot write the output: {cause.strerror}", "send it elsewhere"
            self.errors.append(MissingError("file-system", message, hint=hint))
        # Several recipes may fail in the same words.
        for error in {(e.message, e.detail, e.hint): e for e in self.errors}.values():
            lines = [
                f"{click.style('error:', fg='red', bold=True)} {_printable(error.message)}",
                *(f"  {line}".rstrip() for line in _printable(error.detail).splitlines()),
                f"{click.style('hint:', fg='cyan')} {_printable(error.hint)}",
            ]
            with suppress(OSError):
                click.echo("\n".join(lines), err=True, color=colour)

    def _json(self) -> str:
        import json

        import msgspec

        document = {"schema": 1, **self.document}
        if self.errors:
            document["errors"] = [_described(error) for error in self.errors]
        return json.dumps(msgspec.to_builtins(document, enc_hook=PurePath.__fspath__), indent=2)


def _described(error: HipbuildError) -> dict[str, object]:
    keys = ["code", "message", "hint", "detail"]
    if error.recipe:
        keys += ["recipe", "targets", "log"]
    return {key: getattr(error, key) for key in keys}


def _printable(text: str) -> str:
    # Names come from other people's files, and may hold escape codes or bytes that are no text.
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def _set_json(context: click.Context, _parameter: click.Parameter, is_given: bool) -> None:
    """Correct the first guess: in `hipbuild run python app.py --json`, the flag is the app's."""
    before_the_command = context.find_root().get_parameter_source("json")
    if outcome := context.find_object(Outcome):
        outcome.as_json = is_given or before_the_command is click.core.ParameterSource.COMMANDLINE


def reports(command: _Command) -> _Command:
    """Give a command `--json`, and the outcome to fill as its first argument."""
    flag = click.option(
        "--json",
        is_flag=True,
        expose_value=False,
        callback=_set_json,
        help="Put one JSON document on stdout.",
    )
    return flag(click.pass_obj(command))  # type: ignore[return-value]
