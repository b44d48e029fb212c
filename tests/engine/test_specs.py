import inspect
import pickle

import pytest

from cloudsync import REMOVE, Exactly, InvalidSpec, azure, opennebula, vsphere
from cloudsync.specs.marks import bears, mark_for
from tests.cases import gateway_job
from tests.cases.test_dropped_connection import REMOVALS, image, vm

NETWORK = azure.VirtualNetwork(group="rg", name="net")
SPECS = [
    *gateway_job.FOUNDATIONS,
    *gateway_job.FOLLOWERS,
    gateway_job.gateway,
    azure.Subnet(network=NETWORK, name="s", security_group=REMOVE, route_table=None),
    azure.VirtualNetwork(group="rg", name="net", tags={"a": REMOVE, "b": None, "$exactly": "x"}),
    azure.NetworkSecurityGroup(
        group="rg", name="n", rules=Exactly([{"name": "r", "source_ports": [1, "2-3"]}])
    ),
    *(image, vm, *REMOVALS.values()),
    opennebula.Image(name="copy", clone_from=image),
    vsphere.VirtualMachine(
        name="a",
        template=vsphere.VirtualMachine(id="vm-1"),
        failure_domain=vsphere.FailureDomain(vm_group=vsphere.VmGroup(name="g")),
        cluster_module="m-1",
    ),
]


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: type(spec).__name__)
def test_a_spec_survives_serialisation_and_can_be_a_key(spec):
    kind = type(spec)
    copies = {
        kind.model_validate_json(spec.model_dump_json()),
        kind.model_validate(spec.model_dump()),
        pickle.loads(pickle.dumps(spec)),
        spec.model_copy(),
    }
    assert copies == {spec}


def test_a_spec_is_frozen_all_the_way_down():
    tags, space = {"a": "1"}, ["10.0.0.0/8"]
    spec = azure.VirtualNetwork(group="rg", name="net", tags=tags, address_space=space)
    tags.clear()
    space.clear()
    assert (spec.tags, spec.address_space) == ({"a": "1"}, ("10.0.0.0/8",))
    with pytest.raises(TypeError, match="frozen"):
        spec.tags["b"] = "2"
    with pytest.raises(ValueError, match="frozen"):
        spec.name = "other"
    with pytest.raises(InvalidSpec, match="not a CIDR range"):
        spec.model_copy(update={"address_space": ["nonsense"]})


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        (azure.Subnet, {"network": NETWORK, "prefix": "10.0.0.1/24"}, "did you mean 10.0.0.0/24"),
        (
            azure.Subnet,
            {"network": NETWORK, "prefix": "10.0.0.0/33"},
            "prefix: .* not a CIDR range",
        ),
        (azure.Subnet, {"network": NETWORK, "prefix": "10.0.0.0"}, "lacks a prefix length"),
        (azure.Subnet, {"network": NETWORK, "prefx": "x"}, r"'prefx' \(did you mean 'prefix'"),
        (azure.Subnet, {}, "give network= and name=, or id="),
        (azure.Subnet, {"network": "net"}, "network: 'net' is not an ARM id"),
        (azure.Subnet, {"network": gateway_job.nsg}, "expected a reference to a virtual network"),
        (azure.Subnet, {"network": "/subscriptions/s/resourceGroups/g"}, "id of resource group g"),
        (azure.Subnet, {"network": NETWORK, "prefix": REMOVE}, "prefix: .*valid string"),
        (azure.PublicIP, {"group": "rg", "name": "a/../b"}, "is not valid: Azure allows"),
        (azure.PublicIP, {"group": "rg?x=1"}, "group: .*is not valid"),
        (azure.PublicIP, {"group": "rg", "tags": {"a": 1}}, "tags.a: .*valid string"),
        (azure.VirtualNetwork, {"group": "rg", "address_space": "10.0.0.0/8"}, "give a list"),
        (azure.SecurityRule, {"port": 22}, "did you mean 'source_ports' or 'destination_ports'"),
        (azure.SecurityRule, {"priority": True}, "priority: .*valid integer"),
        (azure.SecurityRule, {"destination_ports": "90-80"}, "'90-80' is not a port"),
        (azure.SecurityRule, {"source": ["Internet", "10.0.0.0/8"]}, "'Internet' only on its own"),
        (azure.SecurityRule, {"source": [None]}, "expected str, got None"),
        (azure.PublicIP, {"group": "rg", "tags": {"a": "1", "A": "2"}}, "differ only in case"),
        (azure.SecurityRule, {"source": "10.0.0.300"}, "source: '10.0.0.300'"),
        (
            azure.RouteTable,
            {"group": "rg", "routes": [{"name": "r"}, {"name": "R"}]},
            "given twice",
        ),
        (
            azure.VirtualNetworkGateway,
            {"group": "g", "subnet": gateway_job.frontend},
            "GatewaySubnet",
        ),
        (vsphere.VirtualMachine, {"power": True}, "power: Input should be 'on', 'off'"),
        (vsphere.VirtualMachine, {"name": "a\nb"}, "control characters"),
        (vsphere.VirtualMachine, {"template": "a\ud800"}, "template: .*surrogate"),
        (vsphere.VirtualMachine, {"name": None, "id": "vm-1<x"}, "id: .*pattern"),
        (opennebula.VirtualMachine, {"disks": [2**40]}, "not a name or an id"),
        (vsphere.VirtualMachine, {"id": "vm-1"}, "either id= or name="),
        (opennebula.VirtualMachine, {"memory_mb": "512"}, "memory_mb: .*valid integer"),
        (opennebula.VirtualMachine, {"name": "a/b"}, "does not allow '/'"),
        (opennebula.VirtualMachine, {"context": {"PASSWORD": "a$b"}}, "PASSWORD_BASE64"),
        (
            opennebula.VirtualMachine,
            {"context": {"A": opennebula.Expand("${X}")}},
            "start a variable",
        ),
        (opennebula.VirtualMachine, {"attributes": {"A": "x]]>"}}, "cannot store ']]>'"),
        (opennebula.VirtualMachine, {"attributes": {'A="1",B': "x"}}, "letters, digits and '_'"),
        (opennebula.VirtualMachine, {"attributes": {"memory": "1"}}, "MEMORY cannot be set here"),
        (opennebula.VirtualMachine, {"os": {"arc": "x86_64"}}, "unknown key 'ARC'"),
        (opennebula.VirtualMachine, {"nics": [True]}, "nics.0.network: expected a reference"),
    ],
)
def test_a_bad_spec_names_its_field_and_cause(kind, fields, message):
    with pytest.raises(InvalidSpec, match=f"^{kind.__name__}: .*{message}"):
        kind(**{"name": "x", **fields})


def test_a_positional_argument_is_refused_in_the_spec_s_name():
    with pytest.raises(TypeError, match="^PublicIP takes keywords only"):
        azure.PublicIP("ip")


def test_help_lists_the_fields_of_a_spec_that_has_not_been_used_yet():
    class Unused(azure.PublicIP):
        note: str

    parameters = inspect.signature(Unused).parameters
    assert list(parameters) == [*azure.PublicIP.model_fields, "note"]
    assert (str(parameters["name"]), str(parameters["note"])) == ("name=None", "note")


def test_a_result_can_be_printed_whatever_its_mappings_keys_are():
    result = azure.VirtualMachineResult.model_construct(id="i", name="vm", data_disks={0: "disk"})
    assert "data_disks={0: 'disk'}" in repr(result)


async def test_a_result_is_a_reference_and_serialises_without_raw(azure, network):
    result = await azure.get(network)
    assert type(result.raw).__module__.startswith("azure.mgmt.network")
    assert type(network)(id=result.id) == gateway_job.Subnet(network=result, name="s").network
    assert "resourceGuid" not in repr(result) + result.model_dump_json()
    for copy in (
        pickle.loads(pickle.dumps(result)),
        type(result).model_validate_json(result.model_dump_json()),
    ):
        assert (copy, copy.raw) == (result, None)


def test_the_stored_format_of_marks():
    # `printf '["opennebula","vm","0","web"]' | sha256sum`
    mark = mark_for("opennebula", "vm", "0", "web")
    assert mark == "v1:7f7d9bc9220f5da18ac01e1b55a7001b"
    assert bears(f"{mark}:what a later release adds", mark)
    assert not bears(mark_for("opennebula", "vm", "0", "web-copy"), mark)
