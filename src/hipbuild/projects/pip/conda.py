"""`use` for conda and pixi. Their files are not edited: the lines to add are printed."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import tomlkit
from packaging.requirements import Requirement

from hipbuild.base.errors import InputError
from hipbuild.base.redaction import redact
from hipbuild.projects.pip.resolve import PipPlan, index_url_of, plan_for_pip
from hipbuild.projects.request import Used, UsedWheel, UseRequest
from hipbuild.settings.model import Settings
from hipbuild.wheelhouse.reader import Reader, open_reader, place_of


def lines_for_conda_or_pixi(request: UseRequest, settings: Settings) -> Used:
    """Return the lines for an environment.yml, or for pixi's manifest."""
    file = request.path
    if request.remove:
        raise InputError(
            "bad-usage", f"hipbuild does not edit {file}", hint="remove the lines there"
        )
    reader = open_reader(settings.wheelhouse, settings)
    plan = plan_for_pip(request, request.names, lambda _name: [], reader, settings)
    urls = {name: index_url_of(pick, reader) for name, (pick, _) in plan.wheels.items()}
    if file.suffix == ".toml":
        prefix = "tool.pixi." if file.name == "pyproject.toml" else ""
        lines, install = _for_pixi(plan, reader, prefix), "pixi install"
    else:
        lines, install = _for_conda(plan, urls), f"conda env update --file {file.name}"
    packages = (
        UsedWheel(
            name=name,
            version=pick.version,
            targets=tuple(map(str, pick.gpus)),
            group=None,
            via="index",
            source=urls[name],
        )
        for name, (pick, _) in plan.wheels.items()
    )
    return Used(
        project=file, packages=tuple(packages), lines_to_add="\n".join(lines), install=(install,)
    )


def _for_conda(plan: PipPlan, urls: dict[str, str]) -> Iterator[str]:
    options = [f"--extra-index-url {url}" for url in dict.fromkeys(urls.values())]
    pins = [*(pin for _, pin in plan.wheels.values()), *plan.torch_pins]
    yield from ("dependencies:", "  - pip", "  - pip:")
    yield from (f"      - {line}" for line in (*options, *plan.torch_option, *pins))


def _for_pixi(plan: PipPlan, reader: Reader, prefix: str) -> Iterator[str]:
    index = plan.torch_index
    torch_url = redact(index.url) if index else None
    yield f"[{prefix}pypi-dependencies]"
    for pick, pin in plan.wheels.values():
        file = place_of(reader, pick.builds[0])
        # In a folder's index, pixi encodes the + of a link twice, and then misses the file.
        source = {"path": str(file)} if isinstance(file, Path) else None
        yield _pixi_entry(pin, source or _from_index(pin, index_url_of(pick, reader)))
    is_flat = index and index.is_flat
    for pin in plan.torch_pins:
        yield _pixi_entry(pin, _from_index(pin, None if is_flat else torch_url))
    if is_flat:
        yield from ("", f"[{prefix}pypi-options]", f'find-links = [{{ url = "{torch_url}" }}]')


def _from_index(pin: Requirement, index: str | None) -> Mapping[str, object]:
    return {"version": str(pin.specifier), "index": index}


def _pixi_entry(pin: Requirement, source: Mapping[str, object]) -> str:
    entry = tomlkit.inline_table()
    values = {**source, "extras": sorted(pin.extras)}
    entry.update({key: value for key, value in values.items() if value})
    return f"{tomlkit.key(pin.name).as_string()} = {entry.as_string()}"
