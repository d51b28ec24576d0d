"""Are the consumer's glibc, libstdc++ and ROCm what the artifact needs?"""

from pathlib import Path

from packaging.version import Version

from hipbuild.binaries import Needs, highest_version, read_linkage
from hipbuild.checks.consumer import Consumer
from hipbuild.checks.machine import Machine
from hipbuild.checks.result import Check, verdict
from hipbuild.checks.subject import Subject
from hipbuild.toolchain import glibc_version
from hipbuild.wording import listed


def check_max_glibc(needs: Needs, limit: str | None) -> Check | None:
    if not (limit and needs.glibc):
        return None
    too_new = Version(needs.glibc) > Version(limit)
    detail = f"it needs glibc {needs.glibc}, and the setting max-glibc is {limit}"
    return Check("max-glibc", "failed" if too_new else "passed", detail)


def check_host(subject: Subject, machine: Machine) -> Check | None:
    needed = [name for b in subject.in_use if b.linkage for name in b.linkage.symbol_versions]
    floors = {name: highest_version(name, needed) for name in ("GLIBCXX", "CXXABI")}
    own = _libstdcxx_versions(machine) if any(floors.values()) else ()
    present = {name: highest_version(name, own) for name in floors}
    present["glibc"] = glibc_version()
    faults, met = [], []
    for name, floor in {"glibc": subject.needs.glibc, **floors}.items():
        if floor and Version(floor) > Version(present[name] or "0"):
            faults.append(f"it needs {name} {floor}, and here is {present[name] or 'none'}")
        elif floor:
            met.append(f"{name} {floor}")
    return verdict("host", faults, f"this machine meets {listed(met)}") if faults or met else None


def _libstdcxx_versions(machine: Machine) -> tuple[str, ...]:
    ran = machine.run(machine.script("find_libstdcxx.py"))
    linkage = read_linkage(Path(ran.stdout.splitlines()[-1])) if ran.status == "passed" else None
    return linkage.own_versions if linkage else ()


def check_rocm(needs: Needs, consumer: Consumer) -> Check | None:
    if not (wanted := needs.of("rocm")):
        return None
    if not (rocm := consumer.rocm):
        return Check("rocm", "not-run", f"neither torch nor this machine has {listed(wanted)}")
    faults = [f"{rocm} lacks {name}" for name in rocm.lacks(wanted)]
    return verdict("rocm", faults, f"{rocm} has {listed(wanted)}")
