import base64
import csv
import hashlib
import sys
import sysconfig
import zipfile

from support.command import call
from support.wheels import install, llvm_runpath, manifest, member, members

LIBRARIES = """'''
mkdir tiny/lib
echo 'int inner() {{ return 42; }}' | $CC -xc - -shared -fPIC -o tiny/lib/libinner.so
echo 'int inner(); int outer() {{ return inner(); }}' | $CC -xc - -xnone -shared -fPIC \
    $PWD/tiny/lib/libinner.so -o tiny/libouter.so \
    -Wl,--disable-new-dtags,-rpath,$PWD/tiny/lib::'$ORIGIN/kept':
'''"""


def test_the_local_version_and_the_tag_agree_everywhere(hipbuild, plain):
    variables = 'env = { TINY_VERSION = "1.0+cpu", TINY_TAG = "cp311-cp311-manylinux2014_x86_64" }'
    artifact = hipbuild.wheel(plain.recipe(f'[wheel]\n{variables}\ntag = "py3-none"'))
    version = f"1.0+rocm.h{manifest(artifact)['key'][:8]}"
    assert artifact["path"].endswith(f"/tiny-{version}-py3-none-linux_x86_64.whl")
    assert {name.split("/")[0] for name in members(artifact)} == {
        "tiny",
        f"tiny-{version}.data",
        f"tiny-{version}.dist-info",
    }
    assert member(artifact, "METADATA").decode() == (
        f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}\nRequires-Python: >=3.9\n"
        "\nVersion: 0\n"
    )
    assert member(artifact, "WHEEL").endswith(b"true\nTag: py3-none-linux_x86_64\n")


def test_the_record_is_valid_and_times_and_modes_are_normalized(hipbuild, plain):
    (plain.folder / "tiny/a, b.sh").touch(0o700)
    artifact = hipbuild.wheel(plain.recipe())
    with zipfile.ZipFile(artifact["path"]) as wheel:
        *rows, own = csv.reader(member(artifact, "RECORD").decode().splitlines())
        assert [row[0] for row in (*rows, own)] == wheel.namelist()
        for name, digest, size in rows:
            content = wheel.read(name)
            actual = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            assert (digest, int(size)) == (f"sha256={actual}", len(content))
        assert {info.date_time for info in wheel.infolist()} == {(1980, 1, 1, 0, 0, 0)}
        assert wheel.getinfo("tiny/a, b.sh").external_attr >> 16 == 0o100755
        assert wheel.getinfo("tiny/__init__.py").external_attr >> 16 == 0o100644


def test_libraries_find_each_other_without_build_paths(hipbuild, plain, rocm, tmp_path):
    recipe = plain.recipe(f"[wheel]\nenv.TINY_SCRIPT = {LIBRARIES}")
    (recipe.parent / "hipbuild.toml").write_text('runtime-paths = ["/apps/rocm/lib"]')
    artifact = hipbuild.wheel(recipe)
    assert artifact["path"].endswith("-py3-none-linux_x86_64.whl")
    assert llvm_runpath(rocm, member(artifact, "libouter.so")) == [
        ("RUNPATH", "$ORIGIN/kept:$ORIGIN/lib:/apps/rocm/lib")
    ]
    install("uv", artifact["indexes"][0], "tiny", tmp_path / "site")
    load = "import ctypes; print(ctypes.CDLL('tiny/libouter.so').outer())"
    assert call(sys.executable, "-c", load, cwd=tmp_path / "site") == "42\n"


def test_files_can_be_excluded_and_renamed(hipbuild, plain):
    for name in ("old.txt", "junk.tmp"):
        (plain.folder / "tiny" / name).touch()
    step = '[wheel]\nexclude = ["*.tmp", "*.json"]\nrename."tiny/o*.txt" = "{targets}.txt"'
    names = members(hipbuild.wheel(plain.recipe(step)))
    assert [name for name in names if name.startswith("tiny/")] == [
        "tiny/__init__.py",
        "tiny/gfx90a.txt",
    ]


def test_an_extension_module_packed_as_data_ties_the_wheel_to_its_python(hipbuild, plain):
    (plain.folder / f"tiny/module{sysconfig.get_config_var('EXT_SUFFIX')}").touch()
    own = "cp{}{}".format(*sys.version_info)
    assert f"-{own}-{own}" in hipbuild.wheel(plain.recipe())["path"]


def test_a_tag_that_the_python_cannot_install_is_an_error(hipbuild, plain):
    error = hipbuild.wheel_fails(2, plain.recipe('[wheel]\ntag = "cp399-cp399"'))
    assert "cannot install a cp399-cp399 wheel" in error["message"]


def test_a_directory_can_be_excluded_and_an_unused_pattern_is_reported(hipbuild, plain):
    (plain.folder / "tiny/tests").mkdir()
    (plain.folder / "tiny/tests/a.py").touch()
    artifact = hipbuild.wheel(plain.recipe('[wheel]\nexclude = ["tiny/tests", "tests", "*-info"]'))
    assert [name for name in members(artifact) if "tests" in name] == []
    assert any(name.endswith("/METADATA") for name in members(artifact))
    assert "wheel.exclude: tests matches nothing" in hipbuild.last.err
