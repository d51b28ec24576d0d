"""A plan: all that is decided before a build. The hash of its inputs is the build key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import Version

from hipbuild.builder.pinned import Pinned
from hipbuild.builder.torch_view import TorchView, view_of_torch
from hipbuild.builder.variables import passed_variables
from hipbuild.config import Settings
from hipbuild.documents import Memo, digest_of
from hipbuild.errors import InputError, MissingError
from hipbuild.gfx import Target
from hipbuild.interpreter import Interpreter, Torch
from hipbuild.network.indexes import index_named
from hipbuild.programs import build_tool_versions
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
from hipbuild.recipe.options import may_be_secret, without_secrets
from hipbuild.recipe.resolve import step_tables
from hipbuild.redaction import (
    HIDDEN,
    SHORTEST_SECRET,
    fingerprint,
    for_records,
    hide,
    looks_secret,
    with_strings,
    without_credentials,
)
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
    """All that is decided before one build."""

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
    torch_view: TorchView | None
    """What the build sees of that Python's packages, if it is built against torch."""
    tools: Mapping[str, str | None]
    """The versions of CMake, Ninja, patchelf and make."""
    passed_on: Mapping[str, str]
    """All of the user's variables that the build sees, the secret ones too."""
    secret_variables: frozenset[str]
    allows_network: bool
    runtime_paths: tuple[str, ...]
    has_launcher: bool
    compresses: bool
    image: str | None

    @cached_property
    def inputs(self) -> dict[str, Any]:
        """All that decides the bytes, but for build requirements: no path, time, user or Python."""
        # How an index or a requirement is let in decides nothing: the pins have each file's hash.
        index = self.recipe.wheel.index
        wheel = msgspec.structs.replace(
            self.recipe.wheel,
            index=index and fingerprint(without_credentials(index)),
            requires=(),
        )
        recipe = msgspec.structs.replace(
            self.recipe, patches=(), checks=(), refusals=(), wheel=wheel
        )
        components = self.recipe.requires.components
        used = {name for name in names_in(self.recipe.templates()) if name in self.values}
        options = without_secrets(self.source.recipe, self.options)
        values = {**self.values}
        values |= {f"option.{name}": HIDDEN for name in options if options[name] == HIDDEN}
        inputs = {
            "packaging": PACKAGING_REVISION,
            "source": self.source.provider.identity(),
            "subdirectory": self.source.subdirectory,
            "version": self.source.supplied_version,
            "tag": self.source.release_tag,
            "patches": [patch.sha256 for patch in self.patches],
            "recipe": msgspec.json.decode(msgspec.json.encode(recipe)),
            "options": options,
            "placeholders": {name: values[name] for name in sorted(used)},
            "targets": [str(target) for target in self.targets] if self.toolchain else [],
            "toolchain": self.toolchain and self.toolchain.candidate.identity(components),
            "launcher": self.toolchain and {"on": self.has_launcher, "compress": self.compresses},
            "torch": self.torch and self.torch.version,
            "torch-requirements": self.torch_view and self.torch_view.versions,
            "tools": dict(self.tools),
            "network": self.allows_network,
            "host": self.host and self.host.identity,
            "image": self.image,
            "libraries": dict(self.libraries),
            "environment": {
                name: "set" if name in self.secret_variables else fingerprint(text)
                for name, text in self.passed_on.items()
            },
            "runtime-paths": list(self.runtime_paths),
        }
        recorded: dict[str, Any] = with_strings(inputs, self._for_records)
        if requires := Pinned(self.recipe.wheel.requires).redacted().asked:
            recorded["recipe"]["wheel"]["requires"] = list(requires)
            in_order = msgspec.json.encode(msgspec.convert(recorded["recipe"], Resolved))
            recorded["recipe"] = msgspec.json.decode(in_order)
        return recorded

    def _for_records(self, text: str) -> str:
        if text in self.likely_secrets:
            return f"{HIDDEN} ({fingerprint(text, is_password=True)})"
        return for_records(text)

    @property
    def secrets(self) -> dict[str, str]:
        """Return the values of the declared secrets, by the names of their variables or options."""
        declared = self.source.recipe.options
        options = {name: str(self.options[name]) for name in declared if declared[name].secret}
        variables = {name: self.passed_on.get(name, "") for name in self.secret_variables}
        return {name: value for name, value in (options | variables).items() if value}

    @cached_property
    def likely_secrets(self) -> set[str]:
        """Return what the recipe states under a name like a secret's. It counts, but is hidden."""
        declared = self.source.recipe.options
        likely = [v for name, v in self.options.items() if may_be_secret(name, declared[name], v)]
        for table in step_tables(self.recipe):
            for name, value in table.items():
                if looks_secret(name, str(value)) and not any(names_in([str(value)])):
                    likely.append(value)
        return {text for text in likely if isinstance(text, str) and len(text) >= SHORTEST_SECRET}

    @property
    def torch(self) -> Torch | None:
        """The one that the build compiles against."""
        return self.interpreter.torch if self.recipe.requires.torch else None

    @cached_property
    def request_key(self) -> str:
        """Finds an earlier build with no network, and so with the requirements that it resolved."""
        return digest_of(self.inputs)

    def key(self, build_requirements: Sequence[str]) -> str:
        """Return the build key, given the `identity` of the pinned build requirements."""
        return digest_of([self.request_key, list(build_requirements)])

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
    """Decide a build: its toolchain, its host compiler, and the recipe's conditions."""
    settings, memo = source.fetching.settings, source.fetching.memo
    recipe, targets = file.recipe, tuple(sorted(targets))
    passed_on = passed_variables(settings)
    plain = {name: text for name, text in passed_on.items() if name not in settings.secret_env}

    def resolved_for(hip: Version | None) -> Resolved:
        given = Circumstances(targets=targets, options=options, hip=hip, version=source.version)
        return resolve(recipe, given)

    def trial(toolchain: Toolchain) -> None:
        assert host
        try_kernel(toolchain, host, targets, passed_on, memo)

    choice = torch = hip = rocm = None
    host = _host(settings, plain, memo, required=recipe.needs_rocm)
    if host:  # Before the toolchain's trial, which an old compiler may fail for no plain reason.
        host.require_gcc(recipe.requires.gcc, recipe.name)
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
    _check_python(file, resolved, interpreter)
    plan = Plan(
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
        torch_view=view_of_torch(interpreter, memo) if resolved.requires.torch else None,
        tools=build_tool_versions(memo),
        passed_on=passed_on,
        secret_variables=frozenset(settings.secret_env),
        allows_network=settings.build_network,
        runtime_paths=settings.runtime_paths,
        image=settings.image_identity,
        has_launcher=settings.launcher,
        compresses=settings.launcher and settings.compress and _reads_compressed(hip, torch),
    )
    for text in plan.likely_secrets:
        hide(text)
    return plan


def _check_python(file: RecipeFile, resolved: Resolved, interpreter: Interpreter) -> None:
    if resolved.wheel.tag and not interpreter.can_install(f"{resolved.wheel.tag}-linux"):
        raise InputError(
            "bad-recipe",
            f"{file.path}: {interpreter.executable} cannot install a {resolved.wheel.tag} wheel",
            hint="correct wheel.tag, or name another Python with --python",
        )
    if resolved.requires.torch and not (interpreter.torch and interpreter.torch.hip):
        raise MissingError(
            "missing-torch",
            f"{resolved.name} needs torch to build, and {interpreter.executable} has no ROCm torch",
            hint="install one there, or name a Python that has one with --python",
        )


def probe_plan(targets: Sequence[Target], python: Interpreter, settings: Settings) -> Plan:
    file = load_recipe("hip-probe")
    source = choose_source(file, Fetching(settings), ref=None, local=None)
    return make_plan(file, source, targets=targets, options={}, interpreter=python)


def _reads_compressed(hip: Version | None, torch: TorchHip | None) -> bool:
    """The compiler's ROCm and torch's. The latter is the one that loads it."""
    known = [hip, torch.version or Version(str(torch.major))] if torch else [hip]
    return all(version and version >= _FIRST_WITH_COMPRESSION for version in known)


def _host(
    settings: Settings, variables: Mapping[str, str], memo: Memo, *, required: bool
) -> Host | None:
    try:
        return find_host(settings.host_compiler, variables, memo)
    except MissingError:
        if required or settings.host_compiler:
            raise
        return None
