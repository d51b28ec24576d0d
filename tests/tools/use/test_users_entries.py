"""`use` respects what the user wrote: bounds, unused entries and other workspace members."""

import sys
from pathlib import Path

import pytest
from support.habits import write
from support.releases import add_all
from support.uv_projects import publish

HEAD = '[project]\nname = "{}"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = [{}]\n'
FILES = {
    "requirements.txt": "tiny<2\n",
    "pyproject.toml": HEAD.format("app", '"tiny<2"'),
    "tool.py": '# /// script\n# dependencies = ["tiny<2"]\n# ///\n',
}


def versions(hipbuild, *arguments):
    return [package["version"] for package in hipbuild.ok("use", *arguments)["used"]["packages"]]


@pytest.mark.parametrize("name", FILES)
def test_upgrade_respects_the_users_bound(hipbuild, project, name):
    write({name: FILES[name]})
    flags = ("--project", name, "--python", sys.executable)
    add_all(hipbuild, "tiny-1.0+a", "tiny-2.0+a")
    assert versions(hipbuild, "tiny", *flags) == ["1.0+a"]
    assert "use --upgrade" not in hipbuild.last.err
    add_all(hipbuild, "tiny-1.1+a")
    assert versions(hipbuild, "--upgrade", *flags) == ["1.1+a"]
    for release in ("tiny==1.0", "tiny==1.1"):
        hipbuild.ok("index", "yank", release)
    assert "tiny<2" in hipbuild.fails(3, "use", "--upgrade", "--arch=gfx90a", *flags)["message"]
    assert versions(hipbuild, "tiny==2.0", "--arch=gfx90a", *flags) == ["2.0+a"]
    assert "outside the project's bounds" in hipbuild.last.err
    add_all(hipbuild, "tiny-2.1+a")
    assert versions(hipbuild, "--upgrade", *flags) == ["2.1+a"]


def test_upgrade_respects_the_users_bound_on_torch(hipbuild, project, torch_index):
    project.file.write_text(HEAD.format("app", '"torch<2.11"'))
    for flags in ([], ["--upgrade"]):
        hipbuild.ok("use", "--torch-index", torch_index, *flags)
    assert project.locked["torch"] == "2.10.0+rocm7.2"


def test_members_of_a_workspace_share_a_wheel(hipbuild, project):
    def use(member, *arguments):
        return versions(hipbuild, *arguments, "--project", member, "--wheelhouse=wheels")

    members = {f"{name}/pyproject.toml": HEAD.format(name, "") for name in "ab"}
    write(members)
    project.file.write_text('[tool.uv.workspace]\nmembers = ["a", "b"]\n')
    tag = "cp{0}{1}-cp{0}{1}-linux_x86_64".format(*sys.version_info)
    add_all(hipbuild, "tiny-1+a", tag=tag)
    use("a", "tiny")
    add_all(hipbuild, "tiny-2+a", tag=tag)
    assert use("b", "tiny") == ["1+a"]
    assert [path.parent.name for path in Path().glob("**/vendor")] == [""]
    assert use("b", "--upgrade") == ["2+a"]
    assert "tiny==2+a" in Path("a/pyproject.toml").read_text()
    use("a", "--remove")
    assert (project.locked["tiny"], Path(".python-version").exists()) == ("2+a", True)
    use("b", "--remove")
    assert {name: Path(name).read_text() for name in members} == members
    assert not Path(".python-version").exists()


def test_remove_keeps_an_unused_extra_and_index(hipbuild, project, torch_index):
    text = HEAD.format("app", "") + "\n[project.optional-dependencies]\nrocm = []\n"
    text += f'\n[[tool.uv.index]]\nname = "pytorch-rocm"\nurl = "{torch_index}"\nexplicit = true\n'
    project.file.write_text(text)
    hipbuild.ok("use", "--torch-index", torch_index)
    hipbuild.ok("use", "--remove")
    assert project.file.read_text() == text


def test_remove_restores_what_site_torch_replaced(hipbuild, project, site_module):
    text = HEAD.format("app", "") + '\n[tool.uv]\nexclude-dependencies = ["numpy"]\n'
    files = {"pyproject.toml": text, ".python-version": "{}.{}\n".format(*sys.version_info)}
    write(files)
    site_module()
    hipbuild.ok("use", "--site-torch")
    hipbuild.ok("use", "--remove")
    assert {name: Path(name).read_text() for name in files} == files


def test_remove_restores_the_python_of_a_workspace_member(hipbuild, project, site_module):
    files = {
        "pyproject.toml": '[tool.uv.workspace]\nmembers = ["a"]\n',
        "a/pyproject.toml": HEAD.format("a", ""),
        "a/.python-version": "{}.{}\n".format(*sys.version_info),
    }
    write(files)
    site_module()
    hipbuild.ok("use", "--site-torch", "--project", "a")
    assert Path("a/.python-version").read_text() != files["a/.python-version"]
    hipbuild.ok("use", "--remove", "--project", "a")
    assert Path("a/.python-version").read_text() == files["a/.python-version"]
    assert not Path(".python-version").exists()


def test_another_package_is_not_downgraded_for_the_wheel(hipbuild, project, publish_to_pypi):
    publish_to_pypi("peft", "2.0", "tiny>=9")
    add_all(hipbuild, "tiny-1+a")
    assert hipbuild.fails(2, "use", "tiny")["detail"] == "peft 2.0 would become 1.0"


def test_remove_restores_a_project_that_cannot_be_locked_without_the_wheel(hipbuild, project):
    project.file.write_text(FILES["pyproject.toml"])
    add_all(hipbuild, "tiny-1+a")
    hipbuild.ok("use", "tiny")
    hipbuild.ok("use", "--remove")
    assert "uv.lock is out of date" in hipbuild.last.err
    assert project.file.read_text() == FILES["pyproject.toml"]


def test_a_torch_by_url_must_match_the_wheel(hipbuild, shapes, tmp_path):
    publish(tmp_path / "files", "torch", "2.6.0+rocm6.4.2")
    url = next(tmp_path.glob("files/torch/*.whl")).as_uri()
    shapes.take(HEAD.format("app", f'"torch @ {url}"'))
    assert "uses HIP 6.4" in hipbuild.fails(3, "use", "saxpy")["detail"]


def test_a_torch_that_only_the_lock_reveals_must_match_the_wheel(hipbuild, shapes, tmp_path):
    publish(tmp_path / "links", "torch", "3.0+rocm6.4")
    text = HEAD.format("app", '"torch"') + f'[tool.uv]\nfind-links = ["{tmp_path}/links/torch"]\n'
    shapes.take(text)
    assert hipbuild.fails(2, "use", "saxpy")["code"] == "no-rocm-torch"
    assert shapes.project.file.read_text() == text


def test_upgrade_respects_a_constraint(hipbuild, project):
    constraint = '[tool.uv]\nconstraint-dependencies = ["tiny<2"]\n'
    project.file.write_text(HEAD.format("app", "") + constraint)
    add_all(hipbuild, "tiny-1.0+a", "tiny-2.0+a")
    assert versions(hipbuild, "tiny") == versions(hipbuild, "--upgrade") == ["1.0+a"]


@pytest.mark.parametrize("setting", ["no-binary = true", 'no-binary-package = ["Tiny"]'])
def test_a_project_that_forbids_the_wheel_is_refused(hipbuild, project, setting):
    project.file.write_text(HEAD.format("app", "") + f"[tool.uv]\n{setting}\n")
    add_all(hipbuild, "tiny-1+a")
    assert "no-binary" in hipbuild.fails(2, "use", "tiny")["message"]


def test_remove_keeps_what_the_user_added_later_for_another_platform(hipbuild, project):
    project.file.write_text(HEAD.format("app", "\"numpy; os_name == 'nt'\""))
    add_all(hipbuild, "tiny-1+a")
    hipbuild.ok("use", "tiny")
    later = "tiny; sys_platform == 'darwin'"
    project.file.write_text(project.file.read_text().replace('"numpy', f'"{later}", "numpy'))
    hipbuild.ok("use", "--remove")
    assert project.table["project"]["dependencies"] == [later, "numpy; os_name == 'nt'"]


def test_remove_refuses_a_wheel_that_the_user_vendored(hipbuild, project):
    source = '[tool.uv.sources]\nmine = { path = "vendor/mine-1-py3-none-any.whl" }\n'
    project.file.write_text(HEAD.format("app", '"mine==1"') + source)
    assert "has not added" in hipbuild.fails(2, "use", "--remove", "mine")["message"]


def test_the_diff_hides_secrets_in_context_lines(hipbuild, project):
    add_all(hipbuild, "tiny-1+a")
    index = "--extra-index-url https://index.invalid/hunter-2/simple\n"
    script = FILES["tool.py"] + 'PASSWORD = "hunter-2"\n'
    write({"requirements.txt": index + "tiny\n", "tool.py": script})
    for name in ("requirements.txt", "tool.py"):
        flags = ("--project", name, "--python", sys.executable, "--dry-run")
        diff = hipbuild.ok("use", "tiny", *flags)["used"]["diff"]
        assert ("tiny==1+a" in diff, "hunter" in diff) == (True, False)
