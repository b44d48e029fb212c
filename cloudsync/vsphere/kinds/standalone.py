"""What a spec can ask that a standalone ESXi host cannot do (NotSupported in the API reference).

Clusters, distributed switches and all of the REST API are refused when they are looked for.
"""

from typing import Any

from cloudsync.adapter.specs import REMOVE, unwrap

_KINDS = ("folder", "VM group", "host group", "VM-host rule", "anti-affinity rule")
_OF_ANY_VM = (
    *("vm_group", "failure_domain", "cluster_module", "tags", "custom_attributes", "is_template"),
    *("storage_policy", "tpm", "vapp_properties"),
)
_OF_A_NEW_VM = ("template", "library_item", "customization", "datastore_cluster")


def beyond_a_host(spec: Any, *, exists: bool) -> str | None:
    if spec._noun != "VM":
        return f"a {spec._noun}" if spec._noun in _KINDS and not exists else None
    names = _OF_ANY_VM if exists else (*_OF_A_NEW_VM, *_OF_ANY_VM)
    values = {name: unwrap(getattr(spec, name, None))[0] for name in names}
    given = [f"{name}=" for name, value in values.items() if value and value is not REMOVE]
    return f"a VM with {' and '.join(given)}" if given else None
