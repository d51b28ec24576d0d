"""What a command has to show, whether it ends well or not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TypeVar

import click

from hipbuild.errors import HipbuildError

Command = TypeVar("Command", bound=Callable[..., None])


@dataclass
class Outcome:
    as_json: bool
    document: dict[str, object] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    errors: list[HipbuildError] = field(default_factory=list)

    def show(self, *, colour: bool | None) -> None:
        if self.as_json:
            click.echo(self._json())
        elif self.lines:
            click.echo("\n".join(self.lines))
        for error in self.errors:
            lines = [
                f"{click.style('error:', fg='red', bold=True)} {error.message}",
                *(f"  {line}".rstrip() for line in error.detail.splitlines()),
                f"{click.style('hint:', fg='cyan')} {error.hint}",
            ]
            click.echo("\n".join(lines), err=True, color=colour)

    def _json(self) -> str:
        import json

        import msgspec

        document = {"schema": 1, **self.document}
        if self.errors:
            document["errors"] = [
                {"code": e.code, "message": e.message, "hint": e.hint, "detail": e.detail}
                for e in self.errors
            ]
        return json.dumps(msgspec.to_builtins(document, enc_hook=PurePath.__fspath__), indent=2)


def reports(command: Command) -> Command:
    """Give a command `--json`, and the outcome to fill as its first argument."""
    flag = click.option(
        "--json", is_flag=True, expose_value=False, help="Put one JSON document on stdout."
    )
    return flag(click.pass_obj(command))  # type: ignore[return-value]


dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Say what would be done, and do none of it."
)
wheelhouse_option = click.option(
    "--wheelhouse", metavar="DIR", help="The wheelhouse. [default: wheels/ in the project]"
)


def table(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
