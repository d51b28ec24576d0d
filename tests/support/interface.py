"""What programs may rely on, as plain data."""

import inspect

import click

import hipbuild
from hipbuild.cli.app import app


def describe():
    return dict(_commands(app, "hipbuild")) | {
        name: _members(getattr(hipbuild, name)) for name in hipbuild.__all__
    }


def _commands(command, path):
    flags = [flag for each in command.params for flag in each.opts + each.secondary_opts]
    yield path, sorted(flag for flag in flags if flag.startswith("-"))
    for name, child in command.commands.items() if isinstance(command, click.Group) else ():
        if not child.hidden:
            yield from _commands(child, f"{path} {name}")


def _members(value):
    if inspect.isfunction(value):
        parameters = inspect.signature(value).parameters.values()
        return [
            f"{each.name}, keyword"
            if each.kind is each.KEYWORD_ONLY
            else f"{each.name}, at {place}"
            for place, each in enumerate(parameters)
        ]
    if not inspect.isclass(value):
        return []
    names = {*vars(value), *inspect.get_annotations(value)}
    return sorted(name for name in names if not name.startswith("_"))
