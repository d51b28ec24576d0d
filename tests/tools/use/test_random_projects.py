"""In randomly generated projects, `use` succeeds and changes only the ROCm part."""

import random

import pytest
import tomlkit
from support.shapes import WHEEL

LINUX = "sys_platform == 'linux'"
INDEXES = {"cpu": "cpu", "cuda": "cu128", "rocm": "rocm7.2"}


def random_project(rng):
    """Return a pyproject table, and the flags and platform of each of its non-ROCm parts."""
    kind = rng.choice(["extra", "extra", "group", "marker"])
    rocm = rng.choice(["rocm", "amd", "gpu-b"])
    torch = rng.choice(["torch", "torch>=2.9", "Torch<2.10"])
    saxpy = rng.choice(["saxpy", "saxpy>=0.9", "Saxpy<2", "saxpy; os_name == 'posix'"])
    marker = (
        rng.choice([LINUX, "sys_platform != 'darwin'"])
        if kind == "marker" or rng.random() < 0.3
        else None
    )
    on_rocm = {"marker": marker} if marker else {}
    triton = f"triton-rocm; {marker}" if marker else "triton-rocm"
    base, uv = rng.sample(["numpy", "peft"], rng.randint(0, 2)), {}
    lists = {"tools": ["numpy"]}
    backends = {"rocm": rocm} | {
        name: name for name in rng.sample(["cpu", "cuda"], rng.randint(1, 2))
    }
    if kind == "marker":
        base += [torch, triton]
        sources = [{"index": "rocm"} | on_rocm]
        others = [([], "macos")]
    else:
        lists |= {name: [torch] for name in backends.values()}
        lists[rocm].append(triton)
        uv["conflicts"] = [[{kind: name} for name in backends.values()]]
        sources = [{"index": index, kind: name} for index, name in backends.items()]
        sources[0] |= on_rocm
        selected = [f"--{kind}={rocm}"]
        others = [([f"--{kind}={name}"], "linux") for name in lists if name != rocm]
        others += [([], "linux"), ([], "macos")] + ([(selected, "macos")] if marker else [])
    for entries in rng.sample([base, *lists.values()], rng.randint(0, 2)):
        entries.append(saxpy)
    uv["sources"] = {"torch": sources, "triton-rocm": sources[:1]}
    uv["index"] = [
        {"name": name, "url": f"https://torch.example.org/whl/{label}", "explicit": True}
        for name, label in INDEXES.items()
    ]
    project = {"name": "app", "version": "0", "requires-python": ">=3.11", "dependencies": base}
    table = {"project": project, "tool": {"uv": uv}}
    if kind == "group":
        table["dependency-groups"] = lists
    else:
        project["optional-dependencies"] = lists
    return table, others


@pytest.mark.parametrize(("seed", "count"), [(1, 6), pytest.param(2, 100, marks=pytest.mark.slow)])
def test_use_succeeds_and_leaves_other_parts_unchanged(hipbuild, shapes, seed, count):
    rng, refused = random.Random(seed), []
    for _ in range(count):
        table, others = random_project(rng)
        (shapes.project.folder / "uv.lock").unlink(missing_ok=True)
        text = shapes.take(tomlkit.dumps(table))
        shapes.project.uv("lock")
        before = [shapes.installs(*flags, platform=platform) for flags, platform in others]
        lock = shapes.project.state["uv.lock"]
        flags = rng.choice([[], ["--via=index"], ["--torch-index", f"{shapes.url}/whl/rocm7.2"]])
        result = hipbuild("use", "saxpy", "--arch=gfx90a", *flags)
        if result.status:
            assert (shapes.project.file.read_text(), shapes.project.state["uv.lock"]) == (
                text,
                lock,
            )
            refused.append(f"{text}\n{result.err}")
            continue
        installed = shapes.installs_as_printed(result.out)
        assert (installed.get("saxpy"), "+rocm" in installed["torch"]) == (WHEEL, True), result.out
        after = [shapes.installs(*flags, platform=platform) for flags, platform in others]
        assert after == before, text
        hipbuild.ok("use", "--remove")
        assert shapes.project.table == tomlkit.parse(text).unwrap()
    assert not refused, f"{len(refused)} of {count} were refused. The first:\n{refused[0]}"
