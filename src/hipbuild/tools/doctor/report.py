"""The file that `doctor --report` writes, for a bug report."""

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
from hipbuild.base.wording import size_text
from hipbuild.gpu.targets.detection.sysfs import system_path
from hipbuild.tools.doctor.anonymous import Anonymizer
from hipbuild.tools.doctor.environment import Environment
from hipbuild.tools.doctor.examine import Diagnosis
from hipbuild.version import __version__
from hipbuild.wheelhouse.reader import overview
from hipbuild.wheelhouse.store import WheelhouseFolder

_OF_ROCM = re.compile(r"(HSA|HIP|ROCR|ROCM|ROCBLAS|AMD|AMDGPU|GPU|[NR]CCL|PYTORCH|HIPBUILD)_\w+")
_OTHER_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CRAY_ACCEL_TARGET", "LD_LIBRARY_PATH", "LD_PRELOAD")
# A value is shown if it is made of switches, small numbers, targets, devices or paths.
_PLAIN_WORD = re.compile(
    r"\d{0,3}(\.\d{1,2}){0,2}|true|false|on|off|(amd_)?gfx[\da-f]{3,4}|(xnack|sramecc)[+-]"
    r"|GPU-[\da-f]+|/[^/].*",
    re.IGNORECASE,
)


def write_report(diagnosis: Diagnosis, settings: Settings, project: Path, place: Path) -> Path:
    """Write the report to `place`, which is a new file or a folder. Return its path."""
    environment = Environment(project, settings, meant=(), devices=())
    sections = {
        "Machine": _machine(),
        "Findings": (f"{each.status:8} {each.name}: {each.detail}" for each in diagnosis.findings),
        "ROCm": _toolchains(diagnosis),
        "Variables": _variables(settings),
        "Python": _python(environment),
        "Checks of the builds": _checks(settings),
        "Packages": (f"{p.name}=={p.distribution.version}" for p in environment.packages),
    }
    anonymizer = Anonymizer(
        folders=_folders(diagnosis, environment),
        secrets=(os.environ.get(name, "") for name in settings.secret_env),
    )
    lines = [f"A report of hipbuild {__version__}, with private names and paths left out"]
    for heading, entries in sections.items():
        cleaned = "\n".join(map(anonymizer.clean, entries)) or "none"
        lines += ["", heading, *(f"  {line}" for line in cleaned.splitlines())]
    return _write_new("".join(f"{line}\n" for line in lines), place)


def check_can_write(place: Path) -> None:
    """Raise if the report would have to replace a file."""
    if os.path.lexists(place) and not place.is_dir():
        hint = "name a new file, or give --report alone to have a free name chosen"
        raise InputError("name-clash", f"{place} exists, and is left as it is", hint=hint)


def _write_new(text: str, place: Path) -> Path:
    path = _free_name_in(place) if place.is_dir() else place
    content = text.encode(errors="backslashreplace")
    with files.draft_of(path) as draft:
        draft.write_bytes(content)
        files.move_unless_present(draft, path)
    if files.content_of(path) != content:  # Something took the name in the meantime.
        check_can_write(path)
    return path


def _free_name_in(folder: Path) -> Path:
    numbered = (folder / f"hipbuild-report-{number}.txt" for number in itertools.count(2))
    paths = itertools.chain([folder / "hipbuild-report.txt"], numbered)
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
    yield f"memory: {size_text(memory)}"
    yield f"hipbuild's Python: {platform.python_version()}"


def _toolchains(diagnosis: Diagnosis) -> Iterator[str]:
    for each in diagnosis.toolchains:
        yield f"{each.rocm} with HIP {each.hip}, {each.origin}, at {each.path}"


def _variables(settings: Settings) -> Iterator[str]:
    for name, value in sorted(os.environ.items()):
        if _OF_ROCM.fullmatch(name) or name in _OTHER_VARIABLES:
            is_secret = name in settings.secret_env or looks_secret(name, value)
            is_plain = all(map(_PLAIN_WORD.fullmatch, re.split(r"[,;:]", value)))
            yield f"{name}={value}" if is_plain and not is_secret else f"{name} is set"


def _python(environment: Environment) -> Iterator[str]:
    python = environment.python
    yield "Python {}.{}".format(*python.version)
    if torch := python.torch:
        kind = "for HIP {}.{}".format(*torch.hip) if torch.hip else "not a ROCm build"
        yield f"torch {torch.version}, {kind}"
    else:
        yield "no torch"


def _checks(settings: Settings) -> Iterator[str]:
    """Yield the recorded results of the builds in the wheelhouse. Nothing is run."""
    try:
        builds = list(overview(WheelhouseFolder.open(settings.wheelhouse), (), ()))
    except (HipbuildError, OSError) as error:
        yield f"not read: {error}"
        return
    for build in builds:
        if build.state != "superseded":
            yield f"{build.name}=={build.version} in {build.index}, {build.state}"
            yield from (f"  {each.status:8} {each.name}: {each.detail}" for each in build.checks)


def _folders(diagnosis: Diagnosis, environment: Environment) -> list[Path | str]:
    """Return the paths that the findings may name."""
    python, settings = environment.python, environment.settings
    return [
        *(each.path for each in diagnosis.toolchains),
        python.executable,
        *python.path,
        environment.uv.venv,
        *(package.checkout for package in environment.packages if package.checkout),
        *(value for value in vars(settings).values() if isinstance(value, str | Path)),
    ]
