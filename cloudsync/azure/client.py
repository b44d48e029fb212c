"""The Azure client."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypedDict, TypeVar, Unpack

from cloudsync.adapter.engine import (
    Client,
    Duration,
    Options,
    Runtime,
    flag,
    read_timeout,
    write_timeout,
)
from cloudsync.adapter.errors import InvalidSetting, InvalidSpec
from cloudsync.adapter.specs import CommandResult, Export, arguments_for, script_of, spec_for
from cloudsync.adapter.wire import (
    Endpoint,
    FilePath,
    parse_url,
    required_setting,
    required_text,
    setting,
)
from cloudsync.azure.exporting import AzureExporter
from cloudsync.azure.kinds.compute import commands
from cloudsync.azure.kinds.compute.vm import VirtualMachine, VirtualMachineResult
from cloudsync.azure.kinds.compute.vm_changing import Vm
from cloudsync.azure.kinds.generic.resource import GenericResource, GenericResourceResult
from cloudsync.azure.kinds.group import ResourceGroup, ResourceGroupResult
from cloudsync.azure.kinds.identity.assignment_ids import GUID
from cloudsync.azure.kinds.spec import AzureSpec
from cloudsync.azure.kinds.tags import TagsOnly
from cloudsync.azure.raw import Call
from cloudsync.azure.session import AzureSession, Settings
from cloudsync.azure.stacks import AzureStacks
from cloudsync.azure.wire.login import Credential, credential_from_env, endpoint_from_env

T = TypeVar("T")

AnyVm = VirtualMachine | VirtualMachineResult | GenericResource | GenericResourceResult


class _Options(TypedDict, total=False):
    subscription_id: str
    credential: Credential | None
    endpoint: str
    ca_file: FilePath | None
    verify_tls: bool
    proxy: str | None
    default_tags: Mapping[str, str] | None
    batch_writes: bool
    runtime: Runtime | None


class Azure(Client[AzureSession]):
    """A client for one subscription. Open it with `async with`, and share it between tasks.

    Args:
        subscription_id: the subscription's GUID.
        credential: any azure-identity credential, which stays yours to close. By default the
            service principal in the `AZURE_*` variables, or else `DefaultAzureCredential`.
        endpoint: Resource Manager's address, for a sovereign cloud.
        ca_file: trust this certificate authority in place of the system's.
        verify_tls: `False` accepts any certificate.
        proxy: an HTTP proxy's URL, or `""` for none. By default `HTTPS_PROXY` and `NO_PROXY`.
        default_tags: tags for everything that this client creates, under the spec's own.
        batch_writes: `False` writes each subnet, rule and route alone, through its own URL.
        runtime: the locks, retry policy and listener to use. By default the event loop's own.
    """

    _specs = AzureSpec

    def __init__(
        self,
        *,
        subscription_id: str,
        credential: Credential | None = None,
        endpoint: str = "https://management.azure.com",
        ca_file: FilePath | None = None,
        verify_tls: bool = True,
        proxy: str | None = None,
        default_tags: Mapping[str, str] | None = None,
        batch_writes: bool = True,
        runtime: Runtime | None = None,
    ) -> None:
        super().__init__(runtime)
        subscription_id = required_text(subscription_id, "subscription_id").strip()
        if not GUID.fullmatch(subscription_id):
            raise InvalidSetting("subscription_id must be a GUID, not a subscription's name")
        self._settings = Settings(
            subscription_id, _checked_tags(default_tags), flag("batch_writes", batch_writes)
        )
        url = parse_url(endpoint, "endpoint", scheme="https")
        if url.scheme != "https":
            raise InvalidSetting("endpoint must use https, because every request carries a token")
        self._endpoint = Endpoint.build(url, ca_file=ca_file, verify_tls=verify_tls, proxy=proxy)
        self._credential = credential
        if credential is None:
            self._make_credential = credential_from_env(
                url, ca_file=ca_file, verify_tls=verify_tls, proxy=proxy
            )
        elif not hasattr(credential, "get_token"):
            raise InvalidSetting("credential must be an azure-identity credential")

    @classmethod
    def from_env(cls, **options: Unpack[_Options]) -> Self:
        """A client for `AZURE_SUBSCRIPTION_ID`, with azure-identity's variables for the login.

        `AZURE_RESOURCE_MANAGER_URL` and `AZURE_CA_FILE` set `endpoint` and `ca_file`. `options`
        are the constructor's, and win over the environment.
        """
        if "subscription_id" not in options:
            options["subscription_id"] = required_setting("AZURE_SUBSCRIPTION_ID")
        if options.get("verify_tls", True):
            options.setdefault("ca_file", setting("AZURE_CA_FILE"))
        options.setdefault("endpoint", endpoint_from_env())
        return cls(**options)

    @property
    def subscription_id(self) -> str:
        """The GUID of the one subscription that this client writes to."""
        return self._settings.subscription_id

    async def start(
        self, vm: AnyVm, *, timeout: Duration | None = None, adopt: bool = False
    ) -> VirtualMachineResult:
        """Start a VM unless it runs. Of a spec, only the identity counts here."""
        return await self._act("start", lambda it: it.switch("on"), vm, timeout, adopt)

    async def stop(
        self, vm: AnyVm, *, timeout: Duration | None = None, adopt: bool = False
    ) -> VirtualMachineResult:
        """Shut a VM down. It keeps its host, and so Azure still charges for it."""
        return await self._act("stop", lambda it: it.switch("off"), vm, timeout, adopt)

    async def deallocate(
        self, vm: AnyVm, *, timeout: Duration | None = None, adopt: bool = False
    ) -> VirtualMachineResult:
        """Shut a VM down and give up its host."""
        return await self._act(
            "deallocate", lambda it: it.switch("deallocated"), vm, timeout, adopt
        )

    async def restart(
        self,
        vm: AnyVm,
        *,
        timeout: Duration | None = None,
        adopt: bool = False,
        idempotent: bool = False,
    ) -> VirtualMachineResult:
        """Restart a running VM.

        Args:
            idempotent: if the reply is lost, restart it again instead of raising `OutcomeUnknown`.
        """
        again = flag("idempotent", idempotent)
        return await self._act(
            "restart", lambda it: it.restart(idempotent=again), vm, timeout, adopt
        )

    async def run_command(
        self,
        vm: AnyVm,
        command: str | Sequence[str],
        *,
        check: bool = True,
        timeout: Duration | None = None,
        adopt: bool = False,
    ) -> CommandResult:
        """Run a command in a running VM, once, as root or SYSTEM, and wait for its end.

        Azure hands back the last 4 KB of each stream. Until this returns, it shows those and the
        command to all who may read the VM.

        It never runs twice, even after a lost reply. If the call is cancelled, the command runs on
        in the guest. After a cancellation or a crash, the command and its output stay readable, in
        a run command whose name begins with `cloudsync-`.

        Args:
            command: a shell script, which on Windows is PowerShell, or a list of arguments.
            check: raise `CommandFailed` unless it exits with 0.
            timeout: two hours by default. The guest ends the command after as long.
        """
        script_of(command)  # Its mistakes are the same for either shell.
        seconds = write_timeout(timeout)
        run = partial(commands.run, command=command, check=flag("check", check), seconds=seconds)
        return await self._act("run a command in", run, vm, timeout, adopt)

    async def export(
        self, group: ResourceGroup | ResourceGroupResult | str, *, timeout: Duration | None = None
    ) -> Export:
        """Read a resource group and what is in it, as specs. It writes nothing.

        An export is for one run only. For code that lasts, use `cloudsync import`.

        Args:
            timeout: for each read. Five minutes by default.
        """
        given = ResourceGroup(name=group) if isinstance(group, str) else group
        spec = spec_for("export", ResourceGroup, given)
        return await AzureExporter(self, read_timeout(timeout)).export(spec)

    async def call(
        self,
        method: str,
        path: str,
        *,
        api_version: str | None = None,
        body: Any = None,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        idempotent: bool = False,
        timeout: Duration | None = None,
    ) -> Any:
        """Send any request to Resource Manager, wait for its end, and return its JSON or `None`.

        A write holds the lock of the resource that `path` names.

        Args:
            path: an ARM id, one with an action after it, or a reply's link, such as `nextLink`.
            api_version: needed unless the link has one.
            idempotent: if a write's reply is lost, resend it instead of raising `OutcomeUnknown`.
        """
        call = Call.model_validate(
            {"method": method, "path": path, "api_version": api_version, "body": body}
            | {"query": query or {}, "headers": headers or {}, "idempotent": idempotent}
        )
        seconds = (read_timeout if call.method == "GET" else write_timeout)(timeout)
        return await self._call(call._name, call._make, seconds, given=call)

    def __repr__(self) -> str:
        return f"Azure(subscription_id={self.subscription_id!r})"

    async def _act(
        self,
        verb: str,
        action: Callable[[Vm], Awaitable[T]],
        vm: AnyVm,
        timeout: Duration | None,
        adopt: bool,
    ) -> T:
        spec = spec_for(verb, VirtualMachine, vm)
        options, seconds = Options(adopt=flag("adopt", adopt)), write_timeout(timeout)
        return await self._follow(verb, lambda _, __, it: action(it), spec, options, seconds)

    def _stack_support(self) -> AzureStacks:
        return AzureStacks(self.subscription_id)

    def _open(self, runtime: Runtime) -> AzureSession:
        if self._credential is not None:
            credential, own = self._credential, None
        else:
            credential = own = self._make_credential()
        return AzureSession(runtime, self._endpoint, self._settings, credential, own)


def _checked_tags(tags: Any) -> dict[str, str]:
    try:
        checked = arguments_for(TagsOnly, default_tags=tags).default_tags or {}
    except InvalidSpec as error:
        raise InvalidSetting(error.message) from None
    if not (isinstance(checked, Mapping) and all(isinstance(v, str) for v in checked.values())):
        raise InvalidSetting("default_tags must map names to text")
    return {key: str(value) for key, value in checked.items()}
