"""`hipbuild use` for conda and pixi manifests: show the lines to add, without editing the file."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import tomlkit

from hipbuild.base.errors import InputError
from hipbuild.base.network.uv import Uv
from hipbuild.base.redaction import redact
from hipbuild.rocm.torch.packages import is_torch_family
from hipbuild.tools.use.choice.torch_index import TorchIndex, TorchSet
from hipbuild.tools.use.choice.wheels import Pick
from hipbuild.tools.use.formats.requirements import RequirementsFile
from hipbuild.tools.use.formats.text import Encoding
from hipbuild.tools.use.pins import manifest_lines
from hipbuild.tools.use.pip.writer import PipProject
from hipbuild.tools.use.project import UseResult, Via
from hipbuild.wheelhouse.reader import Reader, location_of


class CondaProject(PipProject):
    """A conda or pixi manifest, for which `use` reports the lines that the user should add.

    The manifest's indexes and torch packages are converted to an in-memory requirements file, which
    is edited instead of the manifest.
    """

    def __init__(self, path: Path, python: str | None, uv: Uv) -> None:
        super().__init__(path, python, uv)
        self._sources: dict[str, dict[str, str]] = {}
        self._flat_index: str | None = None

    def _read(self) -> list[RequirementsFile]:
        lines = manifest_lines(self.path)
        relevant = [line for line in lines if is_torch_family(line.name) or line.adds_index]
        return [RequirementsFile(self.path, relevant, Encoding(b""))]

    def add_wheel(
        self, picks: Sequence[Pick], extras: Collection[str], _via: Via, reader: Reader
    ) -> list[str]:
        (url,) = super().add_wheel(picks, extras, "index", reader)
        file = location_of(reader, picks[0].builds[0])
        # pixi double-encodes the + in a local index's links, and then cannot find the file.
        source = {"path": str(file)} if isinstance(file, Path) else {"index": url}
        self._sources[picks[0].name] = source
        return [url]

    def via(self, _name: str) -> Via:
        return "index"

    def add_torch(self, index: TorchIndex, torch: TorchSet) -> None:
        super().add_torch(index, torch)
        if index.is_flat:
            self._flat_index = redact(index.url)
        else:
            names = ("torch", *torch.own, *torch.companions)
            self._sources |= {name: {"index": redact(index.url)} for name in names}

    def remove(self, _names: Sequence[str], **_flags: bool) -> None:
        message = f"hipbuild does not edit {self.path}"
        raise InputError("bad-usage", message, hint="remove the lines by hand")

    def save(self, picks: Sequence[Pick]) -> None:
        super().save(picks)
        self.edits.texts.clear()

    def result(self) -> UseResult:
        if self.path.suffix == ".toml":
            lines = self._for_pixi()
            command = "pixi install"
        else:
            lines = self._for_conda()
            command = f"conda env update --file {self.path.name}"
        return UseResult(project=self.path, lines_to_add="\n".join(lines), install=(command,))

    def _for_conda(self) -> Iterator[str]:
        options = [line.text for _, line in self._managed_lines() if line.adds_index]
        yield from ("dependencies:", "  - pip", "  - pip:")
        yield from (f"      - {line}" for line in (*options, *self._pinned.values()))

    def _for_pixi(self) -> Iterator[str]:
        prefix = "tool.pixi." if self.path.name == "pyproject.toml" else ""
        yield f"[{prefix}pypi-dependencies]"
        for name, pin in self._pinned.items():
            generated = (path for path in self.edits.new_files if path.name.startswith(f"{name}-"))
            source = next(({"path": str(path)} for path in generated), self._sources.get(name, {}))
            values = {"version": "" if "path" in source else str(pin.specifier), **source}
            entry = tomlkit.inline_table()
            entry.update({k: v for k, v in {**values, "extras": sorted(pin.extras)}.items() if v})
            yield f"{tomlkit.key(name).as_string()} = {entry.as_string()}"
        if self._flat_index:
            yield f'\n[{prefix}pypi-options]\nfind-links = [{{ url = "{self._flat_index}" }}]'
