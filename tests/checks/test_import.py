"""The `import` check, on valid and broken extension modules from the real compiler."""

import functools
import os
import shutil
import sysconfig
from pathlib import Path

import pytest
from support.command import call
from support.compiled import KERNELS, wheel_of
from support.gpus import check_named, statuses

from hipbuild.rocm.toolchain.host import find_host

TAG = sysconfig.get_config_var("EXT_SUFFIX")
# Avoids Python.h, which may not be installed. The struct layout is the stable ABI's.
MODULE = """
struct Definition { long count; void *type, *base[3]; const char* name; void* rest[7]; };
extern "C" void *PyModuleDef_Init(Definition*), *PyImport_ImportModule(const char*);
extern "C" void PyErr_SetString(void*, const char*);
extern void* PyExc_RuntimeError;
static void* fail(const char* text) { PyErr_SetString(PyExc_RuntimeError, text); return nullptr; }
static Definition definition = {1, nullptr, {}, "module"};
%s() { %s; return PyModuleDef_Init(&definition); }
"""
RIGHT = 'extern "C" void* PyInit__core'
WRONG = 'extern "C" void* PyInit_core'


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    @functools.cache
    def compiled(source, *flags):
        path = tmp_path_factory.mktemp("module") / "module.so"
        call(
            find_host(None).cxx, "-shared", "-fPIC", "-xc++", "-", *flags, "-o", path, input=source
        )
        return path

    return compiled


@pytest.fixture
def module(library):
    return lambda init=RIGHT, act="", *flags: library(MODULE % (init, act), *flags)


@pytest.fixture
def imported(hipbuild):
    """Return a function that verifies a wheel with these files, and gives the `import` result."""

    def run(contents, tag="py3-none", metadata=""):
        path = Path(f"p-1.0-{tag}-linux_x86_64.whl")
        ran = hipbuild("verify", wheel_of(path, contents, metadata=metadata), "--json")
        checks = [c for c in ran.json["artifacts"][0]["checks"] if c["name"] == "import"]
        return "; ".join(f"{check['status']}: {check['detail']}" for check in checks)

    return run


@pytest.mark.usefixtures("no_toolchains")
def test_every_module_naming_scheme_is_imported(module, imported):
    contents = {
        f"p/_core{TAG}": module(),
        "p/a/_core.abi3.so": module(),
        "p-1.0.data/platlib/_core.so": module(),
        f"p/b/_core/__init__{TAG}": module(),
        "p/größe.abi3.so": module('extern "C" void* PyInitU_gre_6ka8i'),
        "p/_core.cpython-38-x86_64-linux-gnu.so": module(act="__builtin_trap()"),
    }
    assert imported(contents) == "passed: 5 modules imported"


@pytest.mark.parametrize(
    ("name", "init", "flags", "wanted"),
    [
        ("p/_core.abi3.so", WRONG, (), "PyInit__core (init functions found: PyInit_core)"),
        ("p/_core.so", WRONG, (), "PyInit__core"),
        ("p/_core.cpython-38-x86_64-linux-gnu.so", WRONG, (), "PyInit__core"),
        ("p/_core.so", "void* PyInit__core", (), "PyInit__core (init functions found: _Z12PyInit"),
        (
            "p/_core.so",
            RIGHT,
            ("-fvisibility=hidden",),
            "PyInit__core (init functions found: none)",
        ),
        ("p/__init__.abi3.so", 'extern "C" void* PyInit___init__', (), "PyInit_p"),
        ("p/größe.so", 'extern "C" void* PyInit_größe', (), "PyInitU_gre_6ka8i"),
    ],
)
@pytest.mark.usefixtures("no_toolchains")
def test_a_wrong_init_function_is_found_for_any_python(module, imported, name, init, flags, wanted):
    found = imported({name: module(init, "", *flags)}, tag="cp38-cp38")
    assert found.startswith(f"failed: {name} does not export {wanted}")


@pytest.mark.usefixtures("no_toolchains")
def test_a_plain_library_counts_as_a_module_only_if_the_wheel_imports_it(library, module, imported):
    contents = {
        "p/plain.so": library("int x;"),
        "p/_raw.abi3.so": library("int x;"),
        "p/libembeds.so": module(WRONG),
        "p.libs/other.so": module(WRONG),
        "p/__init__.py": "try:\n    from . import _raw\nexcept ImportError:\n    pass\n",
    }
    assert imported(contents) == ""
    contents["p/__init__.py"] = "import absent\nfrom . import (\n    _raw,\n)\n"
    assert imported(contents).startswith("failed: p/_raw.abi3.so does not export PyInit__raw")


@pytest.mark.usefixtures("no_toolchains")
def test_the_init_function_may_be_in_a_library_that_the_module_links(library, module, imported):
    common = module(RIGHT, "", "-Wl,-soname,libcommon.so")
    shim = library("", "-xnone", "-Wl,--no-as-needed,-rpath,$ORIGIN", str(common))
    contents = {
        "p/libcommon.so": common,
        "p/_core.abi3.so": shim,
        "p/__init__.py": "import p._core",
    }
    assert imported(contents) == "passed: 1 module imported"


@pytest.mark.parametrize(
    ("act", "package", "outcome"),
    [
        ('return fail("bad table")', "", "failed: failed to import p._core: RuntimeError: bad t"),
        ("__builtin_trap()", "", "failed: failed to import p._core: crashed"),
        ("", "import os\nos._exit(0)", "failed: failed to import p._core: the process exited"),
        ("", "import p.forgotten", "failed: failed to import p._core: ModuleNotFoundError"),
        ("", "from p._core import gpu", "failed: failed to import p._core: ImportError"),
        (
            "",
            "import ctypes\nctypes.CDLL(__path__[0] + '/libgone.so')",
            "failed: failed to import p._core",
        ),
        ("", "import absent.part", "not-run: p._core requires absent, which is not installed"),
        (
            'if (!PyImport_ImportModule("absent")) return fail("Absent failed")',
            "",
            "not-run: p._core requires absent,",
        ),
        ("", "import raises", "not-run: p._core requires a dependency that does not work"),
        ("", "import crashes", "not-run: p._core requires a dependency that does not work"),
        ("", "import old\nold.feature", "not-run: p._core requires old>=2, but 1.0 is installed"),
        ("", "raise RuntimeError('No AMD GPU was found')", "not-run: p._core requires a GPU"),
        (
            "",
            "import ctypes\nctypes.CDLL('librocgone.so.1')",
            "not-run: p._core requires a library",
        ),
    ],
)
@pytest.mark.usefixtures("no_toolchains")
def test_an_import_error_fails_only_if_the_wheel_caused_it(
    module, imported, tmp_path, monkeypatch, act, package, outcome
):
    (site := tmp_path / "site/old-1.0.dist-info").mkdir(parents=True)
    (site / "METADATA").write_text("Name: old\nVersion: 1.0\n")
    for name, text in {"old": "", "raises": "1 / 0", "crashes": "import os\nos.abort()"}.items():
        (site.parent / f"{name}.py").write_text(text)
    monkeypatch.setenv("PYTHONPATH", str(site.parent))
    contents = {"p/_core.abi3.so": module(act=act), "p/__init__.py": package}
    metadata = "Requires-Dist: old>=2\n" if "old" in package else ""
    assert imported(contents, metadata=metadata).startswith(outcome)


@pytest.mark.usefixtures("no_toolchains")
def test_one_modules_import_does_not_affect_anothers_result(module, imported):
    once = "import sys\nassert not hasattr(sys, 'variant')\nsys.variant = 1"
    contents = {f"p/{name}/_core.so": module() for name in "ab"}
    assert imported(contents | {"p/a/__init__.py": once, "p/b/__init__.py": once}).startswith(
        "passed"
    )
    found = imported(contents | {"p/a/__init__.py": "import absent", "p/b/__init__.py": "1 / 0"})
    assert found.startswith("failed: failed to import p.b._core: ZeroDivisionError")


@pytest.mark.parametrize("act", ['return fail("error 100")', "__builtin_trap()"])
def test_a_module_that_requires_a_gpu_is_not_run(compiler, imported, act):
    asks = 'extern "C" int hipGetDeviceCount(int*);'
    source = asks + MODULE % (RIGHT, f"int n; if (hipGetDeviceCount(&n)) {act}")
    built = compiler.hip("k.so", "gfx90a", source=KERNELS + source)
    assert imported({"p/_core.so": built}).startswith("not-run: p._core requires a GPU: ")


def test_a_broken_module_fails_the_build_and_a_missing_dependency_is_retried(
    hipbuild, plain, module, wheelhouse, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    (plain.folder / "tiny/__init__.py").write_text("import later\n")
    shutil.copy(module(WRONG), plain.folder / "tiny/_core.abi3.so")
    assert "does not export PyInit__core" in hipbuild.wheel_fails(5, plain.recipe())["message"]
    assert not wheelhouse.exists()

    shutil.copy(module(), plain.folder / "tiny/_core.abi3.so")
    assert statuses(hipbuild.wheel(plain.recipe()))["import"] == "not-run"
    (tmp_path / "later.py").touch()
    again = hipbuild.wheel(plain.recipe())
    assert (again["cached"], statuses(again)["import"]) == (True, "passed")


def test_a_recipes_check_may_share_a_name_with_a_built_in_check(hipbuild, plain, module):
    Path("own.py").write_text("print('my own')")
    recipe = plain.recipe('[[check]]\nname = "import"\nscript = "own.py"\nruns = "once"\n')
    shutil.copy(module(), plain.folder / "tiny/_core.abi3.so")
    artifact = hipbuild.wheel(recipe)
    assert check_named(artifact, "import")["detail"] == "my own"
    assert statuses(artifact)["import (built-in)"] == "passed"
