"""What the verbs return."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, PrivateAttr

from cloudsync.foundation.changes import Change
from cloudsync.foundation.errors import NEEDS_CONSENT, CloudsyncError, cause_of
from cloudsync.foundation.secrecy import shown, without_logins
from cloudsync.foundation.text import MASK
from cloudsync.specs.describing import describe

if TYPE_CHECKING:
    from cloudsync.specs.base import Spec

R = TypeVar("R", bound="Result")


@dataclass(frozen=True, kw_only=True)
class Diff:
    """What `ensure` would change. It is false if nothing, and `str()` gives a line for each."""

    creates: bool
    """Whether the resource is absent."""
    changes: tuple[Change, ...]
    """The fields that differ."""
    uncompared: tuple[str, ...] = ()
    """Fields of the spec that neither the cloud nor the record can vouch for."""

    @property
    def refusal(self) -> CloudsyncError | None:
        """What `ensure` would raise before any write, lacking consent. It is not serialised."""
        return vars(self).get("_refusal")

    @property
    def needs_replacement(self) -> bool:
        """Whether `ensure` would raise `NeedsReplacement`."""
        return any(change.needs == "replacement" for change in self.changes)

    @property
    def needs_restart(self) -> bool:
        """Whether `ensure` would need `allow_restart=True`."""
        return any(change.needs == "restart" for change in self.changes)

    @property
    def loses_data(self) -> bool:
        """Whether `ensure` would need `allow_data_loss=True`."""
        return any(change.needs == "data loss" for change in self.changes)

    def __bool__(self) -> bool:
        return self.creates or bool(self.changes)

    def __str__(self) -> str:
        headline = "create" if self.creates else "change" if self else "no changes"
        lines = [headline, *map(str, self.changes)]
        lines += [f"not compared: {', '.join(self.uncompared)}"] if self.uncompared else []
        if self.refusal and not isinstance(self.refusal, NEEDS_CONSENT):
            lines.append(f"would fail: {cause_of(self.refusal)}")
        return "\n  ".join(lines)


def with_refusal(diff: Diff, refusal: CloudsyncError | None) -> Diff:
    vars(diff)["_refusal"] = refusal
    return diff


class _Raw:
    """Builds the vendor's object when first asked, and stays out of comparisons and pickles."""

    def __init__(self, build: Callable[[], Any] | None = None) -> None:
        self._build = build

    @cached_property
    def value(self) -> Any:
        return self._build() if self._build else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Raw)

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()


class Result(BaseModel):
    """A resource as it was last seen. Any result can stand as a reference in a spec."""

    model_config = ConfigDict(frozen=True, defer_build=True, hide_input_in_errors=True)

    id: Any
    """The cloud's own id for it."""
    name: str
    """Its name in the cloud."""
    created: bool = False
    """Whether this call made the resource."""
    changes: tuple[Change, ...] = ()
    """What this call wrote. Empty if everything was already as asked."""

    _raw: _Raw = PrivateAttr(default_factory=_Raw)

    def __hash__(self) -> int:
        return hash((type(self), self.id))

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        for name, value in super().__repr_args__():
            is_free_form = isinstance(value, dict) and all(type(key) is str for key in value)
            yield name, shown(str(name), value) if is_free_form else value

    @property
    def raw(self) -> Any:
        """The vendor's own object. It can hold secrets, and is `None` after serialisation."""
        return self._raw.value

    def to_spec(self) -> "Spec":
        """The spec that says, by name, all that a spec can say of the resource as it was seen.

        It leaves out secrets, and what the cloud generated. It makes no request.

        - Its `diff` is empty, and it works on a result that has been serialised.
        - References are as the result has them, which is mostly by id. Masked values, marks, a
          dynamic address, a generated MAC address and a VM's host are left out.
        - A VM's spec has the image or template that it came from, so for a VM that cloudsync did
          not create, `diff` and `ensure` need `adopt=True`. vCenter does not say what such a VM was
          cloned from.
        - vCenter keeps a VM's tags, groups and modules outside it. To have those too, read it with
          `list(VirtualMachine, details=True)`.
        - A value that the spec does not take raises `InvalidSpec`. Only an entry of a mapping, a
          create-only value, and an OpenNebula rule or device are left out instead.
        """
        return describe(self).spec

    def _for_spec(self, values: dict[str, Any]) -> dict[str, Any]:
        """The spec's fields. `values` has those that the result has under the same name."""
        return values


def with_raw(result: R, build: Callable[[], Any]) -> R:
    """`build` makes the vendor's object, if anyone asks for it."""
    result._raw = _Raw(build)
    return result


def fit_to_show(result: R, marked: Collection[str]) -> R:
    """Without URLs' logins, and without the entries that the call's spec `marked` as secret."""
    update = {}
    for name, value in vars(result).items():
        safe = without_logins(value)
        if marked and isinstance(safe, dict | tuple):
            safe = _without(marked, safe)
        if safe is not value and safe != value:
            update[name] = safe
    return result.model_copy(update=update) if update else result


def _without(marked: Collection[str], value: Any) -> Any:
    if isinstance(value, dict):
        return type(value)({key: _without(marked, each) for key, each in value.items()})
    if isinstance(value, list):
        return [_without(marked, each) for each in value]
    if isinstance(value, tuple):
        return tuple(_member_without(marked, each) for each in value)
    return MASK if type(value) is str and value in marked else value


def _member_without(marked: Collection[str], part: Any) -> Any:
    """A spec takes a result's parts back, and would refuse a mask. So such entries are left out."""
    if not isinstance(part, BaseModel):
        return _without(marked, part) if isinstance(part, dict) else part
    update: dict[str, Any] = {}
    for name, value in part:
        if isinstance(value, dict):
            update[name] = type(value)({k: v for k, v in value.items() if _without(marked, v) == v})
        elif isinstance(value, tuple):
            update[name] = _without(marked, value)
    return BaseModel.model_copy(part, update=update)
