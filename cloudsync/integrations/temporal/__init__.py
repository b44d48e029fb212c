"""Temporal activities for `ensure` and `delete`, and the calls that a workflow makes to them."""

from cloudsync.foundation.publishing import publish
from cloudsync.foundation.settings import needs_extra

with needs_extra("temporal", "temporalio"):
    from cloudsync.integrations.temporal.in_worker import activities
    from cloudsync.integrations.temporal.in_workflow import delete, ensure
    from cloudsync.integrations.temporal.secrets import secret

__all__ = ["activities", "delete", "ensure", "secret"]

publish(__name__, map(globals().get, __all__))
