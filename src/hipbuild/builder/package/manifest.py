"""Describe a new artifact in a manifest."""

import msgspec

from hipbuild.builder.package.provenance import provenance_of
from hipbuild.builder.steps.cuda_layer import wavefront_warnings
from hipbuild.builder.steps.environment import BuildEnvironment
from hipbuild.gpu.binaries.needs import Needs
from hipbuild.recipe.placeholders import reads_torch
from hipbuild.wheelhouse.manifest import Manifest, Packaged, Variant, manifest_of_file


def manifest_for(packaged: Packaged, environment: BuildEnvironment, needs: Needs) -> Manifest:
    """Return the manifest of a new artifact. The caller adds the check results."""
    plan, requirements = environment.plan, environment.output.requirements
    torch_hip = plan.values["runtime-hip"] if reads_torch(plan.recipe.templates()) else None
    variant = Variant(
        options=plan.inputs.options or {},
        source=plan.source.origin,
        targets=tuple(map(str, plan.targets)) if plan.rocm else (),
        torch=plan.torch.version if plan.torch else torch_hip,
    )
    return msgspec.structs.replace(
        manifest_of_file(packaged, variant, needs, provenance_of(plan, requirements)),
        patches=tuple(patch.path.name for patch in plan.patches),
        had_network=environment.reaches_network,
        vouched=plan.recipe.cuda.vouch,
        warnings=wavefront_warnings(environment),
        check_scripts=plan.scripts,
        checked_torch=plan.machine.python.torch.version if plan.machine.python.torch else None,
    )
