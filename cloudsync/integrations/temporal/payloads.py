"""What goes into a workflow's history: plain JSON, which any data converter can carry.

Histories outlive releases, so these names and shapes are a stored format.
"""

from collections.abc import Iterator
from typing import Any

import cloudsync
from cloudsync.engine.client import write_timeout
from cloudsync.foundation.errors import InvalidSetting, InvalidSpec
from cloudsync.specs.base import Spec

ENSURE, DELETE = "cloudsync.ensure", "cloudsync.delete"

Json = dict[str, Any]


def cloud_of(kind: type) -> str:
    """Such as `azure`, for a class from that package."""
    return kind.__module__.removeprefix("cloudsync.").partition(".")[0]


def kinds_of(cloud: str) -> Iterator[tuple[str, type[Spec]]]:
    """The spec classes that a cloud's package exports, with names such as `azure.Subnet`."""
    package: Any = vars(cloudsync).get(cloud)  # In a workflow, sys.modules is the sandbox's.
    for name in getattr(package, "__all__", ()):
        if isinstance(kind := getattr(package, name), type) and issubclass(kind, Spec):
            yield f"{cloud}.{name}", kind


def name_of(spec: object) -> str:
    for kind in type(spec).__mro__:
        for name, exported in kinds_of(cloud_of(kind)):
            if exported is kind:
                return name
    raise InvalidSpec(f"expected one of a cloud's specs, got a {type(spec).__name__}")


def dump_spec(spec: Spec) -> Json:
    """Only the fields that were given, so that a worker of an earlier release can read it."""
    return spec.model_dump(mode="json", exclude_unset=True)


def checked(request: object, *, deleting: bool) -> Json:
    """A request with its defaults. A workflow in another language writes its own."""
    given: Json = request if isinstance(request, dict) else {}
    kind, spec, options = given.get("kind"), given.get("spec"), given.get("options", {})
    if not (isinstance(kind, str) and isinstance(spec, dict)):
        raise InvalidSetting('the activity takes one object, with a "kind" and a "spec"')
    known = {"adopt", "cascade"} if deleting else {"adopt", "allow_restart", "allow_data_loss"}
    if not (isinstance(options, dict) and options.keys() <= known):
        raise InvalidSetting(f'"options" is an object with any of {", ".join(sorted(known))}')
    timeout = write_timeout(given.get("timeout"))
    return {"kind": kind, "spec": spec, "timeout": timeout, "options": options}
