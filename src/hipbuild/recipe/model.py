"""The recipe format. docs/reference/recipe-format.md describes each key."""

from typing import Annotated, Literal

from msgspec import Meta

from hipbuild.base.toml import Table

OptionValue = bool | int | str
Kind = Literal["wheel", "binary"]

# The subdirectory of the project where the `[fetch]` sources are placed.
FETCHED_DIR = ".fetched"
# Overrides and extending recipes replace these lists. They append to all other lists.
LISTS_THAT_REPLACE = {"make.goals", "verify.device-code"}

Text = Annotated[str, Meta(min_length=1, pattern=r"^[^\x00]*$")]
Variable = Annotated[str, Meta(pattern=r"^[^=\x00]+$")]
# `description` is shown in the error for an invalid value, to say what was expected.
Name = Annotated[
    str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*\Z", description="letters, digits and . _ -")
]
Module = Annotated[str, Meta(pattern=r"^[A-Za-z_][\w.]*\Z", description="a module name")]
Goal = Annotated[
    str, Meta(pattern=r"^[^-=\x00][^=\x00]*$", description="a make target, not a flag")
]
MakeVariable = Annotated[str, Meta(pattern=r"^\w[\w.-]*\Z", description="a variable name")]
Sha256 = Annotated[str, Meta(pattern=r"^[0-9a-fA-F]{64}\Z", description="64 hexadecimal digits")]
Commit = Annotated[
    str,
    Meta(pattern=r"^([0-9a-fA-F]{40}|[0-9a-fA-F]{64})\Z", description="a full commit hash"),
]
Tag = Annotated[
    str, Meta(pattern=r"^[a-z0-9_.]+-[a-z0-9_]+\Z", description='two parts, as in "py3-none"')
]
DeviceCode = Annotated[
    Literal["jit", "none"] | Annotated[tuple[Text, ...], Meta(min_length=1)],
    Meta(description='a list of patterns, as in ["package/*.so"]; or "jit"; or "none"'),
]


class Source(Table, frozen=True):
    """Where the code comes from: `[source]`, or an entry of `[versions]`."""

    git: Text | None = None
    ref: Text | None = None
    commit: Commit | None = None
    pypi: Text | None = None
    url: Text | None = None
    sha256: Sha256 | None = None
    path: Text | None = None
    subdirectory: Text | None = None
    version: Text | None = None

    @property
    def kinds(self) -> list[str]:
        """Which of git, pypi, url and path are set. A valid source has exactly one."""
        return [kind for kind in ("git", "pypi", "url", "path") if getattr(self, kind)]


class VersionFrom(Table, frozen=True):
    """The file and the regular expression from which to read the source's version."""

    file: Text
    pattern: Text


class Option(Table, frozen=True):
    """An entry of `[options]`: a recipe option that users can set with `-o NAME=VALUE`."""

    default: OptionValue
    help: str = ""
    choices: tuple[int | str, ...] = ()
    secret: bool | None = None


class Condition(Table, frozen=True):
    """A condition that is true when all of its keys match the build."""

    target: Text | tuple[Text, ...] = ()
    hip: str = ""
    version: str = ""
    option: dict[str, OptionValue] = {}


class Fetch(Source, frozen=True):
    """An entry of `[fetch]`: an additional source, and when the build needs it."""

    when: Condition = Condition()


class Requires(Table, frozen=True):
    """The `[requires]` table: requirements on the toolchain and on torch."""

    hip: str = ""
    components: tuple[Name, ...] = ()
    torch: bool = False
    libraries: tuple[Name, ...] = ()
    gcc: Annotated[int, Meta(ge=0, description="GCC's major version, as in 9")] = 0


class Patch(Table, frozen=True):
    """A patch file, and when to apply it."""

    file: Text
    sha256: dict[Text, Sha256] = {}
    when: Condition = Condition()


class Refusal(Table, frozen=True, kw_only=True):
    """A `[[refuse]]` rule, which rejects a source that is known to build incorrectly."""

    file: Text | None = None
    has: Text | None = None
    lacks: Text | None = None
    reason: Text
    hint: Text
    when: Condition = Condition()


class Step(Table, frozen=True):
    """The keys that all build steps have."""

    env: dict[Variable, int | str] = {}


class DefiningStep(Step, frozen=True):
    """A step that passes variables to CMake: `[cmake]`, or `[wheel]` through its backend."""

    define: dict[Variable, OptionValue] = {}


class CMakeStep(DefiningStep, frozen=True):
    """The `[cmake]` table."""


class MakeStep(Step, frozen=True):
    """The `[make]` table."""

    directory: Text | None = None
    goals: tuple[Goal, ...] = ()
    variables: dict[MakeVariable, OptionValue] = {}


class BinaryStep(Table, frozen=True):
    """The `[binary]` table: which files go into an archive of programs."""

    files: dict[Text, tuple[Text, ...]] = {}
    exclude: tuple[Text, ...] = ()


class WheelStep(DefiningStep, frozen=True):
    """The `[wheel]` table."""

    config_settings: dict[Text, str] = {}
    requires: tuple[Text, ...] = ()
    index: Text | None = None
    tag: Tag | None = None
    exclude: tuple[Text, ...] = ()
    rename: dict[Text, Text] = {}
    fake_cuda: bool = False


class Cuda(Table, frozen=True):
    """The `[cuda]` table: the compatibility layer for CUDA code in torch extensions."""

    compat: bool = True
    vouch: dict[Text, Text] = {}


class Verify(Table, frozen=True):
    """The `[verify]` table: what the checks expect of the artifact."""

    device_code: DeviceCode
    extra_targets: tuple[Text, ...] = ()
    name_falls_back: bool = False
    optional_code: tuple[Text, ...] = ()
    optional_kernels: tuple[Text, ...] = ()
    skip_load: tuple[Text, ...] = ()
    unused_prefix: tuple[Text, ...] = ()

    @property
    def patterns(self) -> tuple[str, ...]:
        """The patterns of the files that must have device code; none for "jit" and "none"."""
        return () if isinstance(self.device_code, str) else self.device_code


class RecipeCheck(Table, frozen=True):
    """A `[[check]]` entry: a check that the recipe defines."""

    name: Name
    script: Text | None = None
    command: tuple[Text, ...] = ()
    find: Text | None = None
    expect: str | None = None
    writes_code: bool = False
    runs: Literal["per-gpu", "per-target", "once"] = "per-gpu"
    imports: tuple[Module, ...] = ()
    when: Condition = Condition()


class Override(Table, frozen=True):
    """An `[[override]]` entry: additions to the recipe that apply when a condition is true."""

    when: Condition
    requires: Requires = Requires()
    cmake: CMakeStep | None = None
    make: MakeStep | None = None
    wheel: WheelStep = WheelStep()
    binary: BinaryStep = BinaryStep()
    verify: Verify | None = None


class RecipePart(Table, frozen=True):
    """The contents of a file that recipes share through their `include` key."""

    options: dict[Name, Option] = {}
    requires: Requires = Requires()
    define: dict[Variable, OptionValue] = {}


class Recipe(Table, frozen=True, kw_only=True):
    """A complete recipe, before its `when` conditions are evaluated for a build."""

    schema: Literal[1]
    name: Name
    kind: Kind
    extends: Text | None = None
    include: tuple[Text, ...] = ()
    description: str = ""
    aliases: tuple[Name, ...] = ()
    version: Text | None = None
    version_from: VersionFrom | None = None
    repository: Text | None = None
    source: Source
    versions: dict[Text, Source] = {}
    fetch: dict[Name, Fetch] = {}
    submodules: bool = True
    refuse: tuple[Refusal, ...] = ()
    clean: tuple[Text, ...] = ()
    options: dict[Name, Option] = {}
    requires: Requires = Requires()
    precompile: tuple[Text, ...] = ()
    job_memory_gb: Annotated[float, Meta(ge=0.01)] | None = None
    patch: tuple[Patch, ...] = ()
    cmake: CMakeStep | None = None
    make: MakeStep | None = None
    wheel: WheelStep = WheelStep()
    binary: BinaryStep = BinaryStep()
    cuda: Cuda = Cuda()
    verify: Verify
    check: tuple[RecipeCheck, ...] = ()
    override: tuple[Override, ...] = ()

    @property
    def parts(self) -> "tuple[Recipe | Override, ...]":
        """The recipe itself, and each of its overrides."""
        return (self, *self.override)

    @property
    def conditions(self) -> list[Condition]:
        """All the `when` conditions in the recipe."""
        lists = (self.patch, self.override, self.check, self.refuse, self.fetch.values())
        return [entry.when for entries in lists for entry in entries]

    @property
    def needs_rocm(self) -> bool:
        """Whether building needs ROCm: the recipe lists files with GPU code, or has `requires`."""
        return any(
            part.requires != Requires() or (part.verify and part.verify.patterns)
            for part in self.parts
        )
