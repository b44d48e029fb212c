"""What a client's `export` returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from cloudsync.foundation.errors import InvalidSpec, NotFound
from cloudsync.specs.base import Part, Spec, label_of, stands_alone
from cloudsync.specs.kinds import reference_fields
from cloudsync.specs.merging import Exactly
from cloudsync.specs.stand_ins import Naming

K = TypeVar("K", bound=Spec)
P = TypeVar("P", bound=Part)


@dataclass(frozen=True, kw_only=True)
class ExportItem:
    """One resource."""

    name: str
    """Its name in the cloud."""
    spec: Any
    """A spec of any kind. Where it refers to another item, it holds that item's very spec."""
    adopt: bool = False
    """Whether it is a VM that cloudsync did not create, and whose spec needs `adopt=True`."""
    secrets: tuple[str, ...] = ()
    """The dotted paths of the secrets that the resource has and `spec` leaves out."""
    notes: tuple[str, ...] = ()
    """What else `spec` leaves out and why, or why its diff is not empty."""


@dataclass(frozen=True, kw_only=True)
class Export:
    """A part of a cloud as specs, from which a stack can be made.

    It is for one run only. Code that exports in each run follows the cloud: it takes drift for what
    is wanted, voids saved plans, and with `claim=True` claims what others have added. For code that
    lasts, keep the file that `cloudsync import` writes. Apply a claim unedited first, since only
    what a stack has recorded as its own can later be dropped.

    - **Azure:** the group, all that Azure lists in it, its locks and role assignments, its vnets'
      subnets and peerings, and common children that have no location, such as firewall rules,
      containers and queues. A type with no kind is a `GenericResource`, and a VM's own disks are in
      its spec. What is in other groups is only referred to.
    - **vSphere:** the folder, the folders, VMs and templates in it at any depth, and the
      anti-affinity rules among those VMs; or a content library and its items. Clusters, pools,
      networks, tags, VM groups, modules, datastores and their files are only referred to.
    - **OpenNebula:** VMs, templates, images, networks, security groups and VM groups; or users,
      groups and quotas. Other users' objects and the built-in security group are only referred to.

    Nothing can name what the cloud does not list. On Azure that is a VM's `cloud_init`, and
    children of a type that their provider does not declare. A generic body can also keep a property
    that only Azure sets: delete it if a later plan shows it. A plan refuses a VM that another stack
    owns, unless it is added with `claim=True`.
    """

    items: tuple[ExportItem, ...]
    """Each comes after those that it refers to."""
    left_out: tuple[str, ...] = ()
    """The resources that have no item, each with the reason."""

    def find(self, kind: type[K], name: str) -> K:
        """The spec of the one item that has this kind and name.

        Raises:
            NotFound: there is none.
            InvalidSpec: there are several, as with subnets of two vnets. Pick from `items` then.
        """
        of_kind = [item for item in self.items if isinstance(item.spec, kind)]
        found: list[K] = [item.spec for item in of_kind if item.name == name]
        if not found:
            others = ", ".join(repr(item.name) for item in of_kind) or "none"
            raise NotFound(f"the export has no {kind.__name__} called {name!r}. It has {others}")
        if len(found) > 1:
            raise InvalidSpec(f"{name!r} could be {' or '.join(map(label_of, found))}")
        return found[0]

    def replacing(self, old: K, new: K) -> Self:
        """A copy that has `new` in place of `old`, also wherever other specs refer to that."""
        own = next((item.spec for item in self.items if item.spec == old), None)
        if own is None:
            raise InvalidSpec(f"this spec of {label_of(old)} is not in the export: use find()")
        successors: dict[int, Spec] = {}

        def link(_: type[Spec], reference: Any) -> Any:
            return successors.get(id(self.as_given(reference)), reference)

        for item in self.items:
            successors[id(item.spec)] = relinked(new if item.spec is own else item.spec, link)
        items = (replace(item, spec=successors[id(item.spec)]) for item in self.items)
        return replace(self, items=tuple(items))

    @staticmethod
    def as_given(value: object) -> object:
        """A field's value as code would give it: a spec, where the field keeps only its id."""
        return value.spec if isinstance(value, Naming) else value


def relinked(part: P, link: Callable[[type[Spec], Any], Any]) -> P:
    """A copy with what `link` gives for each reference, also in its parts."""

    def visit(value: Any, to: type[Spec] | None) -> Any:
        if isinstance(value, Exactly):
            return Exactly(visit(value.value, to))
        if isinstance(value, tuple):
            return tuple(visit(each, to) for each in value)
        if isinstance(value, Part) and not (isinstance(value, Spec) and stands_alone(value)):
            return relinked(value, link)
        to = to or (type(value) if isinstance(value, Spec) else None)
        return link(to, value) if to else value

    targets = reference_fields(type(part))
    return part.model_copy(update={n: visit(v, targets.get(n)) for n, v in part if v is not None})
