"""The outcomes that a judge lets pass. docs/promises.md says why, for each.

A judge yields one in place of a breach, so none goes uncounted. A run fails if one is used far more
often than it was when its ceiling was set: a new fault may be hiding behind it.
"""

from enum import Enum

_BY_CHANCE = 3
"""So many seeds pass in any run, however short."""


class Allowance(Enum):
    STRANGERS_WRITE_LOST = 2, "A stranger's write lost", 60
    DENIED_OVERWRITTEN = 2, "A create overwrites what Azure denied", 3
    MISTAKEN_LOOK = 3, "Another's write taken for our lost one", 3
    TWIN = 3, "A twin on hold", 30
    UNKNOWN = 3, "`OutcomeUnknown`", 100
    REFUSED_CREATE = 4, "A refused create in a second `ensure`", 10
    DENIED = 5, "A `delete` believes a stale 404", 10
    LAGGING = 5, "Success on a follower's word", 10
    NEVER_ANSWERED = 6, "No answer to a new client", 50
    LOGINS = 8, "Three logins ended in a row", 3
    BOOT = 8, "A boot goes on without the lock", 80
    FORGOTTEN = 8, "A forgotten task goes on without the lock", 5
    UPLOAD_DISCARDED = 8, "A partial upload is removed after its caller has left", 10
    LEFT_BEHIND = 8, "A clean-up names what it leaves", 40

    def __init__(self, promise, text, ceiling):
        self.promise = promise
        self.text = text
        self.ceiling = ceiling
        """In how many seeds of 1,000."""

    def most_in(self, seeds):
        return _BY_CHANCE + self.ceiling * seeds // 1000
