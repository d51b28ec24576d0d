"""A cluster's file system may grant each node the same lock."""

import os

import pytest
from support.habits import WITHOUT_HIP, makefile, recipe, write

from hipbuild.base import files


@pytest.fixture
def mount_with(tmp_path, monkeypatch):
    """A fake mount table, in which the tests' disk is a cluster file system."""
    device = tmp_path.stat().st_dev

    def mount(kind_and_options):
        (tmp_path / "mountinfo").write_text(
            "25 1 4000:1 / /old rw,relatime - nfs old:/ rw,nolock,local_lock=all\n"
            f"26 1 {os.major(device)}:{os.minor(device)} / /home rw shared:9 - {kind_and_options}\n"
        )
        monkeypatch.setattr(files, "_MOUNTS", tmp_path / "mountinfo")
        files._has_local_locks.cache_clear()

    yield mount
    files._has_local_locks.cache_clear()


@pytest.mark.parametrize(
    ("mount", "trees"),
    [
        ("lustre mds@o2ib:/fs rw,checksum,localflock,lazystatfs", 2),
        ("nfs srv:/home rw,vers=3,nolock,local_lock=all", 2),
        ("lustre mds@o2ib:/fs rw,checksum,flock", 1),
        ("nfs4 srv:/home rw,vers=4.2,local_lock=none", 1),
    ],
)
def test_no_build_takes_over_a_tree_that_another_node_may_be_using(
    hipbuild, cache, mount_with, mount, trees
):
    mount_with(mount)
    write({"Makefile": makefile("false")}, "src")
    for _ in range(2):
        hipbuild.fails(4, "binary", recipe(WITHOUT_HIP), "--arch=gfx90a")
    assert sum(path.is_dir() for path in (cache / "builds").iterdir()) == trees
