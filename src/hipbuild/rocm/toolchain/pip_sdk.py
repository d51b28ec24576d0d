"""AMD's pip SDK as a managed toolchain: `rocm[devel,libraries]` in a dedicated venv."""

import sys
from pathlib import Path

from packaging.version import InvalidVersion, Version

from hipbuild.base import events, process
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.network.indexes import Indexes, find_indexes
from hipbuild.base.network.uv import Uv
from hipbuild.base.ownership import foreign_error
from hipbuild.base.records import read_record, write_record
from hipbuild.base.redaction import redact
from hipbuild.base.settings.cache_directories import restrict_pip_sdks
from hipbuild.base.settings.model import Settings
from hipbuild.base.value_cache import ValueCache
from hipbuild.gpu.targets.compatibility import members_of
from hipbuild.gpu.targets.detection.choice import detect_targets
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.toolchain import record
from hipbuild.rocm.toolchain.candidate import ExistingToolchain
from hipbuild.rocm.toolchain.discover import ask_sdk
from hipbuild.rocm.toolchain.layouts import read_toolchain
from hipbuild.rocm.torch.packages import device_extra

_ALL_DEVICES = "device-all"
_INDEX_HINT = "pass --index the URL from AMD's release notes for that version (PyPI has only stubs)"


class _SdkRecord(record.ToolchainRecord, frozen=True, kw_only=True):
    rocm: str | None = None
    root: str | None = None
    """The ROCm root, relative to the toolchain's directory. None until the install is complete."""
    devices: tuple[str, ...] = ()
    """The installed extras that provide GPU kernels, such as `device-gfx90a`."""

    def __post_init__(self) -> None:
        if self.rocm:
            Version(self.rocm)


def open_sdk(home: Path, origin: str, value_cache: ValueCache) -> ExistingToolchain | None:
    """Open AMD's pip SDK in the directory `home`. Return None if its install did not finish."""
    sdk = read_record(home / record.FILE_NAME, _SdkRecord)
    if not (sdk.root and sdk.rocm):
        return None
    return ExistingToolchain(
        read_toolchain(home / sdk.root, rocm=Version(sdk.rocm)), origin, home, value_cache
    )


def install_sdk(settings: Settings, version: str | None, *, dry_run: bool) -> Path:
    """Install a version of AMD's pip SDK if it is missing, and return its directory."""
    try:
        wanted = Version(version or "")
    except InvalidVersion:
        raise InputError(
            "bad-rocm",
            f"{version!r} is not a ROCm version" if version else "AMD's pip SDK needs a version",
            hint="for example: hipbuild toolchain install 10.1.0 --index URL",
        ) from None
    index = settings.rocm_index
    if not index:
        raise InputError("bad-rocm", f"ROCm {wanted} needs AMD's pip index", hint=_INDEX_HINT)
    home = settings.toolchain_dir / f"rocm-{wanted}-pip"
    if dry_run:
        events.note(f"would install AMD's pip SDK {wanted} from {redact(index)} into {home}")
        return home
    with record.lock_for(home), settings.cache_in_use():
        record.check_is_free_or_managed(home)
        is_installed = record.provider_of(home) == "pip" and open_sdk(
            home, "managed", settings.value_cache
        )
        installed_devices = (
            set(read_record(home / record.FILE_NAME, _SdkRecord).devices) if is_installed else set()
        )
        devices = _device_extras(settings)
        if not (
            is_installed and (devices <= installed_devices or _ALL_DEVICES in installed_devices)
        ):
            events.note(f"installing AMD's pip SDK {wanted} from {redact(index)} into {home}")
            _install(settings, index, wanted, home, sorted(devices | installed_devices))
    return home


def _device_extras(settings: Settings) -> set[str]:
    # An index for a single GPU family has no device extras, and uv ignores unknown extras.
    targets = parse_targets(settings.arch) or detect_targets()
    gpus = (Target(processor) for target in targets for processor in members_of(target))
    return set(map(device_extra, gpus)) or {_ALL_DEVICES}


def _install(
    settings: Settings, index: str, version: Version, home: Path, devices: list[str]
) -> None:
    tree = record.tree_of(home)
    if remaining := [path for path in tree.remove() if path.is_relative_to(home / "venv")]:
        raise foreign_error(home / "venv", f"because it contains {remaining[0].name}")
    write_record(home / record.FILE_NAME, _SdkRecord(provider="pip"))
    restrict_pip_sdks(settings.cache_dir, settings.shared_toolchain_dirs)
    # AMD's index has priority: uv gets each package only from the first index that has it.
    user_indexes = find_indexes(settings)
    indexes = Indexes(
        default=user_indexes.default, extra=(index,), certificates=user_indexes.certificates
    )
    uv = Uv(indexes, settings.cache_dir, settings.offline)
    exact = version.is_prerelease or len(version.release) > 2
    requirement = (
        f"rocm[{','.join(['devel', 'libraries', *devices])}]=={version}{'' if exact else '.*'}"
    )
    with tree.recording_changes(), events.task(f"installing {requirement}"):
        python = uv.make_venv(home / "venv", Path(sys.executable))
        program = python.with_name("rocm-sdk")
        result = uv.run("pip", "install", "--python", python, requirement)
        if result.ok and program.exists():
            result = process.run([program, "init"])
        sdk = ask_sdk(program) if result.ok and program.exists() else None
    if not sdk:
        if tree.remove():
            write_record(home / record.FILE_NAME, _SdkRecord(provider="pip"))
        raise MissingError(
            "toolchain-install-failed",
            f"failed to install a working {requirement} from {index}",
            detail=result.stderr,
            hint=_INDEX_HINT,
        )
    root = sdk.root.resolve().relative_to(home.resolve())
    complete = _SdkRecord(
        provider="pip", rocm=str(sdk.rocm), root=str(root), devices=tuple(devices)
    )
    write_record(home / record.FILE_NAME, complete)
