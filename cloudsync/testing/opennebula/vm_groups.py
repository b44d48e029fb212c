"""VM groups: roles, and which of their VMs must share a host or avoid one."""

from dataclasses import dataclass, field

from cloudsync.testing.opennebula.database import Owned, Right
from cloudsync.testing.opennebula.documents import Document
from cloudsync.testing.opennebula.errors import Code, Refusal
from cloudsync.testing.opennebula.session import Session
from cloudsync.testing.opennebula.syntax import parse
from cloudsync.testing.opennebula.template import Template, Vector, comma_separated, id_list
from cloudsync.testing.opennebula.vm import Vm


@dataclass(kw_only=True, eq=False)
class VmGroup(Owned):
    tag = "VM_GROUP"
    label = "VMGROUP"
    noun = "vm group"

    roles: dict[str, Vector]
    members: dict[int, str] = field(default_factory=dict)
    """Each VM's role."""

    next_role_id: int = 0

    def edit(self, template: Template) -> None:
        if self.members:
            raise Refusal(f"VM Group has {len(self.members)} VMs")
        template.pop("ROLE", None)
        _check_rules(template, set(self.roles), Code.INTERNAL)
        self.template = template

    def add_role(self, role: Vector, code: Code) -> None:
        if not role.get("NAME"):
            raise Refusal("Missing NAME in VM group role", code)
        if role["NAME"] in self.roles:
            raise Refusal("Role already exists", code)
        self.roles[role["NAME"]] = dict(sorted((role | {"ID": str(self.next_role_id)}).items()))
        self.next_role_id += 1

    def admits(self, vm_id: int, host_id: int) -> bool:
        role = self.roles[self.members[vm_id]]
        only, never = (id_list(role.get(f"HOST_{key}", "")) for key in ("AFFINED", "ANTI_AFFINED"))
        return host_id in (only or {host_id}) - never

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
    group = VmGroup(**identity, roles={}, template=template)
    for role in template.vectors("ROLE"):
        group.add_role(role, Code.INTERNAL)
    group.edit(template)
    return session.db.add(group).id


def roleadd(session: Session, group_id: int, text: str) -> int:
    session.get(VmGroup, group_id).add_role(_role_in(text), Code.ACTION)
    return group_id


def roleupdate(session: Session, group_id: int, role_id: int, text: str) -> int:
    """Renaming a role is not simulated."""
    group = session.get(VmGroup, group_id)
    if (name := _name_of(group, role_id)) is None:
        raise Refusal(f"VMGroup {group_id} doesn't have role {role_id}", Code.ACTION)
    if name in group.members.values():
        raise Refusal(f"VMGroup {group_id} Role {role_id} has VMs, unable to update", Code.ACTION)
    group.roles[name] = dict(sorted((group.roles[name] | _role_in(text) | {"NAME": name}).items()))
    return group_id


def roledelete(session: Session, group_id: int, role_id: int) -> int:
    group, refusal = session.get(VmGroup, group_id), f"Unable to delete role {role_id}, the role"
    if (name := _name_of(group, role_id)) is None:
        raise Refusal(f"{refusal} doesn't exists", Code.ACTION)
    if name in group.members.values():
        raise Refusal(f"{refusal} has assigned VMs ", Code.ACTION)
    _check_rules(group.template, set(group.roles) - {name}, Code.ACTION)
    del group.roles[name]
    return group_id


def add_vm(session: Session, vm_id: int, group_id: int, role: str) -> int:
    """oned also refuses a running VM whose host breaks the group's rules; this does not."""
    vm, group = session.get(Vm, vm_id), session.get(VmGroup, group_id, Right.USE)
    if role not in group.roles:
        raise Refusal("Role does not exist in VM Group", Code.ACTION)
    vm.template.put("VMGROUP", {"VMGROUP_ID": str(group_id), "ROLE": role})
    join(session, vm)
    return vm_id


def remove_vm(session: Session, vm_id: int) -> int:
    session.get(Vm, vm_id).template.pop("VMGROUP", None)
    for group in session.db.all(VmGroup):
        group.members.pop(vm_id, None)
    return vm_id


def _role_in(text: str) -> Vector:
    if (role := parse(text).vector("ROLE")) is None:
        raise Refusal("No ROLE attribute in template", Code.ACTION)
    return role


def _name_of(group: VmGroup, role_id: int) -> str | None:
    return next((name for name, role in group.roles.items() if role["ID"] == str(role_id)), None)


def _check_rules(template: Template, roles: set[str], code: Code) -> None:
    for policy in ("AFFINED", "ANTI_AFFINED"):
        for rule in template.get(policy, ()):
            if not {name.strip() for name in str(rule).split(",")} <= roles:
                message = f"Some roles used in {policy} attribute ({rule}) are not defined"
                raise Refusal(message, code)


def join(session: Session, vm: Vm) -> None:
    if (wanted := vm.template.vector("VMGROUP")) is None:
        return
    if (group := session.resolve(VmGroup, wanted, "VMGROUP")) is None:
        raise Refusal("Cannot find VM Group to associate the VM")
    if wanted.get("ROLE") not in group.roles:
        raise Refusal("Role does not exist in VM Group")
    wanted["VMGROUP_ID"] = str(group.id)
    group.members[vm.id] = wanted["ROLE"]
