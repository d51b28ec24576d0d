"""Create a plan from its inputs. These functions read no files and run no programs."""

from dataclasses import replace

import msgspec

from hipbuild.base.redaction import (
    HIDDEN,
    SHORTEST_SECRET,
    fingerprint,
    for_records,
    looks_secret,
    with_strings,
    without_credentials,
)
from hipbuild.builder.plan.model import BuildMachine, Plan
from hipbuild.builder.plan.spec import BuildSpec
from hipbuild.builder.source.chosen import SourceFacts
from hipbuild.builder.source.patch import LoadedPatch
from hipbuild.recipe.options import may_be_secret, without_secrets
from hipbuild.recipe.placeholders import names_in, values_for
from hipbuild.recipe.resolve import Resolved, step_tables
from hipbuild.recipe.scripts import CheckScript
from hipbuild.wheelhouse.inputs import PACKAGING_REVISION, Inputs
from hipbuild.wheelhouse.pinned import Pinned


def make_plan(
    spec: BuildSpec,
    recipe: Resolved,
    source: SourceFacts,
    machine: BuildMachine,
    patches: tuple[LoadedPatch, ...],
    scripts: tuple[CheckScript, ...],
) -> Plan:
    """Return the plan for a build. `recipe` is the spec's recipe, resolved for this build."""
    rocm, torch_hip = machine.rocm, machine.torch_hip
    targets = tuple(sorted(spec.targets))
    values = values_for(
        targets,
        spec.options,
        rocm.hip if rocm else None,
        torch_hip.version if torch_hip else None,
        rocm.release if rocm else None,
    )
    plan = Plan(
        recipe=recipe,
        recipe_path=spec.file.path,
        source=source,
        machine=machine,
        patches=patches,
        scripts=scripts,
        targets=targets,
        values=values,
        secrets=_declared_secrets(spec, machine),
        compresses=machine.code_format.compress,
        inputs=Inputs(),
    )
    return replace(plan, inputs=_redacted(_inputs_of(plan, spec), plan, spec))


def likely_secrets(spec: BuildSpec, recipe: Resolved) -> set[str]:
    """Return the recipe's values that look like secrets but are not declared as secrets.

    Such values are redacted from records and logs, but still affect the build key.
    """
    declared = spec.file.recipe.options
    likely = [v for name, v in spec.options.items() if may_be_secret(name, declared[name], v)]
    for table in step_tables(recipe):
        for name, value in table.items():
            if looks_secret(name, str(value)) and not any(names_in([str(value)])):
                likely.append(value)
    return {text for text in likely if isinstance(text, str) and len(text) >= SHORTEST_SECRET}


def _declared_secrets(spec: BuildSpec, machine: BuildMachine) -> dict[str, str]:
    declared = spec.file.recipe.options
    options = {name: str(spec.options[name]) for name in declared if declared[name].secret}
    variables = {name: machine.variables.get(name, "") for name in machine.secret_variables}
    return {name: value for name, value in (options | variables).items() if value}


def _inputs_of(plan: Plan, spec: BuildSpec) -> Inputs:
    machine, rocm = plan.machine, plan.machine.rocm
    options = without_secrets(spec.file.recipe, spec.options)
    hidden = {f"option.{name}": HIDDEN for name in options if options[name] == HIDDEN}
    used = sorted(plan.values.keys() & names_in(plan.recipe.templates()))
    return Inputs(
        packaging=PACKAGING_REVISION,
        source=plan.source.identity,
        subdirectory=plan.source.subdirectory,
        version=plan.source.supplied_version,
        tag=plan.source.release_tag,
        fetched={name: plan.source.further[name] for name in plan.recipe.fetched} or msgspec.UNSET,
        patches=tuple(patch.sha256 for patch in plan.patches),
        recipe=_recipe_inputs(plan.recipe),
        options=options,
        placeholders={name: hidden.get(name, plan.values[name]) for name in used},
        targets=tuple(map(str, plan.targets)) if rocm else (),
        toolchain=rocm.identity if rocm else None,
        launcher={"on": machine.has_launcher, "compress": plan.compresses} if rocm else None,
        code_object_version=machine.code_format.code_object_version or msgspec.UNSET,
        cuda_layer=machine.cuda_layer or msgspec.UNSET,
        torch=plan.torch.version if plan.torch else None,
        torch_requirements=machine.torch_view.versions if machine.torch_view else None,
        tools=dict(machine.tools),
        network=machine.allows_network,
        host=machine.host.identity if machine.host else None,
        image=machine.image,
        libraries=dict(machine.libraries),
        environment={
            name: "set" if name in machine.secret_variables else fingerprint(text)
            for name, text in machine.variables.items()
        },
        runtime_paths=machine.runtime_paths,
    )


def _recipe_inputs(recipe: Resolved) -> Resolved:
    """Return the part of a recipe that goes into the build key."""
    # An index's credentials do not affect the build, since the pins include each file's hash.
    index = recipe.wheel.index
    index = fingerprint(without_credentials(index)) if index else index
    wheel = msgspec.structs.replace(recipe.wheel, index=index)
    return msgspec.structs.replace(
        recipe, patches=(), fetched=(), checks=(), refusals=(), wheel=wheel
    )


def _redacted(inputs: Inputs, plan: Plan, spec: BuildSpec) -> Inputs:
    """Return `inputs` with likely secrets and private URLs redacted, so it can be published."""
    likely = likely_secrets(spec, plan.recipe)

    def redact(text: str) -> str:
        if text in likely:
            return f"{HIDDEN} ({fingerprint(text, is_password=True)})"
        return for_records(text)

    table = with_strings(msgspec.to_builtins(inputs), redact)
    if requires := plan.recipe.wheel.requires:  # Shorten their URLs in the same way as pins.
        table["recipe"]["wheel"]["requires"] = Pinned(requires).redacted().asked
    return msgspec.convert(table, Inputs)
