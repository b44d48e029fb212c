"""Storage accounts."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cloudsync.adapter.specs import AnyCase, Flag, FrozenMapping, Name, folded
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.properties import Property, Switch, Word
from cloudsync.azure.kinds.resource import ArmResource, binding
from cloudsync.azure.kinds.spec import BY_ID, ById
from cloudsync.azure.wire.documents import Body, dig

BLOB_ENDPOINT = "properties.primaryEndpoints.blob"

_TIER = "properties.accessTier"
_ANONYMOUS = "properties.allowBlobPublicAccess"
_KEYS = "properties.allowSharedKeyAccess"
_PUBLIC = "properties.publicNetworkAccess"


def _needs_a_migration(old: Any, new: Any) -> bool:
    """An update adds or removes only the second region (Terraform's storage_account_resource)."""
    before, after = (
        (sku.partition("_")[0], sku.endswith("zrs")) for sku in map(folded, (old, new))
    )
    return before != after


class StorageAccountResult(LocatedResult):
    """A storage account. Its keys are never part of it. Its `raw` is ARM's JSON, as a dict."""

    sku: str | None
    """Such as `"Standard_LRS"`."""
    kind: str | None
    """Such as `"StorageV2"`."""
    access_tier: str | None
    """Such as `"hot"`. A premium account has none."""
    hierarchical_namespace: bool
    """Whether it is a Data Lake."""
    anonymous_access: bool
    """Whether a container can be opened to everyone."""
    key_access: bool
    """Whether the account's keys work."""
    public_network_access: bool
    """Whether it can be reached without a private endpoint."""
    blob_endpoint: Annotated[str | None, Property(BLOB_ENDPOINT)]
    """The URL of its blobs."""

    if TYPE_CHECKING:

        def to_spec(self) -> "StorageAccount": ...


class _Account(ArmResource[Any, StorageAccountResult]):
    def holds_data(self, state: Body) -> bool:
        return True

    def incarnation(self, state: Body) -> object:
        return dig(state, "properties.creationTime")


class StorageAccount(GroupedSpec):
    """A storage account, whose name is unique in all of Azure.

    A new one takes only HTTPS with TLS 1.2 or later, and replicates to no other tenant.

    To prune or replace one needs `allow_data_loss=True`. `delete` and `destroy` do not ask.
    """

    _noun = "storage account"
    _type = "Microsoft.Storage/storageAccounts"
    _result = StorageAccountResult
    _api_version = "2023-05-01"
    _name_pattern = re.compile("[a-z0-9]{3,24}"), "3 to 24 lower-case letters and digits"
    _created_with = FrozenMapping(
        {
            "properties.supportsHttpsTrafficOnly": True,
            "properties.minimumTlsVersion": "TLS1_2",
            "properties.allowCrossTenantReplication": False,
        }
    )
    # It has no etag, so only a PATCH spares what someone else has changed since our read.
    _patches = ("tags", "sku.name", _TIER, _ANONYMOUS, _KEYS, _PUBLIC)
    _bind = binding(StorageAccountResult, _Account)

    sku: Annotated[
        Name | None,
        Property("sku.name", immutable=_needs_a_migration, compare=folded, default="Standard_LRS"),
    ] = None
    """`"Standard_LRS"` by default. It cannot move to or from `Premium`, or any `ZRS` sort."""
    kind: Annotated[
        Name | None, Property("kind", immutable=True, compare=folded, default="StorageV2")
    ] = None
    """`"StorageV2"` by default. Premium ones are `"BlockBlobStorage"` or `"FileStorage"`."""
    access_tier: Annotated[AnyCase[Literal["hot", "cool", "cold"]] | None, Word(_TIER)] = None
    """For the blobs that have none of their own. Azure's default is `"hot"`."""
    hierarchical_namespace: Annotated[
        Flag | None, Property("properties.isHnsEnabled", immutable=True)
    ] = None
    """Whether it is a Data Lake. Off by default."""
    anonymous_access: Annotated[Flag | None, Property(_ANONYMOUS, default=False)] = None
    """Whether a container can be opened to everyone. Off by default."""
    key_access: Annotated[Flag | None, Switch(_KEYS, unset=True)] = None
    """Whether the account's keys work, besides Entra logins. On by default."""
    public_network_access: Annotated[
        Flag | None, Switch(_PUBLIC, on="Enabled", off="Disabled", unset=True)
    ] = None
    """Whether those who have the right can reach it without a private endpoint. On by default."""


StorageAccountReference = Annotated[StorageAccount | StorageAccountResult | ById, BY_ID]
