"""What lock files need from Windows. `msvcrt.locking` will not do, since it has no shared locks."""

import ctypes
from ctypes import byref, c_int, c_uint32, c_void_p
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from cloudsync.locks.byte_locks import ByteLocks

_LOCKFILE_FAIL_IMMEDIATELY, _LOCKFILE_EXCLUSIVE_LOCK = 1, 2
_ERROR_LOCK_VIOLATION = 33
_TOKEN_QUERY = 8
_CURRENT_PROCESS = c_void_p(-1)
_LONGEST_PATH = 32_768

_ctypes: Any = ctypes  # Type checkers on other systems do not know its parts for Windows.


class _Overlapped(ctypes.Structure):
    _fields_ = (
        ("Internal", c_void_p),
        ("InternalHigh", c_void_p),
        ("Offset", c_uint32),
        ("OffsetHigh", c_uint32),
        ("hEvent", c_void_p),
    )


@cache
def _library(name: str) -> Any:
    return _ctypes.WinDLL(name, use_last_error=True)


def _check(succeeded: int) -> None:
    if not succeeded:
        raise _ctypes.WinError(_ctypes.get_last_error())


def _at(byte: int) -> object:
    return byref(_Overlapped(Offset=byte & 0xFFFF_FFFF, OffsetHigh=byte >> 32))


class WindowsLocks(ByteLocks):
    def __init__(self, descriptor: int) -> None:
        self._handle = c_void_p(import_module("msvcrt").get_osfhandle(descriptor))

    def try_lock(self, byte: int, exclusive: bool) -> bool:
        flags = _LOCKFILE_FAIL_IMMEDIATELY | (_LOCKFILE_EXCLUSIVE_LOCK if exclusive else 0)
        locked = _library("kernel32").LockFileEx(self._handle, flags, 0, 1, 0, _at(byte))
        _check(locked or _ctypes.get_last_error() == _ERROR_LOCK_VIOLATION)
        return bool(locked)

    def unlock(self, byte: int) -> None:
        _check(_library("kernel32").UnlockFileEx(self._handle, 0, 1, 0, _at(byte)))


def profile_folder() -> Path:
    """That of the account which runs this process, whatever its environment says."""
    token, folder = c_void_p(), ctypes.create_unicode_buffer(_LONGEST_PATH)
    _check(_library("advapi32").OpenProcessToken(_CURRENT_PROCESS, _TOKEN_QUERY, byref(token)))
    try:
        size = byref(c_int(_LONGEST_PATH))
        _check(_library("userenv").GetUserProfileDirectoryW(token, folder, size))
    finally:
        _library("kernel32").CloseHandle(token)
    return Path(folder.value)
