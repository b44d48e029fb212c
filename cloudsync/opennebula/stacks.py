"""What a stack needs to know of OpenNebula."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from cloudsync.adapter.engine import Key, Operation, StackSupport
from cloudsync.adapter.specs import Change, Part, Spec, unwrap
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds import listing
from cloudsync.opennebula.kinds.admitted import AdmittedRule
from cloudsync.opennebula.kinds.image import Image
from cloudsync.opennebula.kinds.network import VirtualNetwork
from cloudsync.opennebula.kinds.security_group import SecurityGroup
from cloudsync.opennebula.kinds.snapshot import Snapshot
from cloudsync.opennebula.kinds.spec import Filters, OwnedSpec
from cloudsync.opennebula.kinds.template import Template
from cloudsync.opennebula.kinds.vm_group import VmGroup
from cloudsync.opennebula.kinds.vm_spec import VirtualMachine, identity_of
from cloudsync.opennebula.marks import claim, is_in_account
from cloudsync.opennebula.session import OpenNebulaSession

# Each uses only those below it. A reservation is one above other networks.
_LAYERS: dict[type[OwnedSpec], int] = {
    SecurityGroup: 0,
    VmGroup: 0,
    Image: 0,
    VirtualNetwork: 1,
    Template: 3,
    VirtualMachine: 4,
}
_REFERENCES: dict[str, type[OwnedSpec]] = {
    "clone_from": Image,
    "image": Image,
    "network": VirtualNetwork,
    "reserve_from": VirtualNetwork,
    "security_groups": SecurityGroup,
    "template": Template,
    "vm_group": VmGroup,
}


class OpenNebulaStacks(StackSupport[OpenNebulaSession]):
    def __init__(self, zone: Hashable, username: str) -> None:
        super().__init__(("opennebula", zone))
        self._username = username
        self._twin_of: dict[Key, Key] = {}

    def key(self, spec: Any) -> Key:
        if spec.id is not None:
            return self.account, spec._noun, spec.id
        if isinstance(spec, Snapshot):
            return self.parent(spec), spec.name, spec.disk
        owner = self._username if spec.owner is None else spec.owner
        return self.account, spec._noun, owner, spec.name

    def id_key(self, spec: Any, id: object) -> Key:
        """A twin goes with the spec that it was made for, and is not something dropped."""
        key = super().id_key(spec, id)
        return self._twin_of.get(key, key)

    def canonical(self, spec: Any, field: str, value: Any) -> Any:
        if field == "labels" and value is not None:
            return frozenset(value)
        return super().canonical(spec, field, value)

    def aliases(self, spec: Any) -> Iterable[Key]:
        return [self._called(type(spec), spec.name)] if spec.name is not None else []

    def called(self, spec: Any, name: str) -> Iterable[Key]:
        return [self._called(type(spec), name), (self.account, spec._noun, self._username, name)]

    def mentions(self, spec: Any) -> Iterable[Key]:
        if isinstance(spec, Snapshot):
            return [self.parent(spec)]
        # A copy that has its source's name does not need other users' copies.
        return [key for key in self._named_in(spec) if key not in self.aliases(spec)]

    def can_be_marked(self, spec: Any) -> bool:
        return isinstance(spec, OwnedSpec)

    def parent(self, spec: Any) -> Key | None:
        return self.key(identity_of(spec._vm())) if isinstance(spec, Snapshot) else None

    def inline_child(self, spec: Any, found: Any, change: Change) -> Spec | None:
        field, _, rule = change.field.partition(".")
        adds_a_rule = isinstance(spec, SecurityGroup) and field == "rules" and change.after
        return AdmittedRule(id=f"{found.id}/{rule}") if adds_a_rule else None

    def cascades(self, spec: Any) -> bool:
        """A VM takes its snapshots along, and a network its held addresses."""
        return isinstance(spec, VirtualMachine | VirtualNetwork)

    def layer(self, spec: Any) -> int:
        reserves = getattr(spec, "reserve_from", None) is not None
        layers = (layer for kind, layer in _LAYERS.items() if isinstance(spec, kind))
        return next(layers, max(_LAYERS.values()) + 1) + reserves

    async def members(
        self, session: OpenNebulaSession, op: Operation, stack: str
    ) -> Sequence[tuple[Spec, int]]:
        me, found = await session.user_id(op), list[tuple[Spec, int]]()
        first_with: dict[str, Key] = {}
        for kind, layer in _LAYERS.items():
            async for each in listing.each(session, op, kind._api, Filters()):
                if (mark := claim(kind._api, each, stack)) and is_in_account(kind._api, each, me):
                    key = super().id_key(spec := kind(id=each.id), each.id)
                    self._twin_of[key] = first_with.setdefault(mark, key)
                    found.append((spec, layer + _is_reservation(each)))
        return found

    def _called(self, kind: type[Spec], name: str) -> Key:
        """A plain name is sought among all users' objects."""
        return self.account, kind._noun, name

    def _named_in(self, part: Part) -> Iterator[Key]:
        for field, given in part:
            value = unwrap(given)[0]
            for each in value if isinstance(value, tuple) else [value]:
                if isinstance(each, Part) and not isinstance(each, Spec):
                    yield from self._named_in(each)
                elif field in _REFERENCES and isinstance(each, str):
                    yield self._called(_REFERENCES[field], each)
                elif field in _REFERENCES and isinstance(each, int):
                    yield self.key(_REFERENCES[field](id=each))


def _is_reservation(found: Document) -> bool:
    return bool(found.text("PARENT_NETWORK_ID"))
