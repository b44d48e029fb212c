"""The default store's quick check that its files are still there."""

import os
import shutil

import pytest

from cloudsync import LockLost
from cloudsync.locks import folder_stamps
from cloudsync.locks.folder_stamps import FolderStamps
from cloudsync.locks.holding import verify_locks
from cloudsync.locks.registry import default_registry


def next_tick(folder):
    """Until the file system's clock has moved on, so that the next change shows."""
    (clock := folder / "clock").touch()
    began = clock.stat().st_ctime_ns
    while clock.stat().st_ctime_ns == began:
        os.utime(clock)


def test_a_folder_that_has_just_changed_gets_no_stamp(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_stamps, "_COARSEST_NS", 3600 * 10**9)
    (stamps := FolderStamps()).take([tmp_path], lambda: True)
    assert not stamps.are_unchanged()


@pytest.mark.parametrize("is_stamped_first", [True, False])
@pytest.mark.parametrize("place", range(3))
async def test_a_holder_learns_of_a_deleted_file_each_time_it_asks(
    own_folders, tmp_path, monkeypatch, place, is_stamped_first
):
    monkeypatch.setattr(folder_stamps, "_COARSEST_NS", 0)
    async with default_registry() as locks:
        with pytest.raises(LockLost):  # noqa: PT012
            async with locks.hold("a"):
                next_tick(tmp_path)
                if is_stamped_first:
                    verify_locks()
                    assert locks._store._stamps.are_unchanged()
                for file in own_folders[place].glob("keys.*"):
                    file.unlink()
                for _ in range(3):
                    with pytest.raises(LockLost):
                        verify_locks()


async def test_new_folders_do_not_vouch_for_keys_in_the_old_ones(own_folders, monkeypatch):
    monkeypatch.setattr(folder_stamps, "_COARSEST_NS", 0)
    async with default_registry() as locks:
        with pytest.raises(LockLost):  # noqa: PT012
            async with locks.hold("a"):
                shutil.rmtree(own_folders[0])
                locks._store.first_gone(list(next(iter(locks._store.leases)).files()))
                locks._store.spot_for(0)  # It makes them anew.
                for _ in range(3):
                    with pytest.raises(LockLost):
                        verify_locks()
