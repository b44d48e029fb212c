"""An operator's work on vSphere: the inventory, uploads, moves and commands."""

from cloudsync import OperationFailed
from cloudsync.http.sources import Source
from cloudsync.testing.vsphere import hosts
from cloudsync.vsphere import (
    Cluster,
    ContentLibrary,
    Datastore,
    DatastoreFile,
    Host,
    LibraryItem,
    Network,
    VirtualMachine,
)
from tests.campaign.world import SECRET, changed


class _InMemory(Source):
    """A local file would be read in a thread, which has no place in a seeded run."""

    label = name = "image.iso"
    size = 64

    async def read(self, start, length):
        return bytes(self.size)[start : start + length]

    def beside(self, name):
        raise NotImplementedError


class _Item(LibraryItem):
    def _source(self):
        return _InMemory()


class _File(DatastoreFile):
    def _source(self):
        return _InMemory()


def facts_in(cloud):
    """Pairs of a name and its facts. An upload under its interim name is nobody's yet."""
    content = cloud._rest.libraries
    for id, record in (content.libraries | content.items).items():
        if record["name"].startswith("cloudsync-"):
            cloud.interim_items.add(id)
        else:
            cloud.interim_items.discard(id)
            text = record["description"].partition("[")[0].strip()
            yield record["name"], {"id": id, "description": text, "size": record.get("size")}
    for store in cloud._vcenter._folders["datastore"].children.values():
        for name, file in getattr(store, "files", {}).items():
            if not name.startswith("cloudsync-"):
                yield name, {"id": str(file.modified_at), "size": file.size}


def discards_an_upload(cloud, request):
    logged, interim = request.logged, cloud.interim_items
    if logged.operation == "DeleteDatastoreFile_Task":
        return "cloudsync-upload-" in logged.arguments["name"]
    is_of_interim = logged.operation.startswith("DELETE") and logged.operation[-36:] in interim
    return is_of_interim or logged.operation.endswith("~action=cancel")


async def inventory(w):
    async def look_at(spec):
        def act(client, timeout):
            return client.get(spec, timeout=timeout)

        w.kinds.add(type(spec))
        assert (await w.do("get", act, {})).name == spec.name

    await w.together(
        look_at(Host(name="esx-a1")),
        look_at(Cluster(name="cluster")),
        look_at(Datastore(name="datastore")),
        look_at(Network(name="VM Network")),
    )


async def uploads(w):
    library, whole = ContentLibrary(name=w.name("library"), datastore="datastore"), {"size": 64}

    async def of_an_item():
        await w.together(w.ensure(library), w.ensure(library))
        item = _Item(library=library, name=w.name("item"), source="image.iso")
        await w.together(w.ensure(item, whole), w.ensure(item, whole))
        await w.ensure(changed(item, description="ours"), {"description": "ours"})
        await w.delete(library, refusal=OperationFailed)
        await w.delete(item)

    async def of_a_file():
        file = _File(datastore="datastore", name=f"isos/{w.name('file')}", source="image.iso")
        await w.together(w.ensure(file, whole), w.ensure(file, whole))
        await w.delete(file)

    await w.together(of_an_item(), of_a_file())
    w.leftovers += [x for x in w.cloud.library_items() if x.startswith(f"{library.name}/")]
    w.leftovers += w.cloud.datastore_files()


async def moves(w):
    """On a host of its own, since other scenes go on meanwhile."""
    cluster = w.cloud._vcenter.cluster
    shared = {path: cluster.properties[path] for path in ("datastore", "network")}
    cluster.hosts.append(host := hosts.Host(cluster, w.name("esx"), **shared))
    vms = [_running(w) for _ in range(2)]
    await w.together(
        *(
            w.verb("migrate", vm, {"seen.host": host["name"]}, options={"host": host["name"]})
            for vm in vms
        )
    )

    def evacuate(client, timeout):
        return client.evacuate(host["name"], timeout=timeout)

    def return_to_service(client, timeout):
        return client.return_to_service(host["name"], timeout=timeout)

    await w.do("evacuate", evacuate, {vm.name: {} for vm in vms})
    if host.running or not host["runtime"].inMaintenanceMode:
        w.leftovers.append(f"{host['name']} in service, after it was emptied")
    await w.do("return_to_service", return_to_service, {})
    w.leftovers += [] if host.is_open else [f"{host['name']} out of service"]


async def commands(w):
    await w.verb(
        "run_command",
        _running(w),
        {},
        f"echo {SECRET}",
        options={"username": "root", "password": SECRET},
        once=lambda request: request.operation == "StartProgramInGuest",
    )


def _running(w):
    name = w.name("vm")
    w.cloud.as_stranger(lambda: w.cloud.add_vm(name, power="on"))
    return VirtualMachine(name=name)


SCENES = inventory, uploads, moves, commands
