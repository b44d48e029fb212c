"""The vSphere client."""

from typing import Any, Self

from cloudsync.core import write_path
from cloudsync.core.client import WRITE_TIMEOUT, Client
from cloudsync.core.durations import Duration, to_seconds
from cloudsync.core.endpoint import Endpoint, FilePath, parse_url
from cloudsync.core.errors import InvalidSetting
from cloudsync.core.operation import Operation
from cloudsync.core.runtime import Runtime
from cloudsync.core.settings import required_text
from cloudsync.vsphere.environment import options_from_env
from cloudsync.vsphere.resources.cluster_module import ClusterModuleResult, NewModule
from cloudsync.vsphere.resources.placement import FailureDomain
from cloudsync.vsphere.resources.spec import VSphereSpec
from cloudsync.vsphere.session import VSphereSession


class VSphere(Client[VSphereSession]):
    """A client for one vCenter. Open it with `async with`, and share it between tasks.

    Args:
        url: vCenter's address. A bare host means `https://host/sdk`.
        ca_file: trust this certificate authority in place of the system's.
        thumbprint: trust the one certificate with this SHA-256 digest.
        verify_tls: `False` accepts any certificate.
        proxy: an HTTP proxy's URL, or `""` for none. By default `HTTPS_PROXY` and `NO_PROXY`.
        datacenter: where names are looked up, and whose VM folder is the default one.
        failure_domain: where new VMs go that have no `failure_domain` or `vm_group` of their own.
    """

    _specs = VSphereSpec

    def __init__(
        self,
        *,
        url: str,
        username: str,
        password: str,
        ca_file: FilePath | None = None,
        thumbprint: str | None = None,
        verify_tls: bool = True,
        proxy: str | None = None,
        datacenter: str | None = None,
        failure_domain: FailureDomain | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        super().__init__(runtime)
        self._endpoint = Endpoint.build(
            parse_url(url, "url", scheme="https", path="/sdk"),
            ca_file=ca_file,
            thumbprint=thumbprint,
            verify_tls=verify_tls,
            proxy=proxy,
        )
        self._username = required_text(username, "username")
        self._password = required_text(password, "password")
        self._datacenter = None if datacenter is None else required_text(datacenter, "datacenter")
        if not isinstance(failure_domain, FailureDomain | None):
            raise InvalidSetting("failure_domain must be a FailureDomain")
        self._failure_domain = failure_domain

    @classmethod
    def from_env(cls, **options: Any) -> Self:
        """A client set up from the `VSPHERE_*` variables, or else govc's `GOVC_*`.

        `options` are the constructor's, and win over the environment.
        """
        return cls(**options_from_env(options))

    async def create_cluster_module(
        self, cluster: str | None = None, *, timeout: Duration | None = None
    ) -> ClusterModuleResult:
        """Create an anti-affinity module, in the only cluster by default. Keep its `id`.

        A module has no name to be found by, so unlike `ensure`, every call makes a new one.
        """

        async def work(session: VSphereSession, op: Operation) -> ClusterModuleResult:
            return await write_path.ensure(session, op, NewModule(session, op, cluster))

        seconds = to_seconds(WRITE_TIMEOUT if timeout is None else timeout)
        return await self._call("create a cluster module", work, seconds)

    def __repr__(self) -> str:
        return f"VSphere(url={str(self._endpoint.url)!r}, username={self._username!r})"

    def _open(self, runtime: Runtime) -> VSphereSession:
        login = self._username, self._password
        return VSphereSession(
            runtime, self._endpoint, *login, self._datacenter, self._failure_domain
        )
