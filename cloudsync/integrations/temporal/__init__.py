"""Temporal activities for resources, stacks and fleets, and a workflow's calls to them.

Later releases read histories unchanged, and a workflow in another language can write its own:

- `cloudsync.ensure` and `cloudsync.delete` take one object with a `kind`, such as
  `"opennebula.VirtualMachine"`, and a `spec`. It may have `timeout` in seconds, `options` such as
  `{"adopt": true}`, and `secrets_in_history`.
- A secret is `"cloudsync-secret:<name>"`, or `{"$secret": "cloudsync-secret:<name>"}` under a key
  that names no secret.
- `cloudsync.apply_stack` and `cloudsync.apply_fleet` take an object with a `name`, and optionally
  `arguments`, `options` and `timeout`.
"""

from cloudsync.foundation.publishing import publish
from cloudsync.foundation.settings import needs_extra

with needs_extra("temporal", "temporalio"):
    from cloudsync.integrations.temporal.in_worker import activities
    from cloudsync.integrations.temporal.in_workflow import apply_fleet, apply_stack, delete, ensure
    from cloudsync.integrations.temporal.secrets import secret

__all__ = ["activities", "apply_fleet", "apply_stack", "delete", "ensure", "secret"]

publish(__name__, map(globals().get, __all__))
