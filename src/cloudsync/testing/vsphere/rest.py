"""The REST API for sessions and cluster modules. Paths and bodies are vcsim's and govmomi's."""

import base64
import json
from typing import Any

from pyVmomi import vim

from cloudsync.testing.faults import Reply
from cloudsync.testing.server import Call, Incoming
from cloudsync.testing.vsphere.cluster import Cluster
from cloudsync.testing.vsphere.sessions import Session, Sessions

_SESSION = "/rest/com/vmware/cis/session"
_MODULES = "/rest/vcenter/cluster/modules"
_HEADERS = {"Content-Type": "application/json"}


class RestApi:
    def __init__(self, sessions: Sessions, cluster: Cluster) -> None:
        self._sessions = sessions
        self._cluster = cluster

    def decode(self, incoming: Incoming) -> Call:
        try:
            body = json.loads(incoming.body)
        except ValueError:
            body = None
        route = None
        if incoming.path.startswith(_MODULES):
            route = [part for part in incoming.path.removeprefix(_MODULES).split("/") if part]

        async def run() -> Reply:
            key = incoming.headers.get("vmware-api-session-id", "")
            if (incoming.method, incoming.path) == ("POST", _SESSION):
                return self._log_in(incoming.headers.get("Authorization", ""))
            session = self._sessions.resume(key, "rest")
            if session.key is None:
                return _error(401, "unauthenticated")
            if (incoming.method, incoming.path) == ("DELETE", _SESSION):
                session.log_out()
                return Reply(200)
            return self._modules(incoming.method, route, incoming.query.get("action"), body)

        action = f"?action={incoming.query['action']}" if "action" in incoming.query else ""
        return Call(
            operation=f"{incoming.method} {incoming.path}{action}",
            target=next((part for part in route or () if part != "vm"), ""),
            writes=route is not None and incoming.method != "GET",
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
            return _error(401, "unauthenticated")
        return _value(session.key)

    def _modules(self, verb: str, route: list[str] | None, action: str | None, body: Any) -> Reply:
        cluster, modules = self._cluster, self._cluster.modules
        match verb, route, body:
            case "GET", [], _:
                summaries = [{"cluster": cluster.id, "module": module} for module in modules]
                return _value({"summaries": summaries})
            case "POST", [], {"spec": {"cluster": cluster.id}}:
                module = cluster.world.new_uuid()
                modules[module] = []
                return _value(module)
            case "POST", [], _:
                return _error(400, "invalid_argument")
            case "DELETE", [module], _ if module in modules:
                del modules[module]
                return Reply(200)
            case "GET", ["vm", module, "members"], _ if module in modules:
                return _value({"vms": modules[module]})
            case "POST", ["vm", module, "members"], _ if module in modules:
                return self._change_members(modules[module], action, body)
        return _error(404, "not_found")

    def _change_members(self, members: list[str], action: str | None, body: Any) -> Reply:
        if action not in ("add", "remove"):
            return _error(404, "not_found")
        vms = body.get("vms") if isinstance(body, dict) else None
        if not isinstance(vms, list):
            return _error(400, "invalid_argument")
        # The first VM that is refused ends the call, and those before it stay changed.
        for vm in map(str, vms):
            if action == "add" and vm not in members and vm in self._cluster.pool.vms:
                members.append(vm)
            elif action == "remove" and vm in members:
                members.remove(vm)
            else:
                return _value({"success": False})
        return _value({"success": True})


def _value(value: Any) -> Reply:
    return Reply(200, json.dumps({"value": value}).encode(), _HEADERS)


def _error(status: int, name: str) -> Reply:
    body = {"type": f"com.vmware.vapi.std.errors.{name}", "value": {"messages": []}}
    return Reply(status, json.dumps(body).encode(), _HEADERS, error=name)
