"""Read a packaged wheel back. It is refused, or described in a manifest."""

from datetime import datetime, timezone

from hipbuild import events, files
from hipbuild.binaries import scan_wheel
from hipbuild.builder import Packaged, Pinned, Plan, Workspace
from hipbuild.checks import check_promised_code, check_runpath, check_targets, needs_of
from hipbuild.errors import CheckError
from hipbuild.gfx import parse_targets
from hipbuild.recipe import expand
from hipbuild.version import __version__
from hipbuild.wheelhouse import Manifest, Variant

_CURES = {
    "device-code": "check the recipe's verify.device-code, and its switch for HIP: "
    "a wrong one builds for the CPU and exits 0",
    "targets": "give the project its targets by the name that it reads, as in "
    'define = { MY_ARCHS = "{targets}" }, or patch out its own list',
    "runpath": "have the project link without that path",
}


def read_back(wheel: Packaged, plan: Plan, requirements: Pinned, workspace: Workspace) -> Manifest:
    verify = plan.recipe.verify
    with events.task("reading the device code back"):
        binaries = scan_wheel(wheel.path, workspace / "tmp")
    checks = (
        check_promised_code(binaries, [expand(text, plan.values) for text in verify.patterns]),
        check_targets(binaries, plan.targets, parse_targets(verify.extra_targets)),
        check_runpath(binaries, plan.runtime_paths),
    )
    if failed := [check for check in checks if check.status == "failed"]:
        first, *others = failed
        raise CheckError(
            "check-failed",
            f"{plan.recipe.name} is refused, and nothing was published: {first.detail}",
            detail="\n".join(f"{check.name}: {check.detail}" for check in others),
            hint=f"{_CURES[first.name]}. The refused wheel is {wheel.path}",
        )
    targets = tuple(map(str, plan.targets)) if plan.rocm else ()
    reads_torch = any(name.startswith("runtime-hip") for name in plan.inputs["placeholders"])
    return Manifest(
        file=wheel.path.name,
        sha256=files.sha256_of(wheel.path),
        size=wheel.path.stat().st_size,
        name=wheel.name,
        version=wheel.version,
        tag=wheel.tag,
        requires_python=wheel.requires_python,
        recipe=plan.recipe.name,
        rocm=plan.rocm,
        targets=targets,
        variant=Variant(
            options=dict(plan.options),
            source=plan.source.origin,
            targets=targets,
            torch=plan.values["runtime-hip"] if reads_torch else None,
        ),
        needs=needs_of(binaries),
        checks=checks,
        key=plan.key(requirements.pins),
        request_key=plan.request_key,
        inputs=plan.inputs,
        build_requirements=requirements,
        created=datetime.now(timezone.utc).isoformat(timespec="milliseconds"),
        hipbuild=__version__,
    )
