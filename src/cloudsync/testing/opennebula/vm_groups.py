"""VM groups: roles, and which of their VMs must share a host or avoid one."""

from dataclasses import dataclass, field

from cloudsync.testing.opennebula.database import Owned
from cloudsync.testing.opennebula.documents import Document
from cloudsync.testing.opennebula.errors import Refusal
from cloudsync.testing.opennebula.session import Session
from cloudsync.testing.opennebula.syntax import parse
from cloudsync.testing.opennebula.template import Vector, comma_separated
from cloudsync.testing.opennebula.vm import Vm


@dataclass(kw_only=True, eq=False)
class VmGroup(Owned):
    tag = "VM_GROUP"
    label = "VMGROUP"
    noun = "vm group"

    roles: dict[str, Vector]
    members: dict[int, str] = field(default_factory=dict)
    """Each VM's role."""

    def peers(self, vm_id: int, policy: str) -> set[int]:
        """The other VMs that are AFFINED or ANTI_AFFINED to this one."""
        role = self.members[vm_id]
        related = {role} if self.roles[role].get("POLICY", "").upper() == policy else set()
        for rule in self.template.get(policy, ()):
            if role in (names := {name.strip() for name in str(rule).split(",")}):
                related |= names - {role}
        return {peer for peer, its_role in self.members.items() if its_role in related} - {vm_id}

    def document(self) -> Document:
        roles = []
        for name, role in self.roles.items():
            vms = {vm_id for vm_id, its_role in self.members.items() if its_role == name}
            roles.append(role | ({"VMS": comma_separated(vms)} if vms else {}))
        return super().document() | {"ROLES": {"ROLE": roles}, "TEMPLATE": self.template}


def allocate(session: Session, text: str) -> int:
    template = parse(text)
    identity = session.identity(VmGroup, template.take("NAME"), label="VMGroup")
    template.require_storable()
    roles: dict[str, Vector] = {}
    for role in template.vectors("ROLE"):
        if not role.get("NAME") or role["NAME"] in roles:
            raise Refusal("Each ROLE needs a NAME of its own")
        roles[role["NAME"]] = dict(sorted((role | {"ID": str(len(roles))}).items()))
    template.pop("ROLE", None)
    return session.db.add(VmGroup(**identity, roles=roles, template=template)).id


def join(session: Session, vm: Vm) -> None:
    if (wanted := vm.template.vector("VMGROUP")) is None:
        return
    if (group := session.resolve(VmGroup, wanted, "VMGROUP")) is None:
        raise Refusal("Cannot find VM Group to associate the VM")
    if wanted.get("ROLE") not in group.roles:
        raise Refusal("Role does not exist in VM Group")
    wanted["VMGROUP_ID"] = str(group.id)
    group.members[vm.id] = wanted["ROLE"]
