"""Telling with one system call for each folder that none of its lock files has gone.

Every write asks. To delete or rename a file changes its folder's change time.
"""

import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

_COARSEST_NS = 2 * 10**9
"""A file system's clock ticks at least this often. Two changes in one tick look like one."""


class FolderStamps:
    def __init__(self) -> None:
        self._stamps: list[tuple[int, int]] = []
        """A descriptor for each folder, and the time of its last change."""
        self._next_try = 0.0

    def are_unchanged(self) -> bool:
        """False also if there are none."""
        for descriptor, changed in self._stamps:
            if os.fstat(descriptor).st_ctime_ns != changed:
                self.drop()
                break
        return bool(self._stamps)

    def take(self, folders: Iterable[Path], all_is_there: Callable[[], bool]) -> None:
        """If the folders have been at rest, and are as they should be."""
        if os.name == "nt" or time.monotonic() < self._next_try:
            return
        self._next_try = time.monotonic() + _COARSEST_NS / 10**9
        at_rest_since = time.time_ns() - _COARSEST_NS
        try:
            for folder in folders:
                descriptor = os.open(folder, os.O_RDONLY)
                self._stamps.append((descriptor, os.fstat(descriptor).st_ctime_ns))
        except OSError:
            self.drop()
        if any(changed > at_rest_since for _, changed in self._stamps) or not all_is_there():
            self.drop()

    def drop(self) -> None:
        while self._stamps:
            os.close(self._stamps.pop()[0])
