"""Write the anonymized file that `doctor --report` creates for bug reports."""

import itertools
import os
import platform
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hipbuild.base import files
from hipbuild.base.errors import HipbuildError, InputError
from hipbuild.base.redaction import looks_secret
from hipbuild.base.settings.model import Settings
from hipbuild.base.wording import format_size
from hipbuild.gpu.targets.detection.sysfs import system_path
from hipbuild.tools.doctor.anonymous import Anonymizer
from hipbuild.tools.doctor.environment import Environment
from hipbuild.tools.doctor.examine import Diagnosis
from hipbuild.version import __version__
from hipbuild.wheelhouse.reader import overview
from hipbuild.wheelhouse.store import LocalWheelhouse

_ROCM_VARIABLE = re.compile(
    r"(HSA|HIP|ROCR|ROCM|ROCBLAS|AMD|AMDGPU|GPU|[NR]CCL|PYTORCH|HIPBUILD)_\w+"
)
_OTHER_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CRAY_ACCEL_TARGET", "LD_LIBRARY_PATH", "LD_PRELOAD")
# A variable's value is shown only if it consists of booleans, small numbers, targets, GPU ids or
# paths. Anything else could be private.
_SAFE_VALUE = re.compile(
    r"\d{0,3}(\.\d{1,2}){0,2}|true|false|on|off|(amd_)?gfx[\da-f]{3,4}|(xnack|sramecc)[+-]"
    r"|GPU-[\da-f]+|/[^/].*",
    re.IGNORECASE,
)


def write_report(
    diagnosis: Diagnosis, settings: Settings, project: Path, destination: Path
) -> Path:
    """Write an anonymized bug report, and return its path.

    `destination` is a file that does not exist yet, or a directory to create the file in.
    """
    environment = Environment(project, settings, selected=(), devices=())
    sections = {
        "Machine": _machine(),
        "Findings": (f"{f.status:8} {f.name}: {f.detail}" for f in diagnosis.findings),
        "ROCm": _toolchains(diagnosis),
        "Variables": _variables(settings),
        "Python": _python(environment),
        "Build checks": _checks(settings),
        "Packages": (f"{p.name}=={p.distribution.version}" for p in environment.packages),
    }
    anonymizer = Anonymizer(
        directories=_known_paths(diagnosis, environment),
        secrets=(os.environ.get(name, "") for name in settings.secret_env),
    )
    lines = [f"hipbuild {__version__} report (private names and paths have been removed)"]
    for heading, entries in sections.items():
        cleaned = "\n".join(map(anonymizer.clean, entries)) or "none"
        lines += ["", heading, *(f"  {line}" for line in cleaned.splitlines())]
    return _write_new("".join(f"{line}\n" for line in lines), destination)


def check_can_write(destination: Path) -> None:
    """Raise an error if writing the report would overwrite a file."""
    if os.path.lexists(destination) and not destination.is_dir():
        hint = "specify a new file, or use --report without a value to pick an unused name"
        raise InputError("name-clash", f"refusing to overwrite {destination}", hint=hint)


def _write_new(text: str, destination: Path) -> Path:
    path = _unused_path_in(destination) if destination.is_dir() else destination
    content = text.encode(errors="backslashreplace")
    with files.temporary_path_for(path) as temporary:
        temporary.write_bytes(content)
        files.move_unless_present(temporary, path)
    if files.content_of(path) != content:  # Another process created the file first.
        check_can_write(path)
    return path


def _unused_path_in(directory: Path) -> Path:
    numbered = (directory / f"hipbuild-report-{number}.txt" for number in itertools.count(2))
    paths = itertools.chain([directory / "hipbuild-report.txt"], numbered)
    return next(path for path in paths if not os.path.lexists(path))


def _machine() -> Iterator[str]:
    with suppress(OSError):
        yield f"system: {platform.freedesktop_os_release().get('PRETTY_NAME')}"
    yield f"kernel: {platform.release()} on {platform.machine()}"
    yield f"C library: {' '.join(platform.libc_ver())}"
    with suppress(OSError):
        processors = system_path("/proc/cpuinfo").read_text(errors="replace")
        if model := re.search(r"(?m)^model name\s*: (.*)", processors):
            yield f"CPU: {model[1]}"
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    yield f"usable CPUs: {len(os.sched_getaffinity(0))}"
    yield f"memory: {format_size(memory)}"
    yield f"hipbuild's Python: {platform.python_version()}"


def _toolchains(diagnosis: Diagnosis) -> Iterator[str]:
    for toolchain in diagnosis.toolchains:
        yield f"{toolchain.rocm} with HIP {toolchain.hip}, {toolchain.origin}, at {toolchain.path}"


def _variables(settings: Settings) -> Iterator[str]:
    for name, value in sorted(os.environ.items()):
        if _ROCM_VARIABLE.fullmatch(name) or name in _OTHER_VARIABLES:
            is_secret = name in settings.secret_env or looks_secret(name, value)
            is_safe = all(map(_SAFE_VALUE.fullmatch, re.split(r"[,;:]", value)))
            yield f"{name}={value}" if is_safe and not is_secret else f"{name} is set"


def _python(environment: Environment) -> Iterator[str]:
    python = environment.python
    yield "Python {}.{}".format(*python.version)
    if torch := python.torch:
        kind = "for HIP {}.{}".format(*torch.hip) if torch.hip else "not a ROCm build"
        yield f"torch {torch.version}, {kind}"
    else:
        yield "no torch"


def _checks(settings: Settings) -> Iterator[str]:
    """Yield report lines with the recorded check results of the wheelhouse's builds."""
    try:
        builds = list(overview(LocalWheelhouse.open(settings.wheelhouse), (), ()))
    except (HipbuildError, OSError) as error:
        yield f"failed to read the wheelhouse: {error}"
        return
    for build in builds:
        if build.state != "superseded":
            yield f"{build.name}=={build.version} in {build.index}, {build.state}"
            yield from (f"  {c.status:8} {c.name}: {c.detail}" for c in build.checks)


def _known_paths(diagnosis: Diagnosis, environment: Environment) -> list[Path | str]:
    """Return the paths that may appear in a bug report, so that they can be anonymized."""
    python, settings = environment.python, environment.settings
    return [
        *(toolchain.path for toolchain in diagnosis.toolchains),
        python.executable,
        *python.path,
        environment.uv.venv,
        *(package.checkout for package in environment.packages if package.checkout),
        *(value for value in vars(settings).values() if isinstance(value, str | Path)),
    ]
