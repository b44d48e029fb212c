"""What a client's `export` returns."""

from dataclasses import dataclass

from cloudsync.specs.base import Spec
from cloudsync.specs.stand_ins import Naming


@dataclass(frozen=True, kw_only=True)
class ExportItem:
    """One resource."""

    name: str
    """Its name in the cloud."""
    spec: Spec
    """Where it refers to another item, it holds that item's very spec."""
    adopt: bool = False
    """Whether it is a VM that cloudsync did not create, and whose spec needs `adopt=True`."""
    secrets: tuple[str, ...] = ()
    """The dotted paths of the secrets that the resource has and `spec` leaves out."""
    notes: tuple[str, ...] = ()
    """What else `spec` leaves out and why, or why its diff is not empty."""


@dataclass(frozen=True, kw_only=True)
class Export:
    """A part of a cloud as specs, from which a stack can be made.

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

    @staticmethod
    def as_given(value: object) -> object:
        """A field's value as code would give it: a spec, where the field keeps only its id."""
        return value.spec if isinstance(value, Naming) else value
