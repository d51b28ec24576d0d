"""A plan is made from plain data, without a compiler or a source."""

import pickle
from dataclasses import replace
from pathlib import Path

import pytest
from packaging.version import Version

from hipbuild.builder.plan.code_format import CodeFormat, format_for
from hipbuild.builder.plan.make import make_plan
from hipbuild.builder.plan.model import BuildMachine, RocmFacts
from hipbuild.builder.plan.spec import BuildSpec
from hipbuild.builder.source.chosen import SourceFacts
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.recipe.lookup import load_recipe
from hipbuild.recipe.resolve import Conditions, resolve
from hipbuild.rocm.interpreter import Interpreter
from hipbuild.wheelhouse.pinned import Pinned

RECIPE = """\
schema = 1
name = "Some.Kernels"
kind = "wheel"
source.pypi = "kernels"
verify.device-code = ["*.so"]
wheel.env = { ARCHS = "{targets}", API_KEY = "made-up-key" }
"""
PYTHON = Interpreter(
    executable=Path("/nowhere/python"),
    base_executable=Path("/nowhere/python"),
    version=(3, 12),
    abi="cp312",
    scripts_dir=Path("/nowhere"),
    include_dir=Path("/nowhere"),
    path=(),
    torch=None,
    environment={},
)
ROCM = RocmFacts(release=Version("7.2.4"), hip=Version("7.2.1"), identity={"hip": "7.2.1"})
MACHINE = BuildMachine(python=PYTHON, rocm=ROCM)


def plan_for(arch, machine=MACHINE, identity="sha256:1"):
    Path("recipe.toml").write_text(RECIPE)
    spec = BuildSpec(file=load_recipe("recipe.toml"), targets=parse_targets(arch), options={})
    given = Conditions(targets=spec.targets, options={}, hip=ROCM.hip, version=lambda: Version("1"))
    source = SourceFacts(identity=identity, origin="pypi kernels")
    return make_plan(spec, resolve(spec.file.recipe, given), source, machine, (), ())


@pytest.mark.parametrize(("arch", "named"), [("MI210", "gfx90a"), ("gfx90a gfx1100", "multi")])
def test_a_plan_derives_its_names_from_its_inputs(arch, named):
    plan = plan_for(arch)
    assert plan.version("1", Pinned()) == f"1+rocm.7.2.{named}.h{plan.key(Pinned())[:8]}"
    assert plan.slug == f"some-kernels-{named}-{plan.request_key[:8]}"


@pytest.mark.parametrize(
    ("public", "label"),
    [
        ("2.1.2", "rocm.7.2.torch.2.13.gfx90a"),
        ("2.3.2.post1", "rocm.torch.2.13.gfx90a"),
        ("0.5.0.dev20261001", "rocm.torch.2.13"),
    ],
)
def test_a_long_version_keeps_its_hash_within_uvs_length_limit(public, label):
    version = plan_for("gfx90a").version(public, Pinned(), Version("2.13"))
    assert (version.rpartition(".")[0], len(version) <= 47) == (f"{public}+{label}", True)


def test_the_key_depends_on_source_and_variables_but_not_target_order_or_python():
    key = plan_for("gfx90a gfx1100").request_key
    other_python = replace(MACHINE, python=replace(PYTHON, version=(3, 13)))
    assert plan_for("gfx1100 gfx90a", other_python).request_key == key
    assert plan_for("gfx90a gfx1100", identity="sha256:2").request_key != key
    assert plan_for("gfx90a gfx1100", replace(MACHINE, variables={"A": "b"})).request_key != key


def test_a_plan_is_plain_data_and_its_inputs_contain_no_secrets():
    plan = plan_for("gfx90a")
    assert pickle.loads(pickle.dumps(plan)) == plan
    assert "made-up-key" not in repr(plan.inputs)


@pytest.mark.parametrize(
    ("hip", "arch", "expected"),
    [
        ((5, 7), "gfx90a", CodeFormat(compress=False, code_object_version=5)),
        ((6, 2), "gfx90a", CodeFormat(compress=False, code_object_version=5)),
        ((6, 2), "gfx90a gfx11-generic", CodeFormat(compress=False)),
        ((6, 3), "gfx90a", CodeFormat(compress=True)),
        ((7, 0), "gfx11-generic", CodeFormat(compress=True)),
    ],
)
def test_the_code_format_follows_the_oldest_runtime(hip, arch, expected):
    assert format_for(hip, parse_targets(arch)) == expected


def test_the_code_format_is_part_of_the_key():
    formats = (CodeFormat(), CodeFormat(compress=True), CodeFormat(code_object_version=5))
    keys = {plan_for("gfx90a", replace(MACHINE, code_format=each)).request_key for each in formats}
    assert len(keys) == 3
