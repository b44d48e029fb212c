"""Security groups, and which VMs have their rules."""

from copy import deepcopy
from dataclasses import dataclass, field

from cloudsync.testing.opennebula.database import Owned, Right
from cloudsync.testing.opennebula.documents import Document, progress_lists
from cloudsync.testing.opennebula.errors import Code, Refusal
from cloudsync.testing.opennebula.session import Session
from cloudsync.testing.opennebula.syntax import parse
from cloudsync.testing.opennebula.template import Template

_PROTOCOLS = ["TCP", "UDP", "ICMP", "ICMPV6", "IPSEC", "ALL"]


@dataclass(kw_only=True, eq=False)
class SecurityGroup(Owned):
    tag = "SECURITY_GROUP"
    label = "SECGROUP"
    noun = "security group"

    vms: dict[int, str] = field(default_factory=dict)
    """Each is UPDATED, OUTDATED, UPDATING, in ERROR or for a moment UNLISTED."""

    def edit(self, template: Template) -> None:
        _check_rules(template)
        self.template = template

    def document(self) -> Document:
        return super().document() | progress_lists(self.vms) | {"TEMPLATE": self.template}


def _check_rules(template: Template) -> None:
    for rule in template.vectors("RULE"):
        if rule.get("RULE_TYPE", "").upper() not in ("INBOUND", "OUTBOUND"):
            raise Refusal("Wrong RULE_TYPE in rule. Valid options: INBOUND, OUTBOUND.")
        if rule.get("PROTOCOL", "").upper() not in _PROTOCOLS:
            raise Refusal(f"Wrong PROTOCOL in rule. Valid options: {', '.join(_PROTOCOLS)}.")


def allocate(session: Session, text: str) -> int:
    template = parse(text)
    return _add(session, template.take("NAME"), template)


def clone(session: Session, group_id: int, name: str) -> int:
    return _add(session, name, deepcopy(session.get(SecurityGroup, group_id, Right.USE).template))


def delete(session: Session, group_id: int) -> int:
    group = session.get(SecurityGroup, group_id)
    if group.vms:
        reason = "The security group has VMs using it"
        raise Refusal(f"Cannot delete security group. {reason}", Code.ACTION)
    session.db.remove(group)
    return group_id


def _add(session: Session, name: str, template: Template) -> int:
    identity = session.identity(SecurityGroup, name, label="SecurityGroup")
    _check_rules(template)
    template.require_storable()
    return session.db.add(SecurityGroup(**identity, template=template)).id
