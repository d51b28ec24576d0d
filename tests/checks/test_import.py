"""Extension modules from the real compiler, sound ones and broken ones."""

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
# Without Python.h, which the machine need not have. The layout is that of the stable ABI.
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
    """The status and the detail of `import`, for someone else's wheel with these files."""

    def run(contents, tag="py3-none", metadata=""):
        path = Path(f"p-1.0-{tag}-linux_x86_64.whl")
        ran = hipbuild("verify", wheel_of(path, contents, metadata=metadata), "--json")
        checks = [c for c in ran.json["artifacts"][0]["checks"] if c["name"] == "import"]
        return "; ".join(f"{check['status']}: {check['detail']}" for check in checks)

    return run


@pytest.mark.usefixtures("no_toolchains")
def test_each_form_of_name_is_imported(module, imported):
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
        ("p/_core.abi3.so", WRONG, (), "PyInit__core (its init functions: PyInit_core)"),
        ("p/_core.so", WRONG, (), "PyInit__core"),
        ("p/_core.cpython-38-x86_64-linux-gnu.so", WRONG, (), "PyInit__core"),
        ("p/_core.so", "void* PyInit__core", (), "PyInit__core (its init functions: _Z12PyInit"),
        ("p/_core.so", RIGHT, ("-fvisibility=hidden",), "PyInit__core (its init functions: none)"),
        ("p/__init__.abi3.so", 'extern "C" void* PyInit___init__', (), "PyInit_p"),
        ("p/größe.so", 'extern "C" void* PyInit_größe', (), "PyInitU_gre_6ka8i"),
    ],
)
@pytest.mark.usefixtures("no_toolchains")
def test_a_wrong_init_function_is_found_for_any_python(module, imported, name, init, flags, wanted):
    found = imported({name: module(init, "", *flags)}, tag="cp38-cp38")
    assert found.startswith(f"failed: {name} does not export {wanted}")


@pytest.mark.usefixtures("no_toolchains")
def test_a_library_is_no_module_unless_the_wheel_imports_it(library, module, imported):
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
        ('return fail("bad table")', "", "failed: p._core cannot be imported: RuntimeError: bad t"),
        ("__builtin_trap()", "", "failed: p._core cannot be imported: it crashed"),
        ("", "import os\nos._exit(0)", "failed: p._core cannot be imported: it ended the process"),
        ("", "import p.forgotten", "failed: p._core cannot be imported: ModuleNotFoundError"),
        ("", "from p._core import gpu", "failed: p._core cannot be imported: ImportError"),
        ("", "import ctypes\nctypes.CDLL(__path__[0] + '/libgone.so')", "failed: p._core cannot"),
        ("", "import absent.part", "not-run: p._core needs absent; install that"),
        (
            'if (!PyImport_ImportModule("absent")) return fail("Absent failed")',
            "",
            "not-run: p._core needs absent;",
        ),
        ("", "import raises", "not-run: p._core needs something that does not work"),
        ("", "import crashes", "not-run: p._core needs something that does not work"),
        ("", "import old\nold.feature", "not-run: p._core needs old>=2, and this Python has 1.0"),
        ("", "raise RuntimeError('No AMD GPU was found')", "not-run: p._core needs a GPU"),
        ("", "import ctypes\nctypes.CDLL('librocgone.so.1')", "not-run: p._core needs a library"),
    ],
)
@pytest.mark.usefixtures("no_toolchains")
def test_whose_fault_a_failed_import_is(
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
def test_modules_are_judged_apart(module, imported):
    once = "import sys\nassert not hasattr(sys, 'variant')\nsys.variant = 1"
    contents = {f"p/{name}/_core.so": module() for name in "ab"}
    assert imported(contents | {"p/a/__init__.py": once, "p/b/__init__.py": once}).startswith(
        "passed"
    )
    found = imported(contents | {"p/a/__init__.py": "import absent", "p/b/__init__.py": "1 / 0"})
    assert found.startswith("failed: p.b._core cannot be imported: ZeroDivisionError")


@pytest.mark.parametrize("act", ['return fail("error 100")', "__builtin_trap()"])
def test_a_module_that_asks_the_real_runtime_for_a_gpu(compiler, imported, act):
    asks = 'extern "C" int hipGetDeviceCount(int*);'
    source = asks + MODULE % (RIGHT, f"int n; if (hipGetDeviceCount(&n)) {act}")
    built = compiler.hip("k.so", "gfx90a", source=KERNELS + source)
    assert imported({"p/_core.so": built}).startswith("not-run: p._core needs a GPU: ")


def test_a_build_is_refused_and_a_dependency_is_awaited(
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


def test_a_recipes_own_check_may_have_the_name(hipbuild, plain, module):
    Path("own.py").write_text("print('my own')")
    recipe = plain.recipe('[[check]]\nname = "import"\nscript = "own.py"\nruns = "once"\n')
    shutil.copy(module(), plain.folder / "tiny/_core.abi3.so")
    artifact = hipbuild.wheel(recipe)
    assert check_named(artifact, "import")["detail"] == "my own"
    assert statuses(artifact)["import (built-in)"] == "passed"
