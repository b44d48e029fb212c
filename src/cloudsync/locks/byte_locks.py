"""The system's locks on single bytes of one open file. None of them waits."""

import errno
import os
import struct
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator

_FLOCK = struct.Struct("hhqqi4x")  # Linux's `struct flock`. Other systems order it differently.
_SIGNATURES = 2**62  # Beyond every byte that is locked for its own sake.
_REFUSALS = errno.EACCES, errno.EAGAIN


class ByteLocks(ABC):
    """A byte is locked at most once through one of these: `LockFile` counts the sharers."""

    @abstractmethod
    def try_lock(self, byte: int, exclusive: bool) -> bool: ...

    @abstractmethod
    def unlock(self, byte: int) -> None: ...

    def is_free(self, byte: int) -> bool:
        """Whether nobody else has it exclusively."""
        if free := self.try_lock(byte, False):
            self.unlock(byte)
        return free

    def sign(self, byte: int) -> None:
        """Let other processes see that it is this one which has the byte, until it is unlocked."""
        return

    def holder(self, byte: int) -> int | None:
        """The id of another process that has the byte, where the system tells."""
        return None

    def signers(self) -> Iterator[tuple[int, int]]:
        """Bytes that other processes have signed, each with the id of one of them."""
        return iter(())


class ProcessLocks(ByteLocks):
    """POSIX record locks, all of which a process loses if it closes any descriptor of the file."""

    def __init__(self, descriptor: int) -> None:
        import fcntl

        self._fcntl = fcntl
        self._descriptor = descriptor

    def try_lock(self, byte: int, exclusive: bool) -> bool:
        fcntl = self._fcntl
        mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
        try:
            fcntl.lockf(self._descriptor, mode | fcntl.LOCK_NB, 1, byte)
        except OSError as error:
            if error.errno in _REFUSALS:
                return False
            raise
        return True

    def unlock(self, byte: int) -> None:
        self._fcntl.lockf(self._descriptor, self._fcntl.LOCK_UN, 1, byte)


class DescriptorLocks(ByteLocks):
    """Linux's locks that belong to one descriptor. They and record locks exclude each other.

    They do not tell whose they are, so a *signature* does: a shared record lock on another byte.
    """

    def __init__(self, descriptor: int) -> None:
        import fcntl

        self._fcntl = fcntl
        self._descriptor = descriptor
        self._signed: set[int] = set()
        self.is_free(0)  # Raises if the kernel lacks them.

    def try_lock(self, byte: int, exclusive: bool) -> bool:
        fcntl = self._fcntl
        request = _FLOCK.pack(fcntl.F_WRLCK if exclusive else fcntl.F_RDLCK, 0, byte, 1, 0)
        try:
            fcntl.fcntl(self._descriptor, fcntl.F_OFD_SETLK, request)
        except OSError as error:
            if error.errno in _REFUSALS:
                return False
            raise
        return True

    def unlock(self, byte: int) -> None:
        fcntl = self._fcntl
        fcntl.fcntl(self._descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_UNLCK, 0, byte, 1, 0))
        if byte in self._signed:
            self._signed.remove(byte)
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, _SIGNATURES + byte)

    def is_free(self, byte: int) -> bool:
        fcntl = self._fcntl
        request = _FLOCK.pack(fcntl.F_RDLCK, 0, byte, 1, 0)
        answer = fcntl.fcntl(self._descriptor, fcntl.F_OFD_GETLK, request)
        return bool(_FLOCK.unpack(answer)[0] == fcntl.F_UNLCK)

    def sign(self, byte: int) -> None:
        if byte not in self._signed:
            fcntl = self._fcntl
            fcntl.lockf(self._descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, _SIGNATURES + byte)
            self._signed.add(byte)

    def holder(self, byte: int) -> int | None:
        for each in (byte, _SIGNATURES + byte):
            if (found := self._any_lock(each, each + 1)) and found[2] > 0:
                return found[2]
        return None

    def signers(self) -> Iterator[tuple[int, int]]:
        unsearched = [(_SIGNATURES, _SIGNATURES + 2**61)]
        while unsearched:
            low, high = unsearched.pop()
            if low < high and (found := self._any_lock(low, high)):
                start, length, pid = found
                unsearched += [(low, start), (start + length if length else high, high)]
                if pid > 0:  # Otherwise it is in another container.
                    yield start - _SIGNATURES, pid

    def _any_lock(self, low: int, high: int) -> tuple[int, int, int] | None:
        """The start, length and process of a lock in this range."""
        fcntl = self._fcntl
        request = _FLOCK.pack(fcntl.F_WRLCK, 0, low, high - low, 0)
        answer = fcntl.fcntl(self._descriptor, fcntl.F_GETLK, request)
        kind, _, start, length, pid = _FLOCK.unpack(answer)
        return None if kind == fcntl.F_UNLCK else (start, length, pid)


def byte_locks(descriptor: int) -> ByteLocks:
    if os.name == "nt":
        from cloudsync.locks.windows import WindowsLocks

        return WindowsLocks(descriptor)
    try:
        if sys.platform == "linux":
            try:
                return DescriptorLocks(descriptor)
            except OSError as error:
                if error.errno != errno.EINVAL:  # As from WSL 1, and from some sandboxes.
                    raise
        return ProcessLocks(descriptor)
    except ImportError:
        raise OSError(errno.ENOSYS, "this Python has no file locks") from None
