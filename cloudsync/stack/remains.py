"""What the teardown of a temporary stack tells the person who waits for it."""

import asyncio
import logging

from cloudsync.foundation.errors import CloudsyncError
from cloudsync.foundation.text import printable
from cloudsync.stack.outcomes import StackFailed, StackResult

_log = logging.getLogger("cloudsync")


def report_interruption(name: str) -> None:
    """A teardown can take minutes, and silence invites the second Ctrl-C that would end it."""
    _log.warning("stack %s was interrupted, and is being torn down: let that finish", name)


def report_cut_short(name: str, cancellation: asyncio.CancelledError) -> None:
    """A cancelled run notes on its cancellation how far it had got."""
    headline = f"the teardown of stack {name} was cut short: destroy(prune=True) finishes it"
    _log.warning("%s", "\n".join([headline, *getattr(cancellation, "__notes__", ())]))


def report_remains(
    name: str, ending: StackResult | CloudsyncError, cause: BaseException | None
) -> None:
    """Logged as well, since asyncio shows nobody the notes of a cancellation."""
    result = ending.result if isinstance(ending, StackFailed) else ending
    if isinstance(result, CloudsyncError):
        note = printable(f"all of stack {name} may be left behind: {result}")
    elif remains := [
        *(str(each) for each in result.outcomes if each.reason and not each._foreign),
        *(printable(f"perhaps more, in {why}") for why in result.unsearched),
    ]:
        note = "\n  ".join([printable(f"stack {name} left behind:"), *remains])
    else:
        return
    _log.warning("%s", note)
    if isinstance(error := cause or ending, BaseException):
        error.add_note(note)
