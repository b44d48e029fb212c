"""The simulator's public face, and the front door that every request passes."""

import copy
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl

from azure.core.credentials_async import AsyncTokenCredential

from cloudsync.azure import Azure
from cloudsync.testing.azure import catalogue
from cloudsync.testing.azure.access import Access, Denier
from cloudsync.testing.azure.address import Address
from cloudsync.testing.azure.clock import Clock
from cloudsync.testing.azure.cloud import Cloud
from cloudsync.testing.azure.contention import Contention, Overlap
from cloudsync.testing.azure.document_address import Behaviour, Monitor
from cloudsync.testing.azure.documents import Documents
from cloudsync.testing.azure.groups import Groups
from cloudsync.testing.azure.identity import Credential, Entra, endpoints
from cloudsync.testing.azure.kinds import roles
from cloudsync.testing.azure.lists import Lists
from cloudsync.testing.azure.locks import refuse_if_locked
from cloudsync.testing.azure.model import type_of
from cloudsync.testing.azure.operations import Operations
from cloudsync.testing.azure.reads import Reads
from cloudsync.testing.azure.throttle import Throttle
from cloudsync.testing.azure.wire import (
    ArmError,
    Request,
    redacted,
    reply,
    resource_not_found,
    unsupported,
)
from cloudsync.testing.azure.writes import Writes
from cloudsync.testing.faults import Reply
from cloudsync.testing.server import Call, Incoming, Simulator

_TOKEN_PATH = re.compile(r"/([^/]+)/oauth2/v2\.0/token")
_READS = ("GET", "HEAD")


class AzureSimulator(Simulator):
    """Azure Resource Manager for one subscription, and its token endpoint, over TLS on loopback.

    It keeps resource groups; virtual networks, subnets and peerings; security groups and rules;
    route tables and routes; public IPs and prefixes; NAT gateways; load balancers; application
    security groups; private endpoints and DNS zones; network interfaces; virtual and local
    network gateways and their connections; disks and snapshots; virtual machines, their extensions
    and commands; availability sets and scale sets; identities and role assignments; and storage
    accounts, without their contents. Each write takes about as long as it does on Azure, and the
    documented request limits apply. A resource of any other type is kept as the JSON that was
    sent: see `script_type`. Its references must exist, and what it uses cannot be deleted.
    Management locks are enforced.

    It guesses that a failed write marks the parent and its children `Failed`, that a superseded
    write loses its child, that a gateway's update and delete occupy its vnet as its create does,
    and that Microsoft.Network's window slides and counts polls. It also guesses what a VM refuses
    in each power state, that a repair which ends at once changes the etag, and most wording.

    It offers every image and the common sizes until you `withdraw` them. It runs no script, knows
    only common built-in roles, gives a scale set's instances no NICs or disks, and registers no VM
    in a DNS zone. It has no quotas, differences between API versions, provider registration, rules
    for a gateway's zones or generation, or sovereign cloud's hourly limits.

    Args:
        time_scale: Multiplies every duration, Retry-After and the throttles' refill time. A
            Retry-After that rounds down to zero is left out. At zero, nothing is throttled.
        overlap: What a Network write meets while its resource, its parent or a sibling is being
            written. Azure does all four: `"409"` (`AnotherOperationInProgress`), `"429"`
            (`RetryableError`), `"accept"`, or `"supersede"`, which cancels the earlier operation
            and, if that wrote a child, loses its change.
        seed: Fixes the ids, etags and addresses that the simulator makes up.
        page_size: The most items in one page of a list.
        allow_retired_skus: Create Basic public IPs and non-AZ VPN gateways, as Azure once did.
    """

    def __init__(
        self,
        *,
        time_scale: float = 1.0,
        overlap: Overlap = "409",
        seed: int = 0,
        page_size: int = 1000,
        allow_retired_skus: bool = False,
    ) -> None:
        super().__init__(tls=True, time_scale=time_scale)
        clock = Clock(time_scale, self._later)
        self._cloud = Cloud(clock, seed, allow_retired_skus=allow_retired_skus)
        self._entra = Entra(self._cloud.guid)
        self._cloud.tenant_id = self._entra.tenant_id
        self._access = Access(self._entra.client_id)
        self._throttle = Throttle(self._cloud)
        self._operations = Operations(self._cloud)
        self._groups = Groups(self._cloud, self._operations)
        self._lists = Lists(self._cloud, page_size)
        self._reads = Reads(self._cloud, self._lists)
        contention = Contention(self._cloud, self._operations, overlap)
        self._writes = Writes(self._cloud, self._operations, contention)
        self._documents = Documents(self._cloud, self._operations, contention, self._lists)
        self._planned_lags: list[float] = []

        self.subscription_id: str = self._cloud.subscription_id
        """The GUID of its one subscription."""
        self.tenant_id: str = self._entra.tenant_id
        """The GUID of its service principal's tenant."""
        self.client_id: str = self._entra.client_id
        """The GUID of its service principal."""
        self.client_secret: str = self._entra.client_secret
        """The secret that its token endpoint expects."""
        self.credential: AsyncTokenCredential = Credential(self._entra)
        """Gives a valid token without a request."""

    def client(self, **options: Any) -> Azure:
        """A client for this simulator, not yet open. `options` go to its constructor."""
        login = {
            "subscription_id": self.subscription_id,
            "credential": self.credential,
            "endpoint": self.url,
        }
        return Azure(**self._client_options(login, options))

    def env(self) -> dict[str, str]:
        """The environment variables that point `from_env()` at this simulator."""
        return {
            "AZURE_SUBSCRIPTION_ID": self.subscription_id,
            "AZURE_TENANT_ID": self.tenant_id,
            "AZURE_CLIENT_ID": self.client_id,
            "AZURE_CLIENT_SECRET": self.client_secret,
            "AZURE_AUTHORITY_HOST": self.url,
            "AZURE_RESOURCE_MANAGER_URL": self.url,
            "AZURE_CA_FILE": str(self.ca_file),
        }

    def resource(self, id: str) -> dict[str, Any] | None:
        """A copy of the JSON that a GET would give, or `None`. It is not logged, nor hidden."""
        if resource := self._cloud.find(id):
            return self._cloud.render(resource)
        return copy.deepcopy(self._cloud.groups.get(id.lower()))

    def resources(self) -> list[str]:
        """The sorted ids of all groups, resources, and children that have a PUT of their own."""
        ids = [group["id"] for group in self._cloud.groups.values()]
        for record in self._cloud.records.values():
            ids += [member.id for member in record.resource.family() if member.kind.noun]
        return sorted(ids)

    def secrets(self, id: str) -> dict[str, str]:
        """What a resource holds and no GET shows: `sharedKey`, `adminPassword` and the like."""
        resource = self._cloud.find(id)
        return dict(resource.secrets) if resource else {}

    def deny(
        self,
        methods: str | Iterable[str],
        target: str,
        *,
        by: Denier = "role",
        when: Callable[[Any], bool] | None = None,
    ) -> Callable[[], None]:
        """Answer 403 to some requests, until the function that this returns is called.

        Args:
            methods: HTTP methods, or `"JOIN"` for any write whose body refers to the target, which
                gets `LinkedAuthorizationFailed`.
            target: One id, or a type such as `Microsoft.Network/virtualNetworks`. Neither covers
                children. An action counts as a POST to its resource.
            by: `"role"` gives `AuthorizationFailed`, and `"policy"` `RequestDisallowedByPolicy`.
            when: Given a request's body, says whether to deny it.
        """
        return self._access.deny(methods, target, by, when)

    def script_type(
        self,
        resource_type: str,
        *,
        monitor: Monitor = "operation",
        seconds: float = 5,
        etag: bool = True,
        actions: Mapping[str, dict[str, Any] | None] | None = None,
        tags: bool = True,
        listed: bool = True,
        deletable: bool = True,
    ) -> None:
        """Choose how a type that is not modelled behaves. Without this call it has the defaults.

        Args:
            resource_type: Such as `Microsoft.Sql/servers/databases`. Of a type that is modelled,
                only the `actions` that it lacks are affected.
            monitor: How a write is followed: `"operation"` (`Azure-AsyncOperation`), `"location"`
                (202 and `Location`), `"state"` (`provisioningState` alone, though a DELETE or POST
                has a `Location`), or `"none"` (done at once, with no `provisioningState`).
            seconds: How long a write takes.
            etag: Whether it has an etag, and heeds `If-Match` and `If-None-Match`.
            actions: The names that can be POSTed to, each with the body of its result.
            tags: Whether it keeps the tags that it is sent.
            listed: Whether its collection can be read. If not, that answers 404.
            deletable: Whether it can be deleted without its parent. If not, that answers 405.
        """
        if not re.fullmatch(r"\w+(\.\w+)+(/\w+)+", resource_type):
            raise ValueError(f"resource_type must be like 'A.B/things', got {resource_type!r}")
        results = {name.lower(): copy.deepcopy(body) for name, body in (actions or {}).items()}
        behaviour = Behaviour(monitor, seconds, etag, results, tags, listed, deletable)
        self._documents.behaviours[resource_type.lower()] = behaviour

    def fail_next_operation(self, code: str, message: str, *, target: str | None = None) -> None:
        """Accept the next write (to the id `target`, if given), and let its operation fail.

        The resource stays, in state `Failed`. A group's PUT has no operation, so it is not struck.
        A type with `monitor="none"` answers 409 instead, and changes nothing.
        """
        self._operations.plan_failure(target, code, message)

    def withdraw(self, *images_and_sizes: str) -> None:
        """Stop offering these VM sizes, and these images: `publisher:offer:sku`, or one version.

        Any other marketplace image exists. The list of sizes has the common series.
        """
        self._cloud.withdrawn.update(map(str.lower, images_and_sizes))

    def answer_commands(self, guest: Callable[[str, str], tuple[int, str, str] | None]) -> None:
        """Say what guests make of commands. By default each exits with 0, and prints nothing.

        `guest` is given the VM's name and the script. It returns the exit code, stdout and stderr,
        or `None` for a command that never ends.
        """
        self._cloud.guest = guest

    def hide_next_create(self, seconds: float) -> None:
        """Let whatever a PUT creates next read as 404, and be left out of lists, for `seconds`.

        Writes see it all along. `time_scale` does not apply.
        """
        self._planned_lags.append(seconds)

    def expire_tokens(self) -> None:
        """Answer 401 to every token issued so far. Tokens never expire otherwise."""
        self._entra.expire_tokens()

    def _decode(self, incoming: Incoming) -> Call:
        method, path = incoming.method, incoming.path
        if method == "POST" and (login := _TOKEN_PATH.fullmatch(path)):
            form = dict(parse_qsl(incoming.body.decode(errors="replace")))

            async def grant() -> Reply:
                return self._entra.grant(login[1], form)

            return Call(method, path, False, grant, redacted(form))

        try:
            content = json.loads(incoming.body)
        except ValueError:
            content = None
        # ARM forgives stray slashes, which SDKs produce when they join an endpoint and an id.
        tidy = "/" + path.strip("/")
        request = Request(method, self.url, tidy, incoming.query, incoming.headers, content)

        async def answer() -> Reply:
            return self._answer(request)

        is_key = content is not None and tidy.lower().endswith("/sharedkey")
        logged = {"value": "REDACTED"} if is_key else redacted(content)
        return Call(method, path, method not in _READS, answer, logged)

    def _answer(self, request: Request) -> Reply:
        headers = {"x-ms-request-id": self._cloud.guid()}
        if request.method == "GET" and request.path == "/metadata/endpoints":
            return endpoints(request.origin)
        try:
            self._entra.authenticate(request)
            self._throttle.charge(request, headers)
            self._access.check(request)
            is_new = request.method == "PUT" and not self._exists(request.path)
            answer = self._route(request)
            if is_new and self._planned_lags:
                self._hide(request.path.lower(), self._planned_lags.pop(0))
        except ArmError as error:
            answer = error.reply()
        if request.method == "HEAD":
            answer = Reply(
                204 if answer.status == 200 else answer.status, b"", answer.headers, answer.error
            )
        return replace(answer, headers={**headers, **answer.headers})

    def _exists(self, path: str) -> bool:
        return path.lower() in self._cloud.groups or self._cloud.find(path) is not None

    def _hide(self, key: str, seconds: float) -> None:
        self._cloud.hidden.add(key)
        self._schedule(seconds, lambda: self._cloud.hidden.discard(key))

    def _retag(self, request: Request) -> Reply:
        """Microsoft's "Tags - Get At Scope" and "- Update At Scope", which ARM passes on."""
        scope = request.path.rsplit("/", 4)[0]
        if (current := self.resource(scope)) is None:
            raise resource_not_found(scope)
        if request.method == "GET":
            return reply(200, {"id": request.path, "properties": {"tags": current.get("tags", {})}})
        operation = request.body.get("operation") if request.method == "PATCH" else None
        if operation not in ("Merge", "Delete"):
            raise unsupported(request)
        given = request.body["properties"]["tags"]
        named = set(map(str.lower, given))
        tags = {k: v for k, v in current.get("tags", {}).items() if k.lower() not in named}
        tags |= given if operation == "Merge" else {}
        query = {"api-version": "2025-01-02"}
        self._route(replace(request, path=scope, query=query, content={"tags": tags}))
        return reply(200, {"id": request.path, "name": "default", "properties": {"tags": tags}})

    def _route(self, request: Request) -> Reply:
        if "api-version" not in request.query:
            message = (
                "The api-version query parameter (?api-version=) is required for all requests."
            )
            raise ArmError(400, "MissingApiVersionParameter", message)
        match request.path.lower().split("/")[1:]:
            case ["subscriptions", subscription, *parts]:
                if subscription != self.subscription_id:
                    message = f"The subscription '{subscription}' could not be found."
                    raise ArmError(404, "SubscriptionNotFound", message)
            case _:
                raise unsupported(request)
        if parts[:1] == ["resourcegroups"] and len(parts) > 2:
            self._cloud.group_of(request.path)  # A missing group comes before any other complaint.

        reading = request.method in _READS
        if not reading:
            refuse_if_locked(request, self._cloud)
        match parts:
            case ["operationresults", _] | ["providers", _, "locations", _, _, _] if reading:
                return self._operations.poll(request)
            case ["providers", "microsoft.compute", "skus"] if reading:
                return catalogue.sizes(request, self._cloud)
            case ["providers", _, "locations", _, "publishers", *_] if reading:
                return catalogue.image_versions(request, self._cloud)
            case [*_, "providers", "microsoft.resources", "tags", "default"]:
                return self._retag(request)
            case [*_, "virtualnetworks", _, "checkipaddressavailability"] if reading:
                return self._reads.address_availability(request)
            case [*_, "privatednszones", _, "all"] if reading:
                return self._lists.record_sets(request)
            case _ if reading and type_of(request.path).lower() == roles.DEFINITION.lower():
                return roles.definitions(request, self._cloud)
            case ["providers", _] if reading:
                return self._lists.provider(request)
            case ["resourcegroups"] if reading:
                return self._lists.groups(request)
            case ["resources"] | ["resourcegroups", _, "resources"] if reading:
                return self._lists.contents(request)
            case ["resourcegroups", _]:
                return self._reads.group(request) if reading else self._groups.write(request)
        address = Address.parse(request.path)
        if address is None:
            return self._documents.handle(request)
        address.check_api_version(request.query["api-version"])
        if reading:
            return self._reads.resource(request, address)
        if address.is_collection or not address.kind.noun:
            raise unsupported(request)
        return self._writes.handle(request, address)
