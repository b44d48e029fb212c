"""OpenNebula: what its state is, how it misbehaves, and what the stranger does to it."""

import math
import re
from collections import defaultdict
from contextlib import suppress

from cloudsync.testing import OpenNebulaSimulator
from cloudsync.testing.opennebula.documents import to_plain
from cloudsync.testing.opennebula.errors import Refusal
from cloudsync.testing.opennebula.images import Image
from cloudsync.testing.opennebula.methods import METHODS
from cloudsync.testing.opennebula.networks import Network
from cloudsync.testing.opennebula.ranges import named_address
from cloudsync.testing.opennebula.routers import Router
from cloudsync.testing.opennebula.security_groups import SecurityGroup
from cloudsync.testing.opennebula.syntax import parse
from cloudsync.testing.opennebula.vm import State, Vm
from cloudsync.testing.opennebula.vm_groups import VmGroup
from cloudsync.testing.opennebula.vm_templates import VmTemplate
from tests.campaign import opennebula_networks, opennebula_operations, opennebula_scenes
from tests.campaign.cloud import Observed
from tests.campaign.fleets import Machine
from tests.campaign.record import by_name, flatten

_KINDS = {
    "vm": Vm,
    "image": Image,
    "vn": Network,
    "secgroup": SecurityGroup,
    "vmgroup": VmGroup,
    "template": VmTemplate,
    "vrouter": Router,
}
_STOCK = ("ubuntu", "public", "default")
# What oned and cloudsync note while work is in progress, and then clear.
_NOTES = re.compile(r"RESIZE\.|AR\.|(DISK\.\w+|NIC_ALIAS)\.ATTACH|QEMU_GA|CLOUDSYNC_(?!MARK)")
_REPLACE, _APPEND = 0, 1
_AT_REST = ("RUNNING", "POWEROFF")


class Cloud(Observed, OpenNebulaSimulator):
    scenes = (*opennebula_scenes.SCENES, *opennebula_operations.SCENES, *opennebula_networks.SCENES)
    fleet_scene = opennebula_scenes.fleet
    upsets = ("failover", "failed_operation")
    faults = ("failed operation", "stale read", "failover")
    listable = opennebula_scenes.LISTABLE
    connection_limit = 6

    def __init__(self, rng):
        super().__init__(time_scale=0.5, hosts=3)
        # The last is kept for the scene that empties it.
        suits = self._scheduler._suits
        self._scheduler._suits = lambda vm, host: host.id < 2 and suits(vm, host)
        self.login_secret = self.password
        self.read_lag = rng.choice([0, 0, 0, 0.3, 3])
        self._power = {}
        self._failed = set()
        self._keys_until = defaultdict(dict)
        """By an object's update method and id, until when its template last had each key."""

    async def __aenter__(self):
        await super().__aenter__()
        self.lag_reads(self.read_lag, every_read=self.rng.random() < 0.5)
        follower = self._follower
        self.count("stale read", follower, "database", when=lambda _: len(follower._copies) > 1)
        self.count("failover", follower, "kill_leader")
        return self

    def state(self):
        found, held = defaultdict(list), defaultdict(list)
        for each in self._objects():
            self._note_keys(each)
            if not isinstance(each, Vm):
                is_empty = isinstance(each, Router) and not each.made
                (held if is_empty else found)[each.name].append(_facts(each))
                continue
            never_released = each.state is State.HOLD and not each.history
            (held if never_released else found)[each.name].append(self._vm_facts(each))
            for snapshot in each.template.vectors("SNAPSHOT"):
                found[snapshot["NAME"]].append({"id": snapshot["SNAPSHOT_ID"]})
        # Beside a namesake, a VM still on hold or a router with no VM is a twin, which is allowed.
        for name, twins in held.items():
            found[name] = found[name] or [twins.pop(0)]
            found[name][0] |= {"twins": len(twins)} if twins else {}
        return by_name(found) | opennebula_operations.facts_of_accounts(self._db)

    def _objects(self):
        everything = (each for kind in _KINDS.values() for each in self._db.all(kind))
        return [
            e for e in everything if e.name not in _STOCK and getattr(e, "state", 0) != State.DONE
        ]

    def _vm_facts(self, vm):
        facts = _facts(vm)
        if "failed" in facts and vm.id not in self._failed:
            self._failed.add(vm.id)
            self.world.faults["failed operation"] += 1
        if vm.state.name in _AT_REST:
            self._power[vm.id] = vm.state.name
        return facts | flatten({"power": self._power.get(vm.id)}, None)

    def machines(self):
        """Without the twins, which are counted under their own allowance."""
        vms = [each for each in self._db.all(Vm) if each.state is not State.DONE]
        first = {}
        for vm in sorted(vms, key=lambda vm: vm.state is State.HOLD):
            first.setdefault(vm.name, vm)
        return [
            Machine(vm.id, vm.name, vm.user_template.text("SITE"), vm.state is State.RUNNING)
            for vm in vms
            if first[vm.name] is vm or vm.state is not State.HOLD or vm.history
        ]

    def has_version_check(self, facts, path):
        return False

    def _note_keys(self, one):
        known = self._keys_until[_update_method(one), one.id]
        gone = {key: min(until, self.world.now) for key, until in known.items()}
        known |= gone | dict.fromkeys(getattr(one, "user_template", one.template), math.inf)

    def overwrites_needlessly(self, request):
        """Only removing a key takes a replacing update, and none of the stranger's is ours to."""
        method, arguments = request.logged.operation, request.logged.arguments
        if not method.endswith(".update") or arguments[2] != _REPLACE:
            return False
        if not (known := self._keys_until.get((method, arguments[0]))):
            return False
        since = request.call.started - self.read_lag
        had = {key for key, until in known.items() if until >= since and "THEIRS" not in key}
        return had <= set(parse(arguments[1]))

    def makes_twin(self, request):
        creates = ("vm.allocate", "template.instantiate", "vrouter.allocate", "vrouter.instantiate")
        return request.logged.operation.removeprefix("one.") in creates

    def name_created_by(self, request):
        if request.logged.operation == "one.vm.allocate":
            return str(parse(request.logged.arguments[0])["NAME"])
        if request.logged.operation == "one.template.instantiate":
            return request.logged.arguments[1]
        return ""

    def removes_twin(self, request):
        action, *ids = request.logged.arguments
        return action == "terminate-hard" and not self._db.get(Vm, ids[0]).history

    def is_boot(self, request, paths):
        return "release" in request.logged.arguments

    def may_be_unknown(self, call, requests):
        once = (
            "snapshotcreate",
            "snapshotrevert",
            "snapshotdelete",
            "attach",
            "attachnic",
            "add_ar",
            "exec",
        )
        return any(
            (r.fault or r.logged.error == "INTERNAL")
            and (r.logged.operation.endswith(once) or (call.once and call.once(r.logged)))
            for r in requests
        )

    def failover(self):
        self.change_leader(lose_reply=self.rng.choice([None, "reset", "timeout"]))

    def failed_operation(self):
        self.fail_next_action(self.rng.choice(["prolog", "boot"]), message=self.PLANNED)

    def meddle(self):
        """Add an attribute."""
        if objects := self._objects():
            one, key = self.rng.choice(objects), self.world.name("THEIRS")
            session = self._log_in(self._db, f"{self.username}:{self.password}")
            self.world.note(f"stranger: {key} on {one.name}")
            with suppress(Refusal):
                METHODS[_update_method(one)](session, one.id, f'{key}="x"', _APPEND)
            self._changed()

    def _changed(self):
        """A leader that dies in a write has carried it out long before the call returns."""
        super()._changed()
        self.look()


def _update_method(one):
    return next(f"one.{prefix}.update" for prefix, kind in _KINDS.items() if isinstance(one, kind))


def _facts(one):
    facts = {"id": one.id, "permissions": sorted(one.permissions), **to_plain(one.template)}
    if isinstance(one, Vm):
        facts |= to_plain(one.user_template)
        facts["seen"] = {key: facts.pop(key, None) for key in ("SNAPSHOT", "ERROR")}
        facts["seen"]["host"] = one.host and ("spare" if one.host.id == 2 else "usual")
        facts.get("GRAPHICS", {}).pop("PORT", None)
    if isinstance(one, Network):
        facts["ranges"] = [x.attributes[named_address(x.attributes)] for x in one.ranges.values()]
    if isinstance(one, VmGroup):
        facts["roles"] = list(one.roles)
    if isinstance(one, Image):
        facts["persistent"] = one.persistent
    if "RULE" in facts:
        facts["RULE"] = [rule.get("RANGE") for rule in one.template.vectors("RULE")]
    if state := getattr(one, "state", None):
        facts.setdefault("seen", {})["state"] = state.name
        facts["failed"] = state.name.endswith(("FAILURE", "ERROR")) or None
    return {path: each for path, each in flatten(facts, _key).items() if not _NOTES.match(path)}


def _key(member):
    return member.get("NIC_ID") or member.get("TARGET") or member.get("NAME") or ""
