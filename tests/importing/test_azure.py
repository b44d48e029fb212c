import pytest

from cloudsync import InvalidSpec, NotFound, OperationFailed
from cloudsync.azure import (
    DataDisk,
    GenericResource,
    LocalNetworkGateway,
    ManagedDisk,
    NatGateway,
    NetworkInterface,
    NetworkSecurityGroup,
    PublicIP,
    ResourceGroup,
    Route,
    RouteTable,
    Subnet,
    VirtualMachine,
    VirtualNetwork,
    VirtualNetworkGateway,
    VirtualNetworkGatewayConnection,
    VirtualNetworkPeering,
)
from cloudsync.cli.importing.source import source_of
from tests.azure.generic import SERVER, child, group_id, located, lock, role
from tests.azure.support import KEY, PASSWORD, UBUNTU, rule
from tests.importing.support import HOSTILE, imported, names, remarks, stack_in
from tests.stack.support import stack_of
from tests.support import no_writes

SECRET = "correct-horse-battery"


def here(kind, name, **fields):
    return kind(group="rg", name=name, **fields)


def generic(azure, path, **body):
    id = f"/subscriptions/{azure.subscription_id}/resourceGroups/rg/providers/{path}"
    return GenericResource(id=id, api_version="2023-08-01", body={"location": "centralus", **body})


async def by_hand(arm, azure):
    """With no stack, and with one VM that bears no mark at all."""
    await azure.ensure(ResourceGroup(name="shared", location="centralus"))
    hub = await azure.ensure(
        VirtualNetwork(group="shared", name="hub", address_space=["10.9.0.0/16"])
    )
    specs = [
        ResourceGroup(
            name="rg", location="centralus", tags={"note": HOSTILE, "db_password": SECRET}
        ),
        net := here(VirtualNetwork, "class", address_space=["10.0.0.0/16"]),
        nsg := here(NetworkSecurityGroup, "web", rules=[rule("ssh", 100, description='"\\')]),
        table := here(
            RouteTable, "web", routes=[Route(name="out", prefix="0.0.0.0/0", next_hop="none")]
        ),
        out := here(PublicIP, "1st"),
        nat := here(NatGateway, "stack", public_ips=[out]),
        front := Subnet(
            network=net,
            name="front",
            prefix="10.0.1.0/24",
            security_group=nsg,
            route_table=table,
            nat_gateway=nat,
        ),
        edge := Subnet(network=net, name="GatewaySubnet", prefix="10.0.0.0/27"),
        VirtualNetworkPeering(network=net, name="hub", remote_network=hub),
        ip := here(PublicIP, "vpn", zones=[1, 2, 3]),
        vpn := here(VirtualNetworkGateway, "vpn", subnet=edge, public_ip=ip, sku="VpnGw1AZ"),
        site := here(LocalNetworkGateway, "site", address="203.0.113.7"),
        here(
            VirtualNetworkGatewayConnection,
            "tunnel",
            gateway=vpn,
            local_gateway=site,
            shared_key=SECRET,
        ),
        nic := here(NetworkInterface, "web", subnet=front, address="10.0.1.9"),
        data := here(ManagedDisk, "data", size_gb=8),
        here(
            VirtualMachine,
            "web",
            image=UBUNTU,
            size="Standard_D2s_v5",
            nics=[nic],
            ssh_keys=[KEY],
            data_disks=[DataDisk(lun=0, disk=data), DataDisk(lun=1, size_gb=16)],
            power="deallocated",
        ),
        server := generic(
            azure, "Microsoft.Sql/servers/sql", properties={"token": SECRET, HOSTILE: [HOSTILE]}
        ),
        generic(azure, "Microsoft.Sql/servers/sql/databases/shop", properties={"of": server.id}),
    ]
    for spec in specs:
        await azure.ensure(spec)
    nic = await azure.ensure(here(NetworkInterface, "old", subnet=front))
    machine = {
        "hardwareProfile": {"vmSize": "Standard_B2s"},
        "storageProfile": {
            "imageReference": dict(
                zip(("publisher", "offer", "sku", "version"), UBUNTU.split(":"), strict=True)
            )
        },
        "osProfile": {"computerName": "old", "adminUsername": "ops", "adminPassword": PASSWORD},
        "networkProfile": {"networkInterfaces": [{"id": nic.id}]},
    }
    old = generic(azure, "Microsoft.Compute/virtualMachines/old", properties=machine)
    await azure.call(
        "PUT",
        old.id,
        api_version="2025-04-01",
        body={"location": "centralus", "properties": machine},
    )


async def test_a_group_that_was_built_by_hand_plans_clean(arm, azure):
    await by_hand(arm, azure)
    with no_writes(arm):
        export = await azure.export("rg")
        source, _ = await imported(export, "azure", azure)
    assert names(export) == [
        *("GenericResource shop", "GenericResource sql", "LocalNetworkGateway site"),
        *("ManagedDisk data", "NatGateway stack", "NetworkInterface old", "NetworkInterface web"),
        *("NetworkSecurityGroup web", "PublicIP 1st", "PublicIP vpn", "ResourceGroup rg"),
        *("RouteTable web", "Subnet GatewaySubnet", "Subnet front", "VirtualMachine old"),
        *("VirtualMachine web", "VirtualNetwork class", "VirtualNetworkGateway vpn"),
        *("VirtualNetworkGatewayConnection tunnel", "VirtualNetworkPeering hub"),
    ]
    assert remarks(export) == {
        "rg": ["tags.db_password"],
        "sql": ["body.properties.token"],
        "tunnel": ["shared_key"],
        "old": ["password"],
    }
    assert [item.name for item in export.items if item.adopt] == ["old"]
    assert not any(each in source for each in (SECRET, PASSWORD, "***", "cloudsync-mark"))
    assert "# SECRET: shared_key" in source
    assert "nics=[web_network_interface]" in source
    assert "DataDisk(lun=1, size_gb=16, sku=" in source
    assert source.count("/subscriptions/") == 3  # The other group's vnet, and two generic ids.


async def test_once_it_is_claimed_it_is_destroyed_with_a_hand_made_vm_s_os_disk(arm, azure):
    await by_hand(arm, azure)
    source = source_of(await azure.export("rg"), cloud="azure", name="imported", claim=True)
    stack = stack_in(source, azure=azure)
    await stack.apply()
    assert not await stack.plan()
    await stack.destroy()
    assert [id.rpartition("/")[2] for id in arm.resources()] == ["shared", "hub"]


async def test_the_code_makes_the_group_again(arm, azure):
    await by_hand(arm, azure)
    await azure.delete(here(VirtualNetworkGatewayConnection, "tunnel"))  # These need their secrets.
    await azure.delete(here(VirtualMachine, "old"), adopt=True)
    export = await azure.export("rg")
    _, stack = await imported(export, "azure", azure)
    await azure.delete(ResourceGroup(name="rg"), cascade=True)
    await stack.apply()
    assert [x.spec for x in (await azure.export("rg")).items] == [x.spec for x in export.items]


async def test_resources_that_refer_to_each_other_make_no_cycle(azure, group):
    one, other = (generic(azure, f"A.B/things/{name}") for name in ("one", "other"))
    await azure.ensure(other)
    for spec, peer in ((one, other), (other, one)):
        body = {"location": "centralus", "properties": {"peer": {"id": peer.id}, "size": 1}}
        await azure.call("PUT", spec.id, api_version=spec.api_version, body=body)
    export = await azure.export("rg")
    await imported(export, "azure", azure)
    assert remarks(export) == {"one": ["its links to other"]}


async def test_what_is_left_out_is_named(arm, azure, group):
    await azure.ensure(generic(azure, "A.B/things/managed", managedBy="/providers/A.B/owner"))
    await azure.ensure(hidden := generic(azure, "A.B/things/hidden"))
    arm.deny(["GET"], hidden.id)
    export = await azure.export(group)
    source, _ = await imported(export, "azure", azure)
    assert names(export) == ["ResourceGroup rg"]
    assert "# Not imported: things rg/managed: it is managed by /providers/A.B/owner" in source
    assert "# Not imported: things rg/hidden: " in source


async def test_a_resource_that_has_failed_keeps_its_fields_and_says_so(arm, azure, network):
    arm.fail_next_operation("InternalServerError", "It broke.")
    with pytest.raises(OperationFailed):
        await azure.ensure(network.model_copy(update={"dns_servers": ["10.0.0.53"]}))
    item = (await azure.export("rg")).items[-1]
    assert item.spec.address_space == ("10.0.0.0/16",)
    assert item.notes == ("a plan will show this: provisioning_state: 'Failed' -> 'Succeeded'",)


async def test_a_group_that_is_absent_or_misspelt_is_an_error(azure):
    with pytest.raises(NotFound, match="resource group nope does not exist"):
        await azure.export("nope")
    with pytest.raises(InvalidSpec, match="not valid"):
        await azure.export("a/b")


async def test_what_the_group_s_list_leaves_out_is_imported_or_named(arm, azure, group):
    storage = "Microsoft.Storage/storageAccounts/files"
    server = located(arm, SERVER)
    specs = [
        *(server, located(arm, storage), child(arm, f"{SERVER}/firewallRules/office", ip="a")),
        child(arm, f"{storage}/blobServices/default/containers/photos"),
        child(arm, f"{SERVER}/advisors/hint"),
        *(role(group_id(arm), "on-group"), role(server.id, "on-server")),
        above := role(f"/subscriptions/{arm.subscription_id}", "above"),
        lock(group_id(arm), "ReadOnly"),
    ]
    for spec in specs:
        await azure.ensure(spec)
    export = await azure.export("rg")
    await imported(export, "azure", azure)
    assert sorted(item.name for item in export.items) == [
        *("files", "lock", "office", "on-group", "on-server", "photos", "rg", "sql")
    ]
    assert [each.partition(":")[0] for each in export.left_out] == [
        "advisors hint of servers rg/sql"
    ]
    stack = stack_of(azure, *(item.spec for item in export.items), claim=True)
    await stack.apply()
    await stack.destroy()
    assert arm.resources() == [above.id]


async def test_a_role_that_may_not_list_locks_is_told_so(arm, azure, group):
    arm.deny("GET", f"{group_id(arm)}/providers/Microsoft.Authorization/locks")
    (note,) = (await azure.export("rg")).left_out
    assert note.startswith("any in Microsoft.Authorization/locks: ")


async def test_each_exported_spec_can_be_changed_from_python(arm, azure):
    await by_hand(arm, azure)
    export = await azure.export("rg")
    tagged = [n for n, item in enumerate(export.items) if "tags" in type(item.spec).model_fields]
    for n in tagged:
        old = export.items[n].spec
        export = export.replacing(old, old.model_copy(update={"tags": {"note": f"new {n}"}}))
    await (stack := stack_of(azure, *(item.spec for item in export.items), claim=True)).apply()
    assert not await stack.plan()
    assert len(tagged) > 10
    for n in tagged:
        assert (await azure.get(export.items[n].spec)).tags["note"] == f"new {n}"


async def test_finding_an_exported_spec_names_what_is_wrong(azure):
    await azure.ensure(ResourceGroup(name="rg", location="centralus"))
    for name in "a", "b":
        network = await azure.ensure(here(VirtualNetwork, name, address_space=["10.0.0.0/16"]))
        await azure.ensure(Subnet(network=network, name="web", prefix="10.0.0.0/24"))
    export = await azure.export("rg")
    assert export.find(VirtualNetwork, "b").name == "b"
    with pytest.raises(NotFound, match="no VirtualNetwork called 'c'. It has 'a', 'b'"):
        export.find(VirtualNetwork, "c")
    with pytest.raises(InvalidSpec, match="rg/a/web or subnet rg/b/web"):
        export.find(Subnet, "web")
    with pytest.raises(InvalidSpec, match="rg/a is not in the export"):
        export.replacing(here(VirtualNetwork, "a"), here(VirtualNetwork, "a"))
