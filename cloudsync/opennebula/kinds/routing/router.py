"""A virtual router's spec and result."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, cast

from pydantic import Field, Strict

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.specs import At, Children, Page, distinct, to_mask
from cloudsync.opennebula.kinds import listing
from cloudsync.opennebula.kinds.compute.machine import Context
from cloudsync.opennebula.kinds.compute.template import TemplateReference
from cloudsync.opennebula.kinds.fields import count_in
from cloudsync.opennebula.kinds.infrastructure.host import HostReference
from cloudsync.opennebula.kinds.networking.network import NetworkReference
from cloudsync.opennebula.kinds.routing.members import Staffed, with_vms
from cloudsync.opennebula.kinds.routing.nics import (
    AttachedRouterNic,
    RouterNic,
    attached,
    fault_of,
    nics_of,
)
from cloudsync.opennebula.kinds.routing.resource import Router
from cloudsync.opennebula.kinds.spec import LockableSpec, OwnedResult
from cloudsync.opennebula.kinds.templated import shown
from cloudsync.opennebula.session import OpenNebulaSession
from cloudsync.opennebula.wire.context import chosen_in, encode
from cloudsync.opennebula.wire.documents import Document
from cloudsync.opennebula.wire.objects import ROUTER
from cloudsync.opennebula.wire.states import status

if TYPE_CHECKING:
    _GivenNic: TypeAlias = RouterNic | AttachedRouterNic | NetworkReference
else:
    _GivenNic = RouterNic
_Nics = Annotated[Children[_GivenNic], distinct(lambda nic: nic.address)]


class VirtualRouterResult(OwnedResult):
    """A virtual router as it was last seen."""

    template: int | None
    """The id of the template that its VMs come from."""
    size: int
    """How many VMs it has."""
    vms: tuple[int, ...]
    """Their ids, oldest first."""
    running: int
    """How many of them run, with all of its NICs."""
    nics: tuple[AttachedRouterNic, ...]
    """Its NICs, in the order in which its VMs have them."""
    address: str | None
    """Its first floating address."""
    addresses: tuple[str, ...]
    """All of its floating addresses."""
    context: Mapping[str, str] = Field(repr=False)
    """What all its VMs have alike, without what oned adds. Secrets are masked, as in a VM's."""
    images: tuple[int, ...] = Field(repr=False)
    """The ids of the images that its VMs use."""

    def _for_spec(self, values: dict[str, Any]) -> dict[str, Any]:
        return super()._for_spec(values) | {"nics": [each._as_spec() for each in self.nics]}

    if TYPE_CHECKING:

        def to_spec(self) -> "VirtualRouter": ...


class VirtualRouter(LockableSpec):
    """A virtual router, with its VMs. With `template` or `size`, `ensure` returns once they run.

    Its VMs, `vr-<name>-0` and so on, are part of it. It starts, changes and deletes them, and an
    import leaves them out. A change to the template reaches only later VMs.

    - Its NICs can be added and removed, but not changed. oned detaches by id, so once a newer VM
      numbers its NICs differently, removing one needs a replacement.
    - If a VM fails to take a NIC, oned cannot try again. With `size` and `allow_data_loss=True`, a
      new VM is started and the failed one is then terminated.
    - To change or delete by name a router that cloudsync did not create needs `adopt=True`. So does
      removing a VM that someone else added. To delete the router with such a VM needs
      `cascade=True`.
    - Routers' names need not be unique. If a create lands late and makes a second router, that one
      is removed while it has no VMs.
    - oned 7.4.0 also applies a router's new `permissions` to the routers whose ids equal its VMs'
      ids. If there is such a router, the change is refused.
    """

    _noun = "router"
    _api = ROUTER
    _result = VirtualRouterResult
    _layer = 4
    _structured = ("NIC", "TEMPLATE_ID")

    template: Annotated[TemplateReference | None, At(create_only=True)] = None
    """What its VMs are made from. That must have the attribute `VROUTER="YES"`."""
    size: Annotated[Annotated[int, Strict(), Field(ge=0, le=255)] | None, At()] = None
    """How many VMs it has: by default at least one, given a `template`. The newest go first."""
    nics: Annotated[_Nics | None, At()] = None
    """Each is a `RouterNic` or a network's reference. Those that are missing are attached."""
    context: Annotated[Context | None, At()] = None
    """For each of its VMs, over the template's. As in a `VirtualMachine`."""
    host: Annotated[HostReference | None, At(per_call=True)] = None
    """For administrators. Deploy its new VMs there, in place of asking the scheduler."""

    def _bind(self, session: OpenNebulaSession, op: Operation, options: Options) -> Router:
        return Router(self, session, op, options)

    def _encoded_secrets(self) -> Iterable[str]:
        return to_mask(encode(self.context))

    @classmethod
    async def _page(cls, session: Any, op: Any, filters: Any, cursor: Any) -> Page[Any]:
        routers, rest = await listing.page(session, op, ROUTER, filters, cursor)
        return Page(list(map(cls._describe, await with_vms(session, op, routers))), rest)

    @classmethod
    def _details(cls, state: Document) -> dict[str, Any]:
        router, nics = cast(Staffed, state), list(map(attached, nics_of(state)))
        addresses = [address for nic in nics for address in nic.addresses]
        ids = sorted([*(vm.id for vm in router.vms), *router.hidden])
        return {
            "template": count_in(state.text("TEMPLATE/TEMPLATE_ID")),
            "size": len(ids),
            "vms": ids,
            "running": sum(
                status(x).name == "RUNNING" and not fault_of(x, state) for x in router.vms
            ),
            "nics": nics,
            "address": next(iter(addresses), None),
            "addresses": addresses,
            "context": _shared_context(router.vms),
            "images": sorted(
                {x for vm in router.vms for x in vm.numbers("TEMPLATE/DISK/IMAGE_ID")}
            ),
        }


def _shared_context(vms: list[Document]) -> dict[str, str]:
    """A VM's own name is no part of it, even while there is only that one."""
    contexts = [(vm.name, chosen_in(shown(vm, "TEMPLATE/CONTEXT"))) for vm in vms]
    return {
        key: text
        for key, text in (contexts[0][1] if contexts else {}).items()
        if all(context.get(key) == text != name for name, context in contexts)
    }
