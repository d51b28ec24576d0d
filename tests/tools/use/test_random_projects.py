"""Projects made at random from usual parts: `use` changes only ROCm's part, or nothing."""

import random

import pytest
import tomlkit
from support.shapes import WHEEL

LINUX = "sys_platform == 'linux'"
INDEXES = {"cpu": "cpu", "cuda": "cu128", "rocm": "rocm7.2"}


def random_project(chance):
    """Return its table, and the flags and platform of each part that is not for ROCm."""
    kind = chance.choice(["extra", "extra", "group", "marker"])
    rocm = chance.choice(["rocm", "amd", "gpu-b"])
    torch = chance.choice(["torch", "torch>=2.9", "Torch<2.10"])
    saxpy = chance.choice(["saxpy", "saxpy>=0.9", "Saxpy<2", "saxpy; os_name == 'posix'"])
    marker = (
        chance.choice([LINUX, "sys_platform != 'darwin'"])
        if kind == "marker" or chance.random() < 0.3
        else None
    )
    on_rocm = {"marker": marker} if marker else {}
    triton = f"triton-rocm; {marker}" if marker else "triton-rocm"
    base, uv = chance.sample(["numpy", "peft"], chance.randint(0, 2)), {}
    lists = {"tools": ["numpy"]}
    backends = {"rocm": rocm} | {
        name: name for name in chance.sample(["cpu", "cuda"], chance.randint(1, 2))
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
    for entries in chance.sample([base, *lists.values()], chance.randint(0, 2)):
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
def test_no_damage_and_no_refusal(hipbuild, shapes, seed, count):
    chance, refused = random.Random(seed), []
    for _ in range(count):
        table, others = random_project(chance)
        (shapes.project.folder / "uv.lock").unlink(missing_ok=True)
        text = shapes.take(tomlkit.dumps(table))
        shapes.project.uv("lock")
        before = [shapes.installs(*flags, platform=platform) for flags, platform in others]
        lock = shapes.project.state["uv.lock"]
        flags = chance.choice([[], ["--via=index"], ["--torch-index", f"{shapes.url}/whl/rocm7.2"]])
        ran = hipbuild("use", "saxpy", "--arch=gfx90a", *flags)
        if ran.status:
            assert (shapes.project.file.read_text(), shapes.project.state["uv.lock"]) == (
                text,
                lock,
            )
            refused.append(f"{text}\n{ran.err}")
            continue
        installed = shapes.as_told(ran.out)
        assert (installed.get("saxpy"), "+rocm" in installed["torch"]) == (WHEEL, True), ran.out
        after = [shapes.installs(*flags, platform=platform) for flags, platform in others]
        assert after == before, text
        hipbuild.ok("use", "--remove")
        assert shapes.project.table == tomlkit.parse(text).unwrap()
    assert not refused, f"{len(refused)} of {count} were refused. The first:\n{refused[0]}"
