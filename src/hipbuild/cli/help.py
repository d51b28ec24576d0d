"""Commands whose `--help` lists subcommands and options under headings."""

from collections.abc import Mapping, Sequence
from typing import Any

import click


class SectionedGroup(click.Group):
    """A click group whose `--help` lists subcommands under headings, in the order given."""

    def __init__(
        self, *args: Any, sections: Mapping[str, Sequence[click.Command]], **kwargs: Any
    ) -> None:
        kwargs["commands"] = [command for section in sections.values() for command in section]
        super().__init__(*args, **kwargs)
        self._sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the subcommands to the help text under their headings, and then the options."""
        # Padding aligns the sections with each other.
        width = max(map(len, self.commands))
        for heading, commands in self._sections.items():
            # A summary that is too long for the terminal is wrapped, not truncated.
            rows = [
                (f"{command.name:{width}}", command.get_short_help_str(limit=200))
                for command in commands
                if not command.hidden
            ]
            with formatter.section(heading):
                formatter.write_dl(rows)
        click.Command.format_options(self, ctx, formatter)


class SectionedCommand(click.Command):
    """A click command whose `--help` groups its options. `sections` maps headings to flags."""

    def __init__(self, *args: Any, sections: Mapping[str, Sequence[str]], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the options to the help text by section, with the rest under "Other options"."""
        rows = {
            max(parameter.opts, key=len): row
            for parameter in self.get_params(ctx)
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx))
        }
        width = max(len(usage) for usage, _ in rows.values())
        for heading, flags in {**self._sections, "Other options": list(rows)}.items():
            if section := [rows.pop(flag) for flag in flags if flag in rows]:
                with formatter.section(heading):
                    formatter.write_dl([(f"{usage:{width}}", text) for usage, text in section])
