"""Migrate a project's .listing records from schema 1 (hipbuild 0.1.0 and 0.2.0) to schema 2."""

from collections.abc import Iterator

from hipbuild.base.records import digest_of
from hipbuild.wheelhouse import rules
from hipbuild.wheelhouse.project import Project, Recall, identities_of
from hipbuild.wheelhouse.status import StoredBuild


def migrated(project: Project) -> Project:
    """Return a project converted to schema 2, preserving the state of every build.

    Schema 1 kept no history of promotions, yanks and rollbacks, so they are inferred from each
    file's state. The same inference restores a lost recalls.json.
    """
    result = project
    for build in sorted(project.builds.values(), key=lambda build: build.arrival):
        result = result.with_recalls([*result.recalls, *_unrecorded_recalls(result, build)])
        if build.listing.schema == 1:
            result = result.with_listing(build.file, schema=2, changed={})
            for index in build.listing.indexes:
                result = result.with_entry(build.file, index, **_entry_of(project, build, index))
    return result


def _entry_of(project: Project, build: StoredBuild, index: str) -> dict[str, bool]:
    leader = project.leader(build.file, index)
    if leader is build:
        # If it is current although a differently configured build was live, treat it as promoted.
        rivals = project.rivals(build.file, index)
        others = project.builds.values() if rules.is_variant(build) else rivals
        live = (other for other in others if other.listing.indexes.get(index))
        return {"promoted": any(not rules.is_same_configuration(build, other) for other in live)}
    if not leader or rules.is_variant(leader) or rules.is_same_configuration(build, leader):
        return {}
    # Rank 0 means that the build was never made current, because it is a variant.
    was_rejected = build.listing.indexes[index] == 0 and build.listing.offers(index)
    return {"set_aside": was_rejected or rules.is_variant(build)}


def _unrecorded_recalls(project: Project, build: StoredBuild) -> Iterator[Recall]:
    listing = build.listing
    reasons: dict[str | None, str] = {None: listing.yanked} if listing.yanked else {}
    reasons |= {index.partition("/")[2]: older for index, older in listing.rolled_back.items()}
    for target, reason in reasons.items():
        if any(recall.target == target and recall.applies_to(build) for recall in project.recalls):
            continue
        is_release = bool(target) or listing.yanked_with_release
        others = (other for other in project.builds.values() if other.release == build.release)
        unaffected = (
            b for b in others if not (b.listing.rolled_back if target else b.listing.yanked)
        )
        yield Recall(
            id=digest_of([build.file, target])[
                :16
            ],  # Identical in every wheelhouse with this file.
            kind="rollback" if target else "yank",
            release=build.release,
            covers=identities_of([build]) if is_release else (build.file,),
            reason=reason,
            target=target,
            is_release=is_release,
            is_migrated=True,
            lifted=tuple(other.file for other in unaffected) if is_release else (),
        )
