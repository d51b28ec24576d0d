"""Git LFS, shallow and SHA-256 repositories, index rules, and a recipe's `[fetch]`."""

import hashlib
import shutil
import tarfile
from pathlib import Path

import pytest
from support.command import call, commit_all
from support.habits import CMAKE, WITHOUT_HIP, makefile, recipe, write
from support.needs import program
from support.wheels import unpacked

pytestmark = pytest.mark.heavy

TABLE = b"the large table\n"
POINTER = (
    "version https://git-lfs.github.com/spec/v1\n"
    f"oid sha256:{hashlib.sha256(TABLE).hexdigest()}\nsize {len(TABLE)}\n"
)


def output(hipbuild, *arguments):
    shutil.rmtree("unpacked", ignore_errors=True)
    top = unpacked(hipbuild.binary("tiny.toml", *arguments), Path("unpacked"))
    return (top / "share/out").read_text().strip()


def failure(hipbuild, status, *arguments):
    error = hipbuild.fails(status, "binary", "tiny.toml", "--arch=gfx90a", *arguments)
    return f"{error['message']}\n{error['detail']}\n{error['hint']}"


def repository(command, files=(), init=(), folder="repo", more=""):
    write({"Makefile": makefile(command), **dict(files)}, folder)
    call("git", "init", *init, folder)
    commit_all(Path(folder), "v1.0")
    recipe(WITHOUT_HIP + more, f'git = "{Path("repo").absolute().as_uri()}", ref = "v1.0"')


class TestLargeFiles:
    @pytest.mark.parametrize("arguments", [(), ("--source", "repo")])
    def test_a_pointer_is_never_built(self, hipbuild, arguments):
        repository("cp table.bin out", {"table.bin": POINTER})
        said = failure(hipbuild, 3, *arguments)
        assert ("Git LFS pointer" in said, 'clean = ["table.bin"]' in said) == (True, True)

    def test_an_unneeded_pointer_can_be_cleaned(self, hipbuild):
        repository("ls > out", {"table.bin": POINTER}, more='clean = ["table.bin"]')
        assert output(hipbuild).split() == ["Makefile", "out"]

    def test_the_file_is_fetched_and_kept_for_offline(self, hipbuild, cache):
        program("git-lfs")
        call("git", "lfs", "install", "--skip-repo")
        attributes = "*.bin filter=lfs diff=lfs merge=lfs -text\n"
        command = "(cat table.bin; git describe --dirty) > out"
        repository(command, {".gitattributes": attributes, "table.bin": TABLE})
        assert call("git", "show", "HEAD:table.bin", cwd="repo") == POINTER
        assert output(hipbuild, "--source", "repo") == output(hipbuild) == "the large table\nv1.0"
        shutil.rmtree("repo/.git/lfs")
        shutil.rmtree("wheels")
        assert output(hipbuild, "--offline") == "the large table\nv1.0"


def test_git_describe_in_the_copy_matches_the_checkout(hipbuild):
    repository("git describe --dirty > out", {"notes": "", ".gitignore": "out"})
    checkout = ("--source", "repo")
    assert output(hipbuild) == output(hipbuild, *checkout) == "v1.0"
    write({"repo/notes": "edited"})
    assert output(hipbuild, *checkout) == "v1.0-dirty"
    commit_all(Path("repo"))
    assert output(hipbuild, *checkout).startswith("v1.0-1-g")
    call("git", "tag", "-am", "2", "v2.0", cwd="repo")
    assert output(hipbuild, *checkout) == "v2.0"


def test_a_shallow_mirror_can_be_updated(hipbuild):
    repository("git describe > out", folder="full")
    commit_all(Path("full"), "v1.0")
    call("git", "clone", "--depth=1", Path("full").absolute().as_uri(), "repo")
    assert output(hipbuild) == output(hipbuild, "--source", "repo") == "v1.0"
    commit_all(Path("full"))
    commit_all(Path("full"), "v2.0")
    call("git", "fetch", "--depth=1", "origin", "tag", "v2.0", cwd="repo")
    assert output(hipbuild, "--ref", "v2.0") == "v2.0"


def test_a_sha256_repository_builds(hipbuild):
    repository("git rev-parse HEAD > out", init=["--object-format=sha256"])
    assert len(output(hipbuild)) == len(output(hipbuild, "--source", "repo")) == 64


@pytest.mark.parametrize(
    ("asked", "links", "taken"),
    [
        ("tiny", {"1.0": '"', "2.0": '" data-yanked="broken"'}, "1.0"),
        ("tiny==2.0", {"1.0": '"', "2.0": '" data-yanked="broken"'}, "2.0"),
        ("tiny>=2", {"1.0": '"', "2.0": '" data-yanked="broken"'}, "yanked"),
        ("tiny", {"1.0": '"', "2.0": '" data-requires-python="&gt;=4"'}, "1.0"),
        ("tiny==2.0", {"2.0": '" data-requires-python="&gt;=4"'}, "Python>=4"),
        ("tiny", {"1.0": '"', "2.0rc1": '"'}, "1.0"),
        ("tiny>=1.0a1", {"1.0": '"', "2.0rc1": '"'}, "2.0rc1"),
        ("tiny", {"1.0": f'#sha256={"0" * 64}"'}, "its index lists 0000"),
        ("tiny", {"1.0": f'#md5={"0" * 32}"'}, "its index lists 0000"),
    ],
)
def test_an_sdist_is_chosen_by_the_rules_of_its_index(hipbuild, index, asked, links, taken):
    page = "".join(
        f'<a href="tiny-{v}.tar.gz{rest}>tiny-{v}.tar.gz</a>' for v, rest in links.items()
    )
    write({"tiny/index.html": page}, index)
    for version in links:
        write({"sdist/Makefile": makefile(f"echo {version} > out")})
        with tarfile.open(index / f"tiny/tiny-{version}.tar.gz", "w:gz") as archive:
            archive.add("sdist", f"tiny-{version}")
    path = Path(recipe(WITHOUT_HIP, f'pypi = "{asked}"'))
    path.write_text(path.read_text().replace('version = "1.0"\n', ""))
    assert output(hipbuild) == taken if taken in links else taken in failure(hipbuild, 3)


class TestFurtherSources:
    STEPS = 'cmake = {}\nverify.device-code = "none"\n'

    @pytest.fixture(autouse=True)
    def commit(self):
        write({"CMakeLists.txt": "install(FILES out DESTINATION share)\n", "out": "one"}, "dep")
        return commit_all(Path("dep"), "v1")

    def fetching(self, how, more=""):
        declare = f"include(FetchContent)\nFetchContent_Declare(Dep {how})\n"
        text = f"{CMAKE.format('NONE')}{declare}FetchContent_MakeAvailable(Dep)\n"
        write({"src/CMakeLists.txt": text})
        recipe(self.STEPS + more)

    def test_the_recipes_source_replaces_a_download(self, hipbuild, commit):
        how = "GIT_REPOSITORY https://dep.invalid/dep GIT_TAG main"
        self.fetching(how, f'fetch.dep = {{ git = "dep", commit = "{commit}" }}')
        assert output(hipbuild) == "one"
        write({"dep/out": "two"})
        self.fetching(how, f'fetch.dep = {{ git = "dep", commit = "{commit_all(Path("dep"))}" }}')
        assert output(hipbuild) == "two"
        self.fetching(how, 'fetch.dep.path = "dep"')
        assert output(hipbuild) == "two"
        write({"dep/out": "three"})
        assert output(hipbuild) == "three"

    def test_it_is_fetched_only_if_its_condition_is_met(self, hipbuild, commit):
        fetch = f'fetch.dep = {{ git = "gone", commit = "{commit}", when.option.dep = true }}'
        self.fetching("SOURCE_DIR ${CMAKE_SOURCE_DIR}/own", f"options.dep.default = false\n{fetch}")
        own = {"CMakeLists.txt": "install(FILES out DESTINATION share)\n", "out": "own"}
        write(own, "src/own")
        assert output(hipbuild) == "own"
        self.fetching("", f"options.dep.default = true\n{fetch}")
        assert "gone" in failure(hipbuild, 3)

    def test_an_unpinned_source_is_rejected(self, hipbuild):
        self.fetching("", 'fetch.dep = { git = "dep", ref = "main" }')
        assert "fetch.dep is not pinned" in failure(hipbuild, 2)

    @pytest.mark.parametrize("tag", ["main", "origin/main"])
    def test_a_fetched_branch_is_refused_with_the_line_that_pins_it(self, hipbuild, tag):
        how = f"GIT_REPOSITORY {Path('dep').absolute()} GIT_TAG {tag}"
        self.fetching(how)
        line = failure(hipbuild, 2).partition("in the recipe: ")[2].partition(". CMake")[0]
        self.fetching(how, line)
        assert output(hipbuild) == "one"

    @pytest.mark.parametrize("by_hash", [True, False])
    def test_a_commit_or_a_tag_may_be_fetched(self, hipbuild, commit, by_hash):
        self.fetching(
            f"GIT_REPOSITORY {Path('dep').absolute()} GIT_TAG {commit if by_hash else 'v1'}"
        )
        assert output(hipbuild) == "one"

    def test_a_branch_archive_and_a_clone_by_make_are_rejected(self, hipbuild):
        archive = Path(shutil.make_archive("heads/main", "gztar", "dep"))
        self.fetching(f"URL {archive.absolute().as_uri()}")
        assert "main.tar.gz, which is not pinned" in failure(hipbuild, 2)
        write({"src/Makefile": makefile(f"git clone {Path('dep').absolute()}", "cp dep/out .")})
        recipe(WITHOUT_HIP)
        assert "fetch.dep = " in failure(hipbuild, 2)
