"""Play random operations on two wheelhouses with skewed clocks, and compare them with a model.

The model records only what people did in each wheelhouse. From that it derives which builds must
be live and which must not. It shares no code with hipbuild.

For a long run, set SEQUENCES to a range of seeds, such as 0-2000.
"""

import os
import random
import shutil
from collections import Counter
from dataclasses import dataclass, field

import pytest
from support.wheelhouse_driver import TARGETS, Build, Driver

from hipbuild.base.errors import HipbuildError

FIRST, END = map(int, os.environ.get("SEQUENCES", "0-40").split("-"))
STEPS = 20
LIVE = ("current", "superseded")


@dataclass
class Yank:
    inputs: set
    made_in: "Model"
    is_lifted: bool = False


@dataclass(eq=False)
class Model:
    """What has happened to one wheelhouse."""

    real: Driver
    known: set = field(default_factory=set)
    passed: set = field(default_factory=set)
    """Builds whose latest attempt in a matrix run passed."""
    releasable: set = field(default_factory=set)
    """Builds whose release was complete at some time, or was promoted."""
    promoted: set = field(default_factory=set)
    had_standard: set = field(default_factory=set)
    """The targets for which a standard build has gone live."""
    has_been_offered: set = field(default_factory=set)
    yanks: dict = field(default_factory=dict)
    rolled_back: set = field(default_factory=set)
    """The inputs and target of each build that was rolled back here."""
    recalled: set = field(default_factory=set)
    """The releases that were ever yanked here, or could have been rolled back."""
    failed_here: set = field(default_factory=set)
    failures: set = field(default_factory=set)
    """Each failure with evidence that this wheelhouse knows about, as (build, random ID)."""
    states: dict = field(default_factory=dict)
    offered: set = field(default_factory=set)

    def refresh(self):
        states, offered = self.real.states(), self.real.offered()
        self.states = {build: states[build.file] for build in self.known if build.file in states}
        self.offered = {build for build in self.known if build.file in offered}
        assert (len(self.states), len(self.offered)) == (len(states), len(offered))

    def is_yanked(self, build):
        return any(build.inputs in y.inputs and not y.is_lifted for y in self.yanks.values())

    def newest(self):
        """What an installer selects for each target and Python."""
        return {(build.target, build.python): build for build in sorted(self.offered)}

    def note_complete_releases(self):
        for build in self.passed:
            if all(build._replace(target=target) in self.passed for target in TARGETS):
                self.releasable.add(build)

    def check(self):
        self.refresh()
        self.note_complete_releases()
        live = {build for build, state in self.states.items() if state in LIVE}
        self.had_standard |= {build.target for build in live if not build.variant}
        for build, state in self.states.items():
            if state != "withdrawn":
                assert (state == "yanked") == self.is_yanked(build), f"rules 3 and 5: {build}"
                assert build not in self.failed_here, f"rule 5: {build} is not withdrawn"
            else:
                assert build in dict(self.failures), f"{build} is withdrawn without evidence"
        for build in live:
            assert build in self.releasable, f"rule 4: {build} is live too early"
            assert (build.inputs, build.target) not in self.rolled_back, f"rule 5: {build}"
        for build in self.offered:
            assert build in live, f"the page offers {build}"
            is_allowed = build in self.promoted or build.target not in self.had_standard
            assert is_allowed or not build.variant, f"rule 2: the variant {build} is offered"
        self.has_been_offered |= self.offered
        slots = Counter((build.release, build.target, build.python) for build in self.offered)
        assert set(slots.values()) <= {1}
        for build in live:
            assert build.variant or slots[build.release, build.target, build.python], build


def build(rng, here, there):
    release, commit = rng.choice(["1.0", "1.1", "1.2"]), rng.choice("aab")
    variant, python = rng.choice(["", "", "", "x", "y"]), rng.choice(["cp311", "cp311", "cp312"])
    targets = rng.choice([TARGETS, TARGETS, TARGETS[:1], TARGETS[1:]])
    built = [Build(release, commit, variant, target, python) for target in targets]
    broken = [built.pop(rng.randrange(2))] if len(built) == 2 and rng.random() < 0.2 else []
    was_empty = not here.known
    here.real.run(built, broken)
    here.known.update(built)
    here.refresh()
    withdrawn = [each for each in built if here.states[each] == "withdrawn"]
    if built[0].is_in_matrix:
        here.passed = here.passed.union(built).difference(broken, withdrawn)
        siblings = [built[0]._replace(target=target) for target in TARGETS]
        is_complete = here.passed.issuperset(siblings)
    else:
        siblings, is_complete = built, not (broken or (withdrawn and len(built) > 1))
        here.releasable.update(built if is_complete else ())
    is_blocked = any(here.states.get(each) not in (*LIVE, "held") for each in siblings)
    if is_complete and not is_blocked and release not in here.recalled | there.recalled:
        for each in built:
            rivals = {b for b in here.promoted if (b.release, b.target) == (release, each.target)}
            if was_empty or not (variant or any(rival.variant for rival in rivals)):
                assert each in here.offered, f"rules 2 and 4: {each} did not go live"
    return built, broken


def verify(rng, here, _there):
    target = rng.choice(sorted(here.states))
    status, decisive = rng.choice([("failed", True), ("passed", True), ("failed", False)])
    before = here.states[target]
    here.real.verify(target, status, decisive=decisive)
    here.refresh()
    if not decisive:
        assert here.states[target] == before, "a failure without evidence changed a state"
    elif status == "failed":
        here.failed_here.add(target)
        here.failures.add((target, rng.random()))
    else:
        here.failed_here.discard(target)
        assert here.states[target] != "withdrawn"
    if status == "failed" and before not in LIVE:
        here.passed.discard(target)
    return target, status, decisive


def yank(rng, here, _there):
    release = rng.choice(sorted(here.known)).release
    here.real.yank(f"tiny=={release}", "wrong sums")
    inputs = {each.inputs for each in here.known if each.release == release}
    here.yanks[release, rng.random()] = Yank(inputs, made_in=here)
    here.recalled.add(release)
    return release


def undo_yank(rng, here, _there):
    release = rng.choice([key[0] for key in here.yanks] or [min(here.known).release])
    if any(each.release == release for each in here.known):
        here.real.yank(f"tiny=={release}", None)
        for (yanked, _), each in here.yanks.items():
            is_visible = any(known.inputs in each.inputs for known in here.known)
            each.is_lifted |= yanked == release and is_visible
    return release


def promote(rng, here, _there):
    chosen, is_file = rng.choice(sorted(here.states)), rng.random() < 0.4
    usable = {each for each, state in here.states.items() if state not in ("yanked", "withdrawn")}
    meant = usable & {chosen} if is_file else {b for b in usable if b.release == chosen.release}
    if not meant:
        with pytest.raises(HipbuildError):
            here.real.promote(chosen.file if is_file else f"tiny=={chosen.release}")
        return None
    before = here.offered
    here.real.promote(chosen.file if is_file else f"tiny=={chosen.release}")
    here.refresh()
    if is_file or all(each.variant for each in meant):
        here.promoted |= meant
    here.promoted |= meant & here.has_been_offered
    here.releasable |= meant
    targets = {each.target for each in meant & here.offered}
    assert targets, "nothing was promoted"
    here.rolled_back = {each for each in here.rolled_back if each[0][0] > chosen.release}
    newer = (each for each in before if each.release > chosen.release and each.target in targets)
    here.rolled_back |= {(each.inputs, each.target) for each in newer}
    here.recalled |= {each.release for each in here.known if each.release > chosen.release}
    return chosen, is_file


def prune(rng, here, _there):
    pinned, selected = rng.choice(sorted(here.states)), here.newest()
    here.real.prune({pinned.file})
    here.refresh()
    assert pinned in here.states, "rule 6: a pinned build was deleted"
    assert here.newest() == selected, "rule 6: a build that installers select was deleted"
    return pinned


def push(rng, here, there):
    before = dict(there.states)
    here.real.push_to(there.real)
    for key, ours in here.yanks.items():
        if key not in there.yanks:
            others = {b.inputs for b in there.known} - {b.inputs for b in here.known}
            inputs = ours.inputs | {each for each in others if each[0] == key[0]}
            there.yanks[key] = Yank(inputs, ours.made_in)
        there.yanks[key].is_lifted |= ours.is_lifted and ours.made_in is not there
    stored = there.real.states()
    there.known |= {each for each in here.states if each.file in stored}
    there.releasable |= here.releasable & there.known
    there.promoted |= here.promoted
    there.passed |= here.passed & there.known
    unseen = {failed for failed, _ in here.failures - there.failures}
    there.failures |= {each for each in here.failures if each[0] in there.known}
    there.refresh()
    for each, state in there.states.items():
        if each in unseen and here.states.get(each) == "withdrawn":
            assert state == "withdrawn", f"the withdrawal of {each} was not pushed"
        if each in here.offered and each.release not in there.recalled:
            assert state != "held", f"{each} is live in the source, and held in the destination"
    for each in here.offered - before.keys():
        assert each in there.known, f"{each} was not pushed"
    if rng.random() < 0.3:
        first = there.states, there.offered
        here.real.push_to(there.real)
        there.refresh()
        assert (there.states, there.offered) == first, "a second push changed something"


OPERATIONS = [*[build] * 6, *[push] * 5, verify, verify, yank, undo_yank, promote, promote, prune]


def play(seed, directory):
    rng = random.Random(seed)
    skew = rng.choice([-400, 400])
    houses = [Model(Driver(directory / "a", skew)), Model(Driver(directory / "b", -skew))]
    history = []
    for _ in range(STEPS):
        here, there = rng.sample(houses, 2)
        operation = rng.choice(OPERATIONS) if here.states else build
        history.append([here.real.house.root.name, operation.__name__])
        try:
            history[-1].append(operation(rng, here, there))
            (there if operation is push else here).check()
        except AssertionError as error:
            steps = "\n".join(map(str, history))
            raise AssertionError(f"seed {seed}: {error}\n{steps}") from error


def test_random_sequences_obey_the_rules(tmp_path):
    for seed in range(FIRST, END):
        directory = tmp_path / str(seed)
        directory.mkdir()
        play(seed, directory)
        shutil.rmtree(directory)
