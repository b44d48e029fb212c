"""The private addresses that are in use in a subnet."""

from bisect import bisect_left, insort
from ipaddress import ip_address


class Pool:
    def __init__(self) -> None:
        self._holders: dict[int, str] = {}
        self._taken: list[int] = []

    def claim(self, address: str, holder: str) -> None:
        number = int(ip_address(address))
        if number not in self._holders:
            insort(self._taken, number)
        self._holders[number] = holder

    def release(self, address: str) -> None:
        number = int(ip_address(address))
        if self._holders.pop(number, None):
            del self._taken[bisect_left(self._taken, number)]

    def holder(self, number: int) -> str | None:
        return self._holders.get(number)

    def first_free(self, start: int) -> int:
        """The lowest address from `start` on that nobody holds, found by bisection."""
        offset = bisect_left(self._taken, start)
        steps = range(len(self._taken) - offset)
        return start + bisect_left(steps, True, key=lambda i: self._taken[offset + i] != start + i)
