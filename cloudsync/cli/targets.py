"""What `cloudsync check` can try, and what to suggest when each fails."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from cloudsync import (
    AuthenticationFailed,
    ConnectionFailed,
    DeadlineExceeded,
    InvalidSetting,
    LockRegistry,
    Reason,
    RetryPolicy,
    Runtime,
)
from cloudsync.foundation.errors import CloudsyncError
from cloudsync.foundation.explanation import format_seconds
from cloudsync.foundation.settings import setting
from cloudsync.locks.registry import default_folders, default_registry
from cloudsync.locks.urls import names_memory

_PROBE = "cloudsync-check"


@dataclass(frozen=True)
class Target:
    title: str
    variables: tuple[str, ...]
    """Any of these shows that it is meant to be used. The first is the one to suggest."""
    probe: Callable[[float], Awaitable[str]]
    address: str
    login: str
    trust: str
    file: str | None = None

    @property
    def configured(self) -> bool:
        return bool(
            setting(*self.variables) or (self.file and Path(self.file).expanduser().exists())
        )


def _runtime(timeout: float) -> Runtime:
    """With no lock store, so that a broken one does not hide how the clouds are."""
    patience = min(RetryPolicy().first_contact_timeout, timeout / 2)
    return Runtime(locks=LockRegistry(), retry=RetryPolicy(first_contact_timeout=patience))


async def _azure(timeout: float) -> str:
    from cloudsync.azure import Azure, ResourceGroup

    async with Azure.from_env(runtime=_runtime(timeout)) as azure:
        await anext(azure.list(ResourceGroup, timeout=timeout), None)
        return f"logged in, and listed resource groups: {azure!r}"


async def _vsphere(timeout: float) -> str:
    from cloudsync.vsphere import VirtualMachine, VSphere

    async with VSphere.from_env(runtime=_runtime(timeout)) as vsphere:
        await vsphere.get(VirtualMachine(name=_PROBE), timeout=timeout)
        return f"logged in, and searched for a VM: {vsphere!r}"


async def _opennebula(timeout: float) -> str:
    from cloudsync.opennebula import OpenNebula, VirtualMachine

    async with OpenNebula.from_env(runtime=_runtime(timeout)) as nebula:
        await nebula.get(VirtualMachine(name=_PROBE), timeout=timeout)
        return f"logged in, and searched for a VM: {nebula!r}"


async def _locks(timeout: float) -> str:
    if not (url := setting("CLOUDSYNC_LOCKS")):
        return await _default_locks(timeout)
    if names_memory(url):
        return "in memory, as CLOUDSYNC_LOCKS asks: locks reach only one event loop"
    try:
        async with (
            asyncio.timeout(timeout),
            LockRegistry(url) as locks,
            locks.hold(shared=[_PROBE]),
        ):
            # Not the URL, which can hold a password in more places than one.
            return f"took and released a lock in the {url.strip().partition(':')[0]} store"
    except TimeoutError:
        raise DeadlineExceeded(f"no lock within {format_seconds(timeout)}") from None


async def _default_locks(timeout: float) -> str:
    locks = default_registry()
    async with locks.hold(shared=[_PROBE], timeout=timeout):
        folders = ", ".join(map(str, default_folders(locks)))
    return f"took and released a lock in this user's default store: {folders}"


TARGETS = {
    "azure": Target(
        "Azure",
        ("AZURE_SUBSCRIPTION_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET", "AZURE_TENANT_ID"),
        _azure,
        address="AZURE_RESOURCE_MANAGER_URL, AZURE_AUTHORITY_HOST, HTTPS_PROXY and NO_PROXY",
        login="AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET, or run `az login`",
        trust="set AZURE_CA_FILE to the PEM file of its authority",
    ),
    "vsphere": Target(
        "vSphere",
        ("VSPHERE_SERVER", "VSPHERE_USER", "VSPHERE_PASSWORD", "GOVC_URL"),
        _vsphere,
        address="VSPHERE_SERVER or GOVC_URL, HTTPS_PROXY and NO_PROXY",
        login="VSPHERE_USER and VSPHERE_PASSWORD, or GOVC_USERNAME and GOVC_PASSWORD",
        trust="set VSPHERE_CA_FILE to the PEM file of its authority, or set VSPHERE_THUMBPRINT",
    ),
    "opennebula": Target(
        "OpenNebula",
        ("ONE_XMLRPC", "ONE_AUTH"),
        _opennebula,
        address="ONE_XMLRPC, HTTP_PROXY, HTTPS_PROXY and NO_PROXY",
        login="user:password in the file that ONE_AUTH names, or in ~/.one/one_auth",
        trust="set ONE_CA_FILE to the PEM file of its authority",
        file="~/.one/one_auth",
    ),
    "locks": Target(
        "Lock store",
        ("CLOUDSYNC_LOCKS",),
        _locks,
        address="the address in CLOUDSYNC_LOCKS, and that the store is running",
        login="the user and password in CLOUDSYNC_LOCKS",
        trust="add sslrootcert= to CLOUDSYNC_LOCKS",
    ),
}


def fix_for(target: Target, error: CloudsyncError) -> str | None:
    if (error.reason, error.subject) == (Reason.BAD_SETTING, "datacenter"):
        return "check VSPHERE_DATACENTER or GOVC_DATACENTER, and that this user may read it"
    if isinstance(error, InvalidSetting):
        wrong_url = target.probe is _locks and target.configured
        return f"correct {target.variables[0]}" if wrong_url else None
    if error.status == 407:
        return "check the user and password in HTTPS_PROXY or HTTP_PROXY"
    if target.probe is _azure and error.code == "AuthorizationFailed":
        return "give this identity a role, such as Contributor, on the subscription or its groups"
    if target.probe is _azure and "Subscription" in (error.code or ""):
        return "check AZURE_SUBSCRIPTION_ID, and that AZURE_TENANT_ID is its tenant"
    if isinstance(error, AuthenticationFailed):
        return f"check {target.login}"
    if error.reason is Reason.UNTRUSTED:
        return target.trust
    if isinstance(error, ConnectionFailed | DeadlineExceeded):
        return f"check {target.address}"
    return None
