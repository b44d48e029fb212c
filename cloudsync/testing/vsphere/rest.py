"""The REST API for sessions and cluster modules. Paths and bodies are vcsim's and govmomi's."""

import base64
import json
from typing import Any

from pyVmomi import vim

from cloudsync.testing.faults import Reply
from cloudsync.testing.server import Call, Incoming
from cloudsync.testing.vsphere import automation, deploying, libraries, tags
from cloudsync.testing.vsphere.cluster import Cluster
from cloudsync.testing.vsphere.json_replies import error, value
from cloudsync.testing.vsphere.sessions import Session, Sessions

_SESSION = "/rest/com/vmware/cis/session"
_MODULES = "/rest/vcenter/cluster/modules"


class RestApi:
    def __init__(self, sessions: Sessions, cluster: Cluster) -> None:
        self._sessions = sessions
        self._cluster = cluster
        self.tags = tags.Tags(cluster.world)
        self.libraries = libraries.Libraries(cluster.world)
        self.deployments = deploying.Deployments(cluster.world, self.libraries)
        self.without_session = 401, "unauthenticated"
        """Some vCenters answer 403 "unauthorized" instead (terraform-provider-vsphere#239)."""
        self.lists_tags = False

    def decode(self, incoming: Incoming) -> Call:
        try:
            body = json.loads(incoming.body)
        except ValueError:
            body = None
        route = None
        if incoming.path.startswith(_MODULES):
            route = [part for part in incoming.path.removeprefix(_MODULES).split("/") if part]

        parameter = "~action" if "~action" in incoming.query else "action"
        action = incoming.query.get(parameter)
        is_tagging = incoming.path.startswith(tags.PREFIX)

        is_content = incoming.path.startswith(libraries.PREFIX)

        async def run() -> Reply:
            key = incoming.headers.get("vmware-api-session-id", "")
            if (incoming.method, incoming.path) == ("POST", _SESSION):
                return self._log_in(incoming.headers.get("Authorization", ""))
            session = self._sessions.resume(key, "rest")
            is_a_list = incoming.method == "GET" and incoming.path in tags.LISTS
            if is_a_list and self.lists_tags and session.key:
                return self.tags.page(incoming.path, incoming.query)
            if incoming.path.startswith(automation.PREFIX):
                refusal = automation.error(*self.without_session)
                return (
                    automation.serve(self._cluster.world, incoming, body)
                    if session.key
                    else refusal
                )
            if session.key is None:
                return error(*self.without_session)
            if (incoming.method, incoming.path) == ("DELETE", _SESSION):
                session.log_out()
                return Reply(200)
            if incoming.path.startswith(deploying.PREFIXES):
                return await self.deployments.serve(incoming, body)
            if is_content:
                return self.libraries.serve(incoming, body)
            if is_tagging:
                path = incoming.path.removeprefix(tags.PREFIX)
                return self.tags.serve(incoming.method, path, incoming.query.get("~action"), body)
            return self._modules(incoming.method, route, incoming.query.get("action"), body)

        reads = incoming.method == "GET" or (action or "").startswith(
            ("list-", "find", "keep-", "filter")
        )
        return Call(
            operation=f"{incoming.method} {incoming.path}"
            + (f"?{parameter}={action}" if action else ""),
            target=next((part for part in route or () if part != "vm"), ""),
            writes=incoming.path != _SESSION and not reads,
            run=run,
            arguments=body,
        )

    def _log_in(self, authorization: str) -> Reply:
        session = Session(self._sessions, "rest")
        try:
            credentials = base64.b64decode(authorization.removeprefix("Basic ")).decode()
            username, _, password = credentials.partition(":")
            session.log_in(username, password)
        except (ValueError, vim.fault.InvalidLogin):
            return error(401, "unauthenticated")
        return value(session.key)

    def _modules(self, verb: str, route: list[str] | None, action: str | None, body: Any) -> Reply:
        cluster, modules = self._cluster, self._cluster.modules
        match verb, route, body:
            case "GET", [], _:
                summaries = [{"cluster": cluster.id, "module": module} for module in modules]
                return value({"summaries": summaries})
            case "POST", [], {"spec": {"cluster": cluster.id}}:
                module = cluster.world.new_uuid()
                modules[module] = []
                return value(module)
            case "POST", [], _:
                return error(400, "invalid_argument")
            case "DELETE", [module], _ if module in modules:
                del modules[module]
                return Reply(200)
            case "GET", ["vm", module, "members"], _ if module in modules:
                return value({"vms": modules[module]})
            case "POST", ["vm", module, "members"], _ if module in modules:
                return self._change_members(modules[module], action, body)
        return error(404, "not_found")

    def _change_members(self, members: list[str], action: str | None, body: Any) -> Reply:
        if action not in ("add", "remove"):
            return error(404, "not_found")
        vms = body.get("vms") if isinstance(body, dict) else None
        if not isinstance(vms, list):
            return error(400, "invalid_argument")
        # The first VM that is refused ends the call, and those before it stay changed.
        for vm in map(str, vms):
            if (
                action == "add"
                and vm not in members
                and any(vm in h.vms for h in self._cluster.hosts)
            ):
                members.append(vm)
            elif action == "remove" and vm in members:
                members.remove(vm)
            else:
                return value({"success": False})
        return value({"success": True})
