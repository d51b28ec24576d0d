"""`load` and `doctor` under each layout of a ROCm torch. The loader is real; HIP is fake."""

import shutil
from pathlib import Path

import pytest
from support.compiled import wheel_of
from support.gpus import check_named
from support.habits import write
from support.stand_ins import python_with_torch

from hipbuild.rocm.torch.import_order import imports_torch_first

LAYOUTS = ["bare names", "preloaded", "by RPATH"]
LOADS = "import ctypes, os\nctypes.CDLL(os.path.dirname(__file__) + '/libk.so')\n"
TORCHS_INIT = """\
import ctypes, glob, os
site = os.path.dirname(os.path.dirname(__file__))
for path in sorted(glob.glob(site + {preloaded!r})):
    ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
ctypes.CDLL(site + "/torch/lib/libc10.so")
"""


@pytest.fixture
def torch_with(compiler, stand_in_runtime, tmp_path):
    """Return a function that creates a Python whose torch bundles ROCm in a given layout."""

    def make(layout):
        python = python_with_torch(tmp_path / "venv", "7.2", "2.13.0+rocm7.2")
        site = next(python.parents[1].glob("lib/*/site-packages"))
        core, libraries = site / "_rocm_sdk_core/lib", site / "_rocm_sdk_libraries_gfx90a/lib"
        hip, blas = core / "libamdhip64.so.7", libraries / "libhipblas.so.3"
        if layout == "bare names":
            hip, blas = site / "torch/lib/libamdhip64.so", site / "torch/lib/libhipblas.so"
        write({hip: (stand_in_runtime / "libamdhip64.so.7").read_bytes()})
        write({blas: compiler.cpp("libhipblas.so.3", "").read_bytes()})
        # A library with no soname is recorded by its file's name, as PyTorch's wheels have it.
        named = [compiler.cpp(path.name, "") for path in (hip, blas)]
        folders = [f"$ORIGIN/../../{folder.relative_to(site)}" for folder in (core, libraries)]
        search = ":".join(["$ORIGIN", *(folders if layout == "by RPATH" else ())])
        c10 = compiler.cpp("libc10.so", "", *named, f"-Wl,-rpath,{search}")
        preloaded = "/_rocm_sdk_*/lib/*.so*" if layout == "preloaded" else "/nothing"
        init = TORCHS_INIT.format(preloaded=preloaded)
        write({"lib/libc10.so": c10.read_bytes(), "__init__.py": init}, site / "torch")
        return python

    return make


def wheel_with(compiler, init, *flags):
    library = compiler.hip("libk.so", "gfx90a", "-Wl,--no-as-needed", *flags)
    contents = {"pkg/__init__.py": init, "pkg/libk.so": library}
    return wheel_of(Path("pkg-1.0-py3-none-linux_x86_64.whl"), contents)


def checks_of(hipbuild, wheel, python, status=0):
    ran = hipbuild("verify", wheel, "--python", python, "--json")
    assert ran.status == status, ran.err
    return (check_named(ran.json["artifacts"][0], name) for name in ("libraries", "load"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_extension_loads_if_its_package_imports_torch(hipbuild, compiler, torch_with, layout):
    python = torch_with(layout)
    wheel = wheel_with(compiler, f"import torch\n{LOADS}", compiler / "libc10.so")
    libraries, load = checks_of(hipbuild, wheel, python)
    assert (libraries["status"], load["status"]) == ("passed", "passed")
    assert "after `import torch`, under the ROCm of torch" in load["detail"]


def test_the_load_check_is_not_run_if_the_package_does_not_import_torch(
    hipbuild, compiler, torch_with
):
    python = torch_with("preloaded")
    _, load = checks_of(hipbuild, wheel_with(compiler, LOADS, compiler / "libc10.so"), python)
    assert (load["status"], "only after `import torch`" in load["detail"]) == ("not-run", True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_wheel_that_does_not_import_torch_fails_if_only_torch_has_rocm(
    hipbuild, compiler, torch_with, layout
):
    python, wheel = torch_with(layout), wheel_with(compiler, LOADS)
    _, load = checks_of(hipbuild, wheel, python, status=5)
    assert "the only ROCm available is torch's" in load["detail"]
    shutil.unpack_archive(wheel, next(python.parents[1].glob("lib/*/site-packages")), "zip")
    findings = hipbuild("doctor", "--python", python, "--arch=gfx90a", "--json").json["findings"]
    assert any("pkg 1.0 does not import torch first" in each["detail"] for each in findings)


def test_a_wheel_can_load_amds_packages_through_its_runpath(hipbuild, compiler, torch_with):
    wheel = wheel_with(compiler, LOADS, "-Wl,-rpath,$ORIGIN/../_rocm_sdk_core/lib")
    _, load = checks_of(hipbuild, wheel, torch_with("by RPATH"))
    assert (load["status"], "after" in load["detail"]) == ("passed", False)


def test_loading_two_runtimes_in_one_process_fails(hipbuild, compiler, torch_with, gpus):
    gpus()
    python = torch_with("bare names")
    _, load = checks_of(hipbuild, wheel_with(compiler, LOADS), python, status=5)
    assert "a later `import torch` loads a second one" in load["detail"]
    _, load = checks_of(hipbuild, wheel_with(compiler, f"import torch\n{LOADS}"), python)
    assert load["status"] == "passed"


def test_a_build_that_needs_torch_imported_first_is_accepted_with_a_hint(
    hipbuild, hip_project, torch_with
):
    artifact = hipbuild.wheel(hip_project.recipe(), "--python", torch_with("preloaded"))
    load = check_named(artifact, "load")
    assert (load["status"], "Import torch first" in load["detail"]) == ("not-run", True)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"__init__.py": "import torch\nfrom . import _C"}, True),
        ({"__init__.py": "from . import _C\nimport torch"}, False),
        (
            {"__init__.py": "from .a.b import c", "a/b.py": "import torch.nn\nfrom .. import _C"},
            True,
        ),
        ({"__init__.py": "if TYPE_CHECKING:\n  import torch\nimport pkg._C"}, False),
        ({"__init__.py": "def later():\n  import torch"}, False),
        ({"__init__.py": "def load():\n  return CDLL(path)\nimport torch\nload()"}, True),
        ({"__init__.py": "def load():\n  import torch\n  torch.ops.load_library(path)"}, True),
        ({"__init__.py": "this is not Python"}, False),
    ],
)
def test_the_import_order_is_detected(tmp_path, files, expected):
    write(files | {"_C.abi3.so": ""}, tmp_path / "pkg")
    assert imports_torch_first(tmp_path, ["pkg/_C.abi3.so"]) == expected


def test_doctor_recognizes_amds_split_wheels(hipbuild, compiler, torch_with):
    python = torch_with("preloaded")
    site = next(python.parents[1].glob("lib/*/site-packages"))
    marked = '__attribute__((section(".rocm_kpack_ref"), used)) char reference[] = "torch";'
    rocblas = site / "_rocm_sdk_libraries_gfx90a/lib"
    write(
        {site / "torch/lib/libtorch_hip.so": compiler.cpp("libtorch_hip.so", marked).read_bytes()}
    )
    write({"librocblas.so.5": compiler.cpp("librocblas.so.5", "").read_bytes()}, rocblas)

    def failed():
        ran = hipbuild("doctor", "--python", python, "--arch=gfx1151", "--json")
        return {f["name"]: f["cure"] for f in ran.json["findings"] if f["status"] == "failed"}

    write({".kpack/torch_gfx942.kpack": "KPAK"}, site / "torch")
    cures = failed()
    assert cures.keys() == {"torch-code", "rocblas"}
    assert cures["torch-code"] == cures["rocblas"]
    assert cures["rocblas"].endswith("whl-multi-arch/ 'torch[device-gfx1151]==2.13.0+rocm7.2'")
    write({".kpack/torch_gfx1151.kpack": "KPAK"}, site / "torch")
    write({"rocblas/library/gfx1151/TensileLibrary_lazy_gfx1151.dat": ""}, rocblas)
    assert failed() == {}
