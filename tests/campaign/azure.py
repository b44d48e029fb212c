"""Azure: what its state is, how it misbehaves, and what the stranger does to it."""

import json
import re
from collections import defaultdict
from unittest import mock

from cloudsync.testing import AzureSimulator
from cloudsync.testing.azure.wire import Request
from tests.campaign import azure_compute_scenes, azure_network_scenes, azure_scenes
from tests.campaign.cloud import Observed
from tests.campaign.fleets import Machine
from tests.campaign.record import flatten

_VERSIONS = {
    "/disks/": "2024-03-02",
    "/snapshots/": "2024-03-02",
    "/Microsoft.Compute/": "2024-07-01",
    "/": "2024-05-01",
}
_PATCHED = ("virtualMachines", "disks", "extensions", "snapshots", "storageAccounts")
_LEFT_ALONE = re.compile("/roleAssignments/|/runCommands/|ScaleSets/.*/virtualMachines/")
_DEPTH_OF_A_PARENT = 8
_REFUSALS = {429: "TooManyRequests", 500: "InternalServerError", 503: "ServiceUnavailable"}
# Azure changes these by itself, as a consequence of writes to other resources.
_DERIVED = (
    "peeringState",
    "peeringSyncLevel",
    "remoteAddressSpace",
    "remoteVirtualNetworkAddressSpace",
    "updatedOn",
)


class Cloud(Observed, AzureSimulator):
    scenes = azure_scenes.SCENES + azure_network_scenes.SCENES + azure_compute_scenes.SCENES
    fleet_scene = azure_scenes.fleet
    upsets = ("expired_login", "stale_reads", "failed_operation")
    faults = ("failed operation", "expired login", "stale read", "superseded operation")
    listable = azure_scenes.LISTABLE + azure_network_scenes.LISTABLE + azure_compute_scenes.LISTABLE
    connection_limit = 32

    def __init__(self, rng):
        super().__init__(
            seed=rng.getrandbits(32),
            overlap=rng.choice(["409", "429", "accept", "supersede", "supersede"]),
            page_size=rng.choice([2, 1000]),
            time_scale=0.25,
        )
        self._settled = {}
        self._hidden = defaultdict(list)
        self._hidden_children = set()
        self._names_a_version = False
        self.count("failed operation", self._operations, "take_failure", when=bool)
        self.count("superseded operation", self._operations, "cancel")

    @property
    def login_secret(self):
        return self._entra.token

    def state(self):
        """A resource with work in progress keeps its old facts: that work may yet be cancelled."""
        state = {
            group["name"]: flatten({"id": group["id"], "tags": group.get("tags")}, _key)
            | {"unversioned": True}
            for group in self._cloud.groups.values()
        }
        settled = {}
        for key, record in self._cloud.records.items():
            if "/runcommands/" in key:  # Nobody can name one beforehand.
                continue
            if record.running:
                left = set(map(_name, record.resource.family()))
                settled[key] = {n: f for n, f in self._settled.get(key, {}).items() if n in left}
            else:
                settled[key] = _facts(record)
            state |= settled[key]
        self._settled = settled
        return state

    def machines(self):
        return [
            Machine(
                id=record.resource.properties["vmId"],
                name=record.resource.name,
                zone=record.resource.envelope.get("zones", [None])[0],
                is_up=record.power == "running"
                and all(each.verb != "Delete" for each in record.running),
            )
            for record in self._cloud.records.values()
            if record.resource.kind.type == "Microsoft.Compute/virtualMachines"
        ]

    def has_version_check(self, facts, path):
        return "unversioned" not in facts

    def is_conditional(self, request):
        return self._names_a_version

    def is_hidden(self, name, start, end):
        return any(since <= end and start <= until for since, until in self._hidden[name.lower()])

    def shows_in_parent(self, name):
        return name.lower() in self._hidden_children

    def refuses_login(self, request):
        return "AuthenticationToken" in (request.refusal or "")

    def _decode(self, incoming):
        # A VM's etag counts from "1" (the recording vm-if-match), so it can match a later namesake.
        self._names_a_version = not incoming.headers.get("If-Match", "1").strip('"').isdigit()
        return super()._decode(incoming)

    def _answer(self, request):
        reply = super()._answer(request)
        denies = request.method == "GET" and reply.status == 404 and self._exists(request.path)
        self.world.faults["stale read"] += denies
        return reply

    def _hide(self, key, seconds):
        name = key.rpartition("/")[2]
        self._hidden[name].append((self.world.now, self.world.now + seconds))
        if key.count("/") > _DEPTH_OF_A_PARENT:
            self._hidden_children.add(name)
        super()._hide(key, seconds)

    def refusal(self, status):
        error = {"code": _REFUSALS.get(status, "GatewayTimeout"), "message": "Try again."}
        return json.dumps({"error": error})

    def expired_login(self):
        self.expire_tokens()

    def stale_reads(self):
        self.hide_next_create(self.rng.uniform(1, 20))

    def failed_operation(self):
        self.fail_next_operation("InternalServerError", self.PLANNED)

    def meddle(self):
        """Add a tag and a field that cloudsync does not model, or a child."""
        busy = [record.resource.id for record in self._cloud.records.values() if record.running]
        everything = [group["id"] for group in self._cloud.groups.values()]
        everything += [record.resource.id for record in self._cloud.records.values()]
        if not everything:
            return
        id, name = self.rng.choice(everything + 2 * busy), self.world.name("theirs")
        body = self.resource(id)
        kind, number = body["type"].rpartition("/")[2], int(name.removeprefix("theirs"))
        if kind == "virtualNetworks" and name[-1] in "02468" and id.endswith("-subnets"):
            subnet = {"properties": {"addressPrefix": f"10.0.{150 + number}.0/24"}}
            self._send("PUT", f"{id}/subnets/{name}", subnet)
        elif _LEFT_ALONE.search(id):
            pass
        elif kind in _PATCHED:
            self._send("PATCH", id, {"tags": {**body.get("tags", {}), name: "x"}})
        elif kind not in ("virtualNetworkGateways", "connections", "servers"):
            if kind == "virtualNetworks":
                body["properties"].setdefault("flowTimeoutInMinutes", 10)
            self._send("PUT", id, body | {"tags": {**body.get("tags", {}), name: "x"}})

    def _send(self, method, id, body):
        query = {"api-version": next(v for part, v in _VERSIONS.items() if part in id)}
        headers = {"Authorization": f"Bearer {self._entra.token}"}
        # Nobody would repair what a failure of the stranger's own write left behind.
        with mock.patch.object(self._operations, "_planned_failures", []):
            reply = self._answer(Request(method, self.url, id, query, headers, body))
        self.world.note(
            f"stranger: {method} {id.rpartition('/')[2]} {reply.status} {reply.error or ''}"
        )


def _facts(record):
    found = {}
    for member in record.resource.family():
        if member is record.resource or member.kind.noun:
            found[_name(member)] = facts = _own(member)
            facts["id"] = facts.get("resourceGuid") or facts.get("vmId") or member.key
            if not record.resource.kind.etag:
                facts["unversioned"] = True
            if record.outcome == "Failed":
                facts["failed"] = True
        else:
            flatten(_own(member), _key, member.name, found[record.resource.name])
    if record.power:
        found[record.resource.name]["power"] = record.power
    return found


def _name(member):
    """A scale set's instance has only a number."""
    is_instance = "instanceId" in member.envelope
    return f"{member.id.split('/')[-3]}_{member.name}" if is_instance else member.name


def _own(member):
    properties = {key: each for key, each in member.properties.items() if key not in _DERIVED}
    facts = flatten({**member.envelope, **properties, "secrets": member.secrets}, _key)
    facts.pop("tags.cloudsync-restarting", None)  # Noted while work is in progress, then cleared.
    return facts


def _key(member):
    return member.get("lun", member.get("name") or str(member.get("id")).rpartition("/")[2])
