"""A plan: all that is decided before a build. The hash of its inputs is the build key."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import Version

from hipbuild.config import Settings
from hipbuild.documents import digest_of
from hipbuild.errors import InputError, MissingError
from hipbuild.gfx import Target
from hipbuild.interpreter import Interpreter, Torch
from hipbuild.network.indexes import index_named
from hipbuild.recipe import (
    CheckScript,
    Circumstances,
    OptionValue,
    RecipeFile,
    Resolved,
    load_recipe,
    load_scripts,
    names_in,
    resolve,
    values_for,
)
from hipbuild.redaction import is_secret, redact, with_strings, without_credentials
from hipbuild.source import ChosenSource, Fetching, LoadedPatch, choose_source, load_patch
from hipbuild.toolchain import (
    Choice,
    Demands,
    Host,
    Toolchain,
    TorchHip,
    choose_toolchain,
    find_host,
    find_torch_hip,
    identify_library,
    try_kernel,
)

# Raise this when hipbuild itself starts to make other bytes from the same inputs.
PACKAGING_REVISION = 6

_FIRST_WITH_COMPRESSION = Version("6.3")


@dataclass(frozen=True, kw_only=True)
class Plan:
    recipe: Resolved
    recipe_path: Path
    source: ChosenSource
    patches: tuple[LoadedPatch, ...]
    scripts: tuple[CheckScript, ...]
    targets: tuple[Target, ...]
    options: Mapping[str, OptionValue]
    values: Mapping[str, str]
    """For the recipe's placeholders."""
    toolchain: Choice | None
    host: Host | None
    libraries: Mapping[str, str]
    """The machine's own that the recipe requires, each with its identity."""
    index: str | None
    """For build requirements, before the user's own indexes."""
    interpreter: Interpreter
    passed_on: Mapping[str, str]
    runtime_paths: tuple[str, ...]
    has_launcher: bool
    compresses: bool
    image: str | None

    @cached_property
    def inputs(self) -> dict[str, Any]:
        """All that decides the bytes, but for build requirements: no path, time, user or Python."""
        index = self.recipe.wheel.index
        wheel = msgspec.structs.replace(self.recipe.wheel, index=index and digest_of(redact(index)))
        recipe = msgspec.structs.replace(
            self.recipe, patches=(), checks=(), refusals=(), wheel=wheel
        )
        components = self.recipe.requires.components
        used = {name for name in names_in(self.recipe.templates()) if name in self.values}
        inputs = {
            "packaging": PACKAGING_REVISION,
            "source": self.source.provider.identity(),
            "subdirectory": self.source.subdirectory,
            "version": self.source.supplied_version,
            "tag": self.source.release_tag,
            "patches": [patch.sha256 for patch in self.patches],
            "recipe": msgspec.json.decode(msgspec.json.encode(recipe)),
            "options": dict(self.options),
            "placeholders": {name: self.values[name] for name in sorted(used)},
            "targets": [str(target) for target in self.targets] if self.toolchain else [],
            "toolchain": self.toolchain and self.toolchain.candidate.identity(components),
            "launcher": self.toolchain and {"on": self.has_launcher, "compress": self.compresses},
            "torch": self.torch and self.torch.version,
            "host": self.host and self.host.identity,
            "image": self.image,
            "libraries": dict(self.libraries),
            # The inputs are published, and even a password's hash would let it be guessed.
            "environment": {
                name: "set"
                if is_secret(name, text)
                else digest_of(ascii(without_credentials(text)))
                for name, text in self.passed_on.items()
            },
            "runtime-paths": list(self.runtime_paths),
        }
        return dict(with_strings(inputs, _publishable))

    @property
    def torch(self) -> Torch | None:
        """The one that the build compiles against."""
        return self.interpreter.torch if self.recipe.requires.torch else None

    @cached_property
    def request_key(self) -> str:
        """Finds an earlier build with no network, and so with the requirements that it resolved."""
        return digest_of(self.inputs)

    def key(self, build_requirements: Sequence[str]) -> str:
        return digest_of([self.request_key, list(map(_publishable, build_requirements))])

    @property
    def rocm(self) -> str | None:
        """The release that a wheel with device code is labelled and indexed by."""
        if not (self.toolchain and self.recipe.verify.patterns):
            return None
        release = self.toolchain.candidate.rocm
        return f"{release.major}.{release.minor}"

    def label(self, build_requirements: Sequence[str]) -> str:
        key = self.key(build_requirements)
        if not self.rocm:
            return f"rocm.h{key[:8]}"
        single = self.targets[0].processor.replace("-", "")
        return f"rocm.{self.rocm}.{single if len(self.targets) == 1 else 'multi'}.h{key[:8]}"

    @property
    def slug(self) -> str:
        """Names the build's folder and log."""
        targets = self.targets[0].folder_name if len(self.targets) == 1 else "multi"
        targets = targets if self.toolchain else "any"
        return f"{canonicalize_name(self.recipe.name)}-{targets}-{self.request_key[:8]}"


def make_plan(
    file: RecipeFile,
    source: ChosenSource,
    *,
    targets: Sequence[Target],
    options: Mapping[str, OptionValue],
    interpreter: Interpreter,
) -> Plan:
    settings, memo = source.fetching.settings, source.fetching.memo
    recipe, targets = file.recipe, tuple(sorted(targets))
    passed_on = {name: os.environ[name] for name in sorted(settings.pass_env) if name in os.environ}

    def resolved_for(hip: Version | None) -> Resolved:
        given = Circumstances(targets=targets, options=options, hip=hip, version=source.version)
        return resolve(recipe, given)

    def trial(toolchain: Toolchain) -> None:
        assert host
        try_kernel(toolchain, host, targets, passed_on, memo)

    choice = torch = hip = rocm = None
    host = _host(settings, required=recipe.needs_rocm)
    if recipe.kind == "binary":  # A program shares its process with no torch.
        interpreter = replace(interpreter, torch=None)
    elif recipe.needs_rocm:
        torch = find_torch_hip(interpreter, settings.project_dir)
    if recipe.needs_rocm:
        demands = Demands(
            recipe=recipe.name,
            requires=lambda hip: resolved_for(hip).requires,
            torch=torch,
            trial=trial,
            dry_run=source.fetching.dry_run,
        )
        choice = choose_toolchain(settings, interpreter, demands)
        hip, rocm = choice.candidate.hip, choice.candidate.rocm
    resolved = resolved_for(hip)
    source.apply_refusals_without_file(resolved)
    if host:
        host.require_gcc(resolved.requires.gcc, recipe.name)
    if resolved.wheel.tag and not interpreter.can_install(f"{resolved.wheel.tag}-linux"):
        raise InputError(
            "bad-recipe",
            f"{file.path}: {interpreter.executable} cannot install a {resolved.wheel.tag} wheel",
            hint="correct wheel.tag, or name another Python with --python",
        )
    if resolved.requires.torch and not (interpreter.torch and interpreter.torch.hip):
        raise MissingError(
            "missing-torch",
            f"{recipe.name} is built against torch, and {interpreter.executable} has no ROCm torch",
            hint="install one there, or name a Python that has one with --python",
        )
    return Plan(
        recipe=resolved,
        recipe_path=file.path,
        source=source,
        patches=tuple(load_patch(file.locate(p.file), p.sha256) for p in resolved.patches),
        scripts=load_scripts(file, resolved.checks),
        targets=targets,
        options=options,
        values=values_for(targets, options, hip, torch.version if torch else None, rocm),
        toolchain=choice,
        host=host,
        libraries={
            name: identify_library(host, name) for name in resolved.requires.libraries if host
        },
        index=index_named(resolved.wheel.index, file.path.parent, settings)
        if resolved.wheel.index
        else None,
        interpreter=interpreter,
        passed_on=passed_on,
        runtime_paths=settings.runtime_paths,
        image=settings.image_identity,
        has_launcher=settings.launcher,
        compresses=settings.launcher and settings.compress and _reads_compressed(hip, torch),
    )


def probe_plan(targets: Sequence[Target], python: Interpreter, settings: Settings) -> Plan:
    file = load_recipe("hip-probe")
    source = choose_source(file, Fetching(settings), ref=None, local=None)
    return make_plan(file, source, targets=targets, options={}, interpreter=python)


def _reads_compressed(hip: Version | None, torch: TorchHip | None) -> bool:
    """The compiler's ROCm and torch's. The latter is the one that loads it."""
    known = [hip, torch.version or Version(str(torch.major))] if torch else [hip]
    return all(version and version >= _FIRST_WITH_COMPRESSION for version in known)


def _publishable(text: str) -> str:
    """A URL's password decides nothing. Its query may, and may also be a token."""
    bare, shown = without_credentials(text), redact(text)
    return shown if shown == bare else f"{shown} ({digest_of(bare)[:16]})"


def _host(settings: Settings, *, required: bool) -> Host | None:
    try:
        return find_host(settings.host_compiler)
    except MissingError:
        if required or settings.host_compiler:
            raise
        return None
