"""The conformance suite through our calls to Windows, against a stand-in for its API.

The stand-in follows Microsoft's pages on LockFileEx and UnlockFileEx.
"""

import ctypes
import os
import sys
from types import SimpleNamespace

import pytest

from cloudsync.locks import windows
from cloudsync.locks.registry import default_registry
from tests.locks.conformance import EveryStore

pytestmark = pytest.mark.real_time

ERROR_LOCK_VIOLATION, ERROR_NOT_LOCKED = 33, 158


class Kernel32:
    def __init__(self):
        self.locks, self.last_error = [], 0

    def LockFileEx(self, handle, flags, reserved, low, high, overlapped):
        assert flags & 1, "without LOCKFILE_FAIL_IMMEDIATELY it would block the event loop"
        region, exclusive = self._region(handle, reserved, low, high, overlapped), bool(flags & 2)
        # An exclusive lock cannot overlap any other, even one of the same handle.
        if any(other == region and (exclusive or its) for _, other, its in self.locks):
            self.last_error = ERROR_LOCK_VIOLATION
            return 0
        self.locks.append((handle.value, region, exclusive))
        return 1

    def UnlockFileEx(self, handle, reserved, low, high, overlapped):
        region = self._region(handle, reserved, low, high, overlapped)
        for lock in self.locks:
            if lock[:2] == (handle.value, region):
                self.locks.remove(lock)
                return 1
        self.last_error = ERROR_NOT_LOCKED
        return 0

    def _region(self, handle, reserved, low, high, overlapped):
        assert (reserved, low, high) == (0, 1, 0)
        # In OVERLAPPED, the offset's two halves follow two pointers.
        pointers = 2 * ctypes.sizeof(ctypes.c_void_p)
        offset = int.from_bytes(bytes(overlapped._obj)[pointers : pointers + 8], "little")
        return os.fstat(handle.value).st_ino, offset


class TestWindows(EveryStore):
    @pytest.fixture(autouse=True)
    def kernel(self, monkeypatch):
        kernel = Kernel32()
        errors = SimpleNamespace(get_last_error=lambda: kernel.last_error, WinError=OSError)
        monkeypatch.setitem(sys.modules, "msvcrt", SimpleNamespace(get_osfhandle=lambda fd: fd))
        monkeypatch.setattr(windows, "_ctypes", errors)
        monkeypatch.setattr(windows, "_library", lambda name: kernel)
        monkeypatch.setattr(
            "cloudsync.locks.lock_file.byte_locks", lambda file, spaced: windows.WindowsLocks(file)
        )
        # Each registry opens the files for itself, as two processes would.
        monkeypatch.setattr("cloudsync.locks.lock_file._open_files", NeverShared())
        yield
        assert kernel.locks == []

    @pytest.fixture
    async def one(self, own_folders, kernel):
        async with default_registry() as registry:
            yield registry

    @pytest.fixture
    async def two(self, own_folders, kernel):
        async with default_registry() as registry:
            yield registry


class NeverShared(dict):
    def __setitem__(self, identity, file):
        pass

    def __delitem__(self, identity):
        pass
