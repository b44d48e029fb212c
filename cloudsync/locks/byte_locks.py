"""The system's locks on single bytes of one open file. None of them waits."""

import errno
import os
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress

_FLOCK = struct.Struct("hhqqi4x")  # Linux's `struct flock`. Other systems order it differently.
_SIGNATURES = 2**62  # Beyond every byte that is locked for its own sake.
SPACING = 2**22  # More than any process id on Linux.
_REFUSALS = errno.EACCES, errno.EAGAIN


class ByteLocks(ABC):
    """A byte is locked at most once through one of these: `LockFile` counts the sharers."""

    @abstractmethod
    def try_lock(self, byte: int, exclusive: bool) -> bool: ...

    @abstractmethod
    def unlock(self, byte: int) -> None: ...

    def is_free(self, byte: int, exclusive: bool) -> bool:
        """Whether `try_lock` would succeed."""
        if free := self.try_lock(byte, exclusive):
            self.unlock(byte)
        return free

    def holder(self, byte: int) -> int | None:
        """The id of another process that has the byte, where the system tells."""
        return None

    def holders(self) -> Iterator[tuple[int, int]]:
        """Each byte that other processes have, with the id of one, where the system tells."""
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

    Linux does not tell whose they are, so each is as long as its holder's process id. The bytes
    in use must be `SPACING` apart for that.
    """

    def __init__(self, descriptor: int) -> None:
        import fcntl

        self._fcntl = fcntl
        self._descriptor = descriptor
        self._length = os.getpid()
        self.is_free(0, False)  # Raises if the kernel lacks them.

    def try_lock(self, byte: int, exclusive: bool) -> bool:
        fcntl = self._fcntl
        kind = fcntl.F_WRLCK if exclusive else fcntl.F_RDLCK
        request = _FLOCK.pack(kind, 0, byte, self._length, 0)
        try:
            fcntl.fcntl(self._descriptor, fcntl.F_OFD_SETLK, request)
        except OSError as error:
            if error.errno in _REFUSALS:
                return False
            raise
        return True

    def unlock(self, byte: int) -> None:
        fcntl = self._fcntl
        request = _FLOCK.pack(fcntl.F_UNLCK, 0, byte, self._length, 0)
        fcntl.fcntl(self._descriptor, fcntl.F_OFD_SETLK, request)

    def is_free(self, byte: int, exclusive: bool) -> bool:
        kind = self._fcntl.F_WRLCK if exclusive else self._fcntl.F_RDLCK
        return self._obstacle(kind, byte, byte + 1) is None

    def holder(self, byte: int) -> int | None:
        found = self._obstacle(self._fcntl.F_WRLCK, byte, byte + 1)
        return found and found[1]

    def holders(self) -> Iterator[tuple[int, int]]:
        unsearched = [(0, 2**63 - 1)]
        while unsearched:
            low, high = unsearched.pop()
            if low < high and (found := self._obstacle(self._fcntl.F_WRLCK, low, high)):
                start, length, _ = found
                unsearched += [(low, start), (start + SPACING if length else high, high)]
                yield start, length

    def _obstacle(self, kind: int, low: int, high: int) -> tuple[int, int, int] | None:
        """The start, length and process of a lock that would keep such a one from this range."""
        fcntl = self._fcntl
        request = _FLOCK.pack(kind, 0, low, high - low, 0)
        answer = _FLOCK.unpack(fcntl.fcntl(self._descriptor, fcntl.F_OFD_GETLK, request))
        return None if answer[0] == fcntl.F_UNLCK else answer[2:]


class SignedLocks(DescriptorLocks):
    """For bytes that lie close together. A record lock on a second byte tells whose each is."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        self._length = 1
        self._signatures = ProcessLocks(descriptor)

    def try_lock(self, byte: int, exclusive: bool) -> bool:
        if locked := super().try_lock(byte, exclusive):
            with suppress(OSError):  # Exclusion does not depend on it.
                self._signatures.try_lock(_SIGNATURES + byte, False)
        return locked

    def unlock(self, byte: int) -> None:
        super().unlock(byte)
        self._signatures.unlock(_SIGNATURES + byte)

    def holder(self, byte: int) -> int | None:
        for each in (byte, _SIGNATURES + byte):
            if (found := self._obstacle(self._fcntl.F_WRLCK, each, each + 1)) and found[2] > 0:
                return found[2]
        return None

    def holders(self) -> Iterator[tuple[int, int]]:
        return iter(())
