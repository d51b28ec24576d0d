"""The rules that decide which builds installers get. Each is a pure function of a `Project`.

A release is one public version of a package, and a matrix cell is one of the builds that
`hipbuild build` makes for it. `status.py` defines the states of a build, such as current and held.

1. A build is a variant if it has non-default options, or overrides its recipe's source or ref.
2. A variant is current only if it was promoted, or if its index has only ever had variants.
   A standard build replaces a variant that was not promoted.
3. A recall (a yank or a rollback) of a release also covers later builds from the same inputs.
4. A release goes live when all the cells of its matrix have passed, whichever runs built them.
5. A push never undoes a yank, a rollback or a withdrawal that was made in the destination.
6. Prune deletes only builds that no installer selects and no `--keep-locked` file needs.

Rules 1 to 4 are here, rule 5 is in `push.py`, and rule 6 is in `prune.py`. No rule compares clocks.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from packaging.version import Version

from hipbuild.base.redaction import HIDDEN, normalize_recorded, with_strings
from hipbuild.checks.result import Check, failures
from hipbuild.recipe.model import Option, OptionValue
from hipbuild.wheelhouse.project import Place, Project
from hipbuild.wheelhouse.results import for_target, withdrawal
from hipbuild.wheelhouse.status import StoredBuild, included_in, target_of, unpruned

# These reasons are stored in listings and compared when read back, so their text must not change.
STILL_RUNNING = "the run that built it has not ended"
WAITING = "other builds of its matrix have not passed yet"
FAILED_CHECK = "it failed a check"


def asks_for_variant(
    origin: str, options: Mapping[str, OptionValue], declared: Mapping[str, Option]
) -> bool:
    """Return whether a build request is for a variant: non-default options or source (rule 1).

    `origin` is `--source` or `--ref X` if the user overrode the recipe's source. `declared` are the
    recipe's option definitions. Secret options are ignored.
    """
    changed = (name for name in options if options[name] != declared[name].default)
    return origin.startswith("--") or any(not declared[name].secret for name in changed)


def is_variant(build: StoredBuild) -> bool:
    """Return whether a stored build used non-default options or overrode its recipe's source.

    If the wheelhouse did not record the answer, only the source is considered.
    """
    recorded = build.listing.is_variant
    return asks_for_variant(build.variant.source, {}, {}) if recorded is None else recorded


def hold(project: Project, file: str, indexes: Sequence[str], reason: str) -> Project:
    """Mark `file` as held (not yet released) in each of `indexes` that does not list it yet.

    Call `apply_checks` next, which adds the file to those indexes.
    """
    listing = project.builds[file].listing
    new = [index for index in indexes if listing.pruned or index not in listing.places]
    if listing.pruned or not listing.places:
        last = max(build.listing.sequence for build in project.builds.values())
        project = project.with_listing(file, sequence=last + 1, pruned=None)
    return project.with_listing(file, held=listing.held | dict.fromkeys(new, reason))


def apply_checks(project: Project, file: str, checks: Sequence[Check]) -> Project:
    """Withdraw `file` from each index whose GPU target has a conclusive failure in `checks`.

    List the file in its other indexes, which undoes any earlier withdrawal.
    """
    listing = project.builds[file].listing
    withdrawn = {}
    indexes = sorted({*listing.places, *listing.held})
    for index in indexes:
        if failure := withdrawal(checks, target_of(index)):
            withdrawn[index] = f"it failed the check {failure.name}: {failure.detail}"
    new = [index for index in indexes if index not in (*withdrawn, *listing.indexes)]
    ranks = listing.indexes | dict.fromkeys(new, 0)
    project = project.with_listing(file, withdrawn=withdrawn, indexes=ranks)
    for index in new:
        if index not in listing.held:
            project = go_live(project, file, index)
    return project


def hold_if_failed(project: Project, file: str, checks: Sequence[Check]) -> Project:
    """Cancel the automatic release of a held file in each index whose GPU target failed a check.

    Any failure counts, including one that is not conclusive enough to withdraw the file.
    """
    for index in project.builds[file].listing.held:
        if failures(for_target(checks, target_of(index))):
            project = project.with_entry(file, index, cells=())
            project = wait(project, file, index, None, FAILED_CHECK)
    return project


@dataclass(frozen=True, kw_only=True)
class Submission:
    """A stored file that a build command asks to release in one index."""

    file: str
    index: str
    is_variant: bool | None = None
    recipe_digest: str | None = None
    cells: tuple[str, ...] = ()
    """The IDs of the build matrix entries (cells) that this file was built for."""


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """What one build command produced for one version of a package, and what failed."""

    submissions: Sequence[Submission]
    failure: str | None = None
    """The reason that one of the run's builds failed, if any did."""
    failed_cells: frozenset[str] = frozenset()
    matrix: frozenset[str] = frozenset()
    """The IDs of all entries in this version's build matrix. Only `hipbuild build` sets it."""


def submit(project: Project, attempt: Attempt, request: str) -> Project:
    """Release all the builds in `attempt` to installers, or hold them all back (rule 4).

    Builds of a matrix wait until every entry has passed. For example, if gfx90a passes and gfx942
    fails, the gfx90a build is held until a later run passes gfx942. Other builds are released if
    the entire run passed. A build that is already released stays released. `request` is a new
    random ID.
    """
    before = project
    places = list(dict.fromkeys((item.file, item.index) for item in attempt.submissions))
    project = _record_attempt(project, attempt)
    required = _required_cells(project, attempt)
    failure = attempt.failure or _partial_recall_reason(project, places)
    is_single_build = len(places) == 1 and len(required) <= 1
    for file, index in places:
        if is_single_build and index in project.builds[file].listing.withdrawn:
            project = _unhold(project, file, index)  # A later `verify` may release it.
        elif failure or required:
            waits_for = _cells_to_wait_for(project, attempt, (file, index), required)
            project = wait(project, file, index, waits_for, failure or WAITING)
        else:
            project = go_live(project, file, index)
    project = settle(project)
    for file, index in places:
        if project.leader(file, index) is project.builds[file]:
            project = _unhold(project, file, index)
        if _request_state(project, file, index) != _request_state(before, file, index):
            project = note_request(project, file, index, request)
    return project


def _cells_to_wait_for(
    project: Project, attempt: Attempt, place: Place, required: frozenset[str]
) -> tuple[str, ...] | None:
    """Return the build matrix entries that must pass before a held build is released.

    Return None if the build must not be released automatically.
    """
    file, index = place
    # If the failure was outside the matrix, waiting for cells would release the build too early.
    failed_in_matrix = attempt.failed_cells and project.builds[file].listing.entry(index).cells
    may_wait = required and (failed_in_matrix or not attempt.failure)
    return tuple(sorted(required)) if may_wait else None


def wait(
    project: Project, file: str, index: str, cells: tuple[str, ...] | None, reason: str
) -> Project:
    """Schedule `file` for release in `index` once the build matrix entries `cells` have passed.

    If `cells` is None, the file is not released automatically. `reason` says why it is held.
    """
    held = project.builds[file].listing.held
    if index in held:
        project = project.with_listing(file, held=held | {index: reason})
    return project.with_entry(file, index, waits_for=cells)


def _record_attempt(project: Project, attempt: Attempt) -> Project:
    """Record the matrix entries that `attempt` passed and failed, and which files are variants."""
    for file, build in project.builds.items():
        for index, entry in build.listing.entries.items():
            if attempt.failed_cells.intersection(entry.cells):
                cells = tuple(cell for cell in entry.cells if cell not in attempt.failed_cells)
                project = project.with_entry(file, index, cells=cells)
    for submission in attempt.submissions:
        project = describe(
            project, submission.file, submission.is_variant, submission.recipe_digest
        )
        project = note_cells(
            project, submission.file, submission.index, set(submission.cells) - attempt.failed_cells
        )
    return apply_recalls(project)


def note_cells(project: Project, file: str, index: str, cells: Iterable[str]) -> Project:
    """Record that `file` has passed its checks for the build matrix entries `cells`."""
    recorded = project.builds[file].listing.entry(index).cells
    return project.with_entry(file, index, cells=tuple(sorted({*recorded, *cells})))


def describe(project: Project, file: str, variant: bool | None, digest: str | None) -> Project:
    """Record a file's recipe hash, and whether it is a `variant` (non-default options or source).

    A file that a default build has produced is never relabelled as a variant.
    """
    listing = project.builds[file].listing
    if variant is None or (variant and listing.is_variant is False):
        return project
    return project.with_listing(file, is_variant=variant, recipe_digest=digest)


def _required_cells(project: Project, attempt: Attempt) -> frozenset[str]:
    """Return the build matrix entries that must all pass before `attempt` is released.

    If the attempt has no matrix of its own, use any unfinished matrix that its builds belong to.
    """
    if attempt.matrix:
        return attempt.matrix
    cells = {cell for submission in attempt.submissions for cell in submission.cells}
    submitted = {(submission.file, submission.index) for submission in attempt.submissions}
    required: set[str] = set()
    for build in unpruned(project.builds.values()):
        for index, entry in build.listing.entries.items():
            if entry.waits_for and ((build.file, index) in submitted or cells & {*entry.waits_for}):
                required.update(entry.waits_for)
    return frozenset(required)


def _partial_recall_reason(project: Project, places: Sequence[Place]) -> str | None:
    """Return a reason to hold builds back if some, but not all, are yanked or rolled back."""
    builds = [(project.builds[file], index) for file, index in places]
    recalled = [b for b, index in builds if b.listing.yanked or index in b.listing.rolled_back]
    return (
        f"{recalled[0].version} has been yanked or rolled back"
        if 0 < len(recalled) < len(builds)
        else None
    )


def _request_state(project: Project, file: str, index: str) -> tuple[object, ...]:
    """Return the parts of a file's state in `index` that publishing it can change.

    `submit` compares this before and after, so as not to record a request that changed nothing.
    """
    listing = project.builds[file].listing
    return listing.indexes.get(index), listing.offers(index), listing.entry(index).waits_for


def note_request(project: Project, file: str, index: str, *requests: str) -> Project:
    """Record the IDs of requests to publish or promote `file`, so a push replays each only once."""
    recorded = project.builds[file].listing.entry(index).requests
    return project.with_entry(file, index, requests=tuple(dict.fromkeys((*recorded, *requests))))


def settle(project: Project) -> Project:
    """Apply the project's yanks and rollbacks, and release builds whose matrix has now passed."""
    project = apply_recalls(project)
    passed = passed_cells(project)
    for build in sorted(unpruned(project.builds.values()), key=lambda build: build.arrival):
        for index, entry in build.listing.entries.items():
            if entry.waits_for is not None and passed.issuperset(entry.waits_for):
                project = go_live(project, build.file, index)
    return project


def passed_cells(project: Project) -> set[str]:
    """Return the build matrix entries with a build that is not yanked, rolled back or withdrawn."""
    passed: set[str] = set()
    for build in unpruned(project.builds.values()):
        listing = build.listing
        blocked = (listing.entry(index) for index in (*listing.withdrawn, *listing.rolled_back))
        cells = {cell for entry in listing.entries.values() for cell in entry.cells}
        if not listing.yanked:
            passed |= cells.difference(*(entry.cells for entry in blocked))
    return passed


def apply_recalls(project: Project) -> Project:
    """Set each build's yanked and rolled-back state to match `project.recalls` (rule 3)."""
    releases = {recall.release for recall in project.recalls}
    for file, build in project.builds.items():
        if build.release not in releases:
            continue
        recalls = [recall for recall in project.recalls if recall.applies_to(build)]
        # The reason for yanking a single file takes priority over the reason for its release.
        yanks = sorted((r for r in recalls if r.kind == "yank"), key=lambda r: not r.is_release)
        rolled_back = {
            index: recall.reason
            for recall in recalls
            for index in build.listing.indexes
            if index.endswith(f"/{recall.target}")
        }
        project = project.with_listing(
            file,
            yanked=yanks[-1].reason if yanks else None,
            yanked_with_release=bool(yanks) and yanks[-1].is_release,
            rolled_back=rolled_back,
        )
    return project


def go_live(project: Project, file: str, index: str, *, replaces_any: bool = False) -> Project:
    """Release a held file in `index`, and make installers select it if that is allowed (rule 2).

    Normally a file does not replace a build that has a different configuration or supports an older
    glibc (see `why_not_current`). `replaces_any` skips that comparison.
    """
    build = project.builds[file]
    was_offered = build.listing.offers(index)
    project = _unhold(project, file, index)
    if index in build.listing.withdrawn:
        return project
    if not is_variant(build):
        project = project.with_entry(file, index, set_aside=False)
        if build.variant.source != "added" or build.listing.is_variant is False:
            project = _set_variants_aside(project, index)
    elif not (was_offered or build.listing.entry(index).promoted):
        project = project.with_entry(file, index, set_aside=_has_standard(project, build, index))
    is_blocked = not replaces_any and why_not_current(project, file, index)
    is_already_current = project.leader(file, index) is project.builds[file] and was_offered
    if is_blocked or is_already_current or not project.builds[file].listing.offers(index):
        return project
    return _end_promotions(rank_first(project, file, index), file, index)


def why_not_current(project: Project, file: str, index: str) -> str | None:
    """Return why `file` may not replace the build that installers get from `index`, or None.

    The reasons are a different configuration or a newer glibc requirement. The caller checks
    separately whether the file is held, yanked or rolled back.
    """
    build = project.builds[file]
    leader = project.leader(file, index)
    if build.listing.entry(index).set_aside:
        return "it is a variant: it uses non-default options, or overrides the recipe's source"
    if not leader or leader is build:
        return None
    differing = differences(build, leader)
    is_chosen = leader.listing.entry(index).promoted and leader.release == build.release
    if build.listing.is_variant is False and (leader.listing.is_variant is False or not is_chosen):
        differing = [name for name in differing if name not in ("options", "source")]
    if differing:
        return f"it differs in its {' and '.join(differing)}"
    if Version(build.glibc or "0") > Version(leader.glibc or "0"):
        return f"it requires a newer glibc ({build.glibc})"
    return None


def rank_first(project: Project, file: str, index: str) -> Project:
    """Give `file` priority in `index` over the other builds with its public version and tag."""
    ranks = project.builds[file].listing.indexes
    others = (rival for rival in project.rivals(file, index) if rival.file != file)
    highest = max((rival.listing.indexes[index] for rival in others), default=0)
    return project.with_listing(file, indexes=ranks | {index: max(highest + 1, ranks[index])})


def _end_promotions(project: Project, file: str, index: str) -> Project:
    for rival in project.rivals(file, index):
        if rival.file != file and rival.listing.entry(index).promoted:
            set_aside = is_variant(rival) and _has_standard(project, rival, index)
            project = project.with_entry(rival.file, index, promoted=False, set_aside=set_aside)
    return project


def promote_file(project: Project, file: str, index: str) -> Project:
    """Make installers select `file` over other builds of its version and tag in `index`.

    Unlike an ordinary release, this also works for a build with non-default options or source.
    """
    project = project.with_entry(file, index, promoted=True, set_aside=False)
    return go_live(project, file, index, replaces_any=True)


def _unhold(project: Project, file: str, index: str) -> Project:
    held = project.builds[file].listing.held
    project = project.with_listing(file, held={i: why for i, why in held.items() if i != index})
    return project.with_entry(file, index, waits_for=None)


def _has_standard(project: Project, variant: StoredBuild, index: str) -> bool:
    """Return whether `index` has ever listed a build with default options and source."""

    def is_standard(build: StoredBuild) -> bool:
        if build.listing.is_variant is None:  # The same configuration means the same variant.
            return not is_variant(build) and not is_same_configuration(build, variant)
        return not build.listing.is_variant

    builds = project.builds.values()
    return any(_places_shared_with(build, index) and is_standard(build) for build in builds)


def _set_variants_aside(project: Project, index: str) -> Project:
    for build in filter(is_variant, project.builds.values()):
        for place in _places_shared_with(build, index):
            if not build.listing.entry(place).promoted:
                project = project.with_entry(build.file, place, set_aside=True)
    return project


def _places_shared_with(build: StoredBuild, index: str) -> list[str]:
    """Return the indexes of `build` whose wheels appear on the same pages as those of `index`.

    For example, the wheels of any/gfx90a also appear on the pages of rocm7.2/gfx90a.
    """
    places = build.listing.places
    return [place for place in places if place in included_in(index) or index in included_in(place)]


def is_same_configuration(one: StoredBuild, other: StoredBuild) -> bool:
    """Return whether two builds have the same options and the same source location."""
    return not {"options", "source"}.intersection(differences(one, other))


def differences(one: StoredBuild, other: StoredBuild) -> list[str]:
    """Return which of "options", "source", "targets" and "torch" differ between two builds.

    Secret options are ignored.
    """
    both = [*one.variant.options.items(), *other.variant.options.items()]
    secrets = {name for name, value in both if value == HIDDEN}

    def fields(build: StoredBuild) -> dict[str, object]:
        variant = build.variant
        options = {name: value for name, value in variant.options.items() if name not in secrets}
        texts = with_strings({"options": options, "source": variant.source}, normalize_recorded)
        return {**texts, "targets": variant.targets, "torch": variant.torch}

    ours, theirs = fields(one), fields(other)
    return [name for name in ours if ours[name] != theirs[name]]
