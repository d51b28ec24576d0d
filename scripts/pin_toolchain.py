"""Regenerate the pins of the managed ROCm from Debian's unstable and experimental suites.

Run it on Debian, as any user, with `make pins`. apt verifies the archive's signatures and resolves
the dependencies in a temporary directory, using the machine's mirror. Nothing is installed, but
every ROCm package is downloaded in order to list its files.
"""

import argparse
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta
from email import message_from_string
from email.message import Message
from email.utils import parsedate_to_datetime
from itertools import chain
from pathlib import Path, PurePosixPath

import msgspec

from hipbuild.base.records import write_record
from hipbuild.base.settings.load import load_settings
from hipbuild.rocm.toolchain.debian.archives import Archives, apt_archives
from hipbuild.rocm.toolchain.debian.pins import PINS_FILE, Component, DebianPackage, DebianPins
from hipbuild.rocm.toolchain.debian.unpack import LEFT_OUT

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"

COMPILER = ["hipcc", "ccache"]
LIBRARIES = """
    hipblas hipblaslt hipcub hipfft hiprand hipsolver hipsparse hipsparselt miopen rccl
    rocblas rocfft rocm-core rocprim rocrand rocsolver rocsparse rocthrust roctx rocwmma
"""
COMPONENTS = {name: [f"lib{name}-dev"] for name in LIBRARIES.split()} | {
    # Its header and its CMake package need hipBLAS's, which it does not depend on.
    "hipblaslt": ["libhipblaslt-dev", "libhipblas-dev"],
    "hipify": ["hipify-perl"],
    # Its CMake package requires the Fortran library, which it does not depend on.
    "hipsolver": ["libhipsolver-dev", "libhipsolver-fortran1"],
    # Its header includes hipSPARSE's, which it does not depend on.
    "hipsparselt": ["libhipsparselt-dev", "libhipsparse-dev"],
    "openmp": ["libomp-22-dev"],
    "rocm-cmake": ["rocm-cmake"],
    "rocm_smi": ["librocm-smi-dev"],
}
# What torch's LoadHIP.cmake looks for, which includes all that torch's headers include.
# They form the component torch-deps, which leaves out the libraries in ONLY_LOOKED_FOR.
FOR_TORCH = """
    hipblas hipblaslt hipcub hipfft hiprand hipsolver hipsparse hipsparselt miopen rccl
    rocblas rocm-core rocm_smi rocprim rocrand rocsolver rocthrust roctx
"""
# Together they are 1.4 GB. An extension uses torch's copies of them, if it uses them at all.
ONLY_LOOKED_FOR = re.compile(r"lib(hipsparselt|miopen|rccl|rocblas|rocrand|rocsolver)\d+")

# The host supplies these: builds use its C and C++ headers, linker and scripting languages.
FROM_THE_HOST = re.compile(
    r"binutils|debconf|kmod|pciutils|perl|(lib)?python3.*|lib32.*|libc6-(dev|i386)"
    r"|lib(gcc|objc|stdc\+\+)-\d+-dev|.*-base|libc-gconv.*|libsasl2-modules.*|openssl-provider.*"
)
# Large packages that other libraries need at run time, but not at link time.
BACKENDS = re.compile(r"libroc(blas|fft|solver|sparse)\d+|libmiopen-tests-data")
# The source packages whose files are visible to builds.
VISIBLE = re.compile(r"llvm-toolchain|roc|hip|miopen|rccl|ccache")
# Of these packages only one directory of headers is used. rocm_smi.h includes <libdrm/drm.h>.
ONLY_HEADERS = {"libdrm-dev": "usr/include/libdrm/"}
# The snapshot archive imports a few hours after the Release file is signed.
SNAPSHOT_DELAY = timedelta(hours=12)


def solve(mirror: str, state: Path) -> dict[str, Message]:
    """Return the control record of every package that apt would install."""
    for directory in ("lists/partial", "archives/partial", "empty"):
        (state / directory).mkdir(parents=True)
    (state / "status").touch()
    suites = ("unstable", "experimental")
    (state / "sources.list").write_text(
        "".join(f"deb [arch=amd64 signed-by={KEYRING}] {mirror} {s} main\n" for s in suites)
    )
    options = {
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": state / "empty",
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
        "APT::Architecture": "amd64",
        "APT::Install-Recommends": "false",
    }

    def apt(program: str, *arguments: str) -> str:
        command = [program, *(f"-o{name}={value}" for name, value in options.items()), *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    apt("apt-get", "update", "--error-on=any")
    roots = chain(COMPILER, *COMPONENTS.values())
    plan = apt("apt-get", "-s", "-t", "experimental", "install", *roots)
    chosen = map("=".join, re.findall(r"^Inst (\S+) \((\S+)", plan, re.MULTILINE))
    records = map(message_from_string, apt("apt-cache", "show", *chosen).strip().split("\n\n"))
    return {record["Package"]: record for record in records}


def closure(roots: list[str], records: dict[str, Message], *, to_load: bool) -> set[str]:
    found, queue = set(), list(roots)
    while queue:
        if (name := queue.pop()) in found:
            continue
        found.add(name)
        if name in ONLY_HEADERS:
            continue
        for needed in re.findall(r"(?:^|[,|] )([\w.+-]+)", records[name].get("Depends", "")):
            only_to_load = BACKENDS.fullmatch(needed) and not name.endswith("-dev")
            if needed in records and not FROM_THE_HOST.fullmatch(needed):
                queue += [needed] if to_load or not only_to_load else []
    return found


def pin(record: Message) -> DebianPackage:
    is_visible = VISIBLE.match(record["Filename"].split("/")[-2])
    return DebianPackage(
        file=record["Filename"],
        sha256=record["SHA256"],
        size=int(record["Size"]),
        installed_size=int(record["Installed-Size"]) * 1024,
        private=not (is_visible or record["Package"] in ONLY_HEADERS),
    )


def files_of(package: DebianPackage, archives: Archives) -> set[str]:
    """Download the package, and return the paths of its files and links."""
    with tempfile.TemporaryDirectory() as directory:
        deb = Path(directory, "package.deb")
        archives.fetch(package, deb, lambda _done, _total: None)
        command = ["dpkg-deb", "--contents", str(deb)]
        listing = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    names = re.findall(r"^[^d].*? \./(usr/.*?)(?: -> .*| link to .*)?$", listing, re.MULTILINE)
    return {name for name in names if not name.startswith(LEFT_OUT)}


def with_paths(pins: DebianPins, contents: dict[str, set[str]]) -> DebianPins:
    """Set the paths of each component's package.

    A directory that belongs to only one package is listed instead of its files.
    """
    contents = {
        name: {path for path in paths if path.startswith(ONLY_HEADERS.get(name, ""))}
        for name, paths in contents.items()
    }
    # hipBLASLt and hipSPARSELt ship some of the same files. Those belong to the first package.
    first = {path: name for name in sorted(contents, reverse=True) for path in contents[name]}
    contents = {name: {p for p in paths if first[p] == name} for name, paths in contents.items()}
    owners = defaultdict(set)
    for name, paths in contents.items():
        for path in map(PurePosixPath, paths):
            for place in (path, *path.parents):
                owners[place].add(name)

    def topmost(path: PurePosixPath, name: str) -> str:
        return str(next((up for up in reversed(path.parents) if owners[up] == {name}), path))

    packages = dict(pins.packages)
    for name in contents.keys() - set(pins.compiler):
        own = {topmost(PurePosixPath(path), name) for path in contents[name]}
        packages[name] = msgspec.structs.replace(packages[name], paths=in_order(own))
    return msgspec.structs.replace(pins, packages=packages)


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(names))


def make_pins(mirror: str) -> DebianPins:
    with tempfile.TemporaryDirectory() as directory:
        records = solve(mirror, Path(directory))
        release = next(Path(directory).glob("lists/*_experimental_InRelease")).read_text()
    signed = parsedate_to_datetime(re.findall(r"^Date: (.*)", release, re.MULTILINE)[0])
    compiler = closure(COMPILER, records, to_load=True)
    components, used = {}, set(compiler)
    for name, roots in sorted(COMPONENTS.items()):
        build, load = (closure(roots, records, to_load=flag) - compiler for flag in (False, True))
        components[name] = Component(build=in_order(build), runtime=in_order(load - build))
        used |= load
    roots = [root for name in FOR_TORCH.split() for root in COMPONENTS[name]]
    small = {name: entry for name, entry in records.items() if not ONLY_LOOKED_FOR.fullmatch(name)}
    for_torch = closure(roots, small, to_load=False) - compiler
    components["torch-deps"] = Component(build=in_order(for_torch), runtime=())
    rocm = re.findall(r"\d+\.\d+\.\d+", records["libamdhip64-dev"]["Version"])[0]
    return DebianPins(
        rocm=rocm,
        hip=rocm.rpartition(".")[0],
        snapshot=f"{signed + SNAPSHOT_DELAY:%Y%m%dT%H%M%SZ}",
        compiler=in_order(compiler),
        components=components,
        packages={name: pin(records[name]) for name in sorted(used)},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mirror", default=next(apt_archives(), None), help="a Debian archive")
    parser.add_argument("--output", type=Path, default=PINS_FILE)
    arguments = parser.parse_args()
    if not arguments.mirror:
        parser.error("apt has no Debian source; specify --mirror")
    pins = make_pins(arguments.mirror)
    archives = Archives(load_settings(debian_mirror=arguments.mirror), pins.snapshot)
    visible = {name: package for name, package in pins.packages.items() if not package.private}
    pins = with_paths(pins, {name: files_of(entry, archives) for name, entry in visible.items()})
    write_record(arguments.output, pins)
    print(f"pinned {len(pins.packages)} packages of ROCm {pins.rocm} in {arguments.output}")


if __name__ == "__main__":
    main()
