"""The device names that oned gives to disks, after VirtualMachineDisk.cc."""

import re
from collections.abc import Collection
from itertools import count, product
from string import ascii_lowercase
from typing import Any

from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds.devices import is_source
from cloudsync.opennebula.kinds.image import type_of
from cloudsync.opennebula.kinds.resource import OwnedResource
from cloudsync.opennebula.object_types import IMAGE, VISIBLE
from cloudsync.opennebula.templates import Template, Vector, first_vector, vectors

_DEFAULT_PREFIX = "sd"


def free_target(vm: Document, image: Document | None) -> str:
    """For a disk that is to be attached."""
    used = [x.text("TARGET") for x in (*vm.all("TEMPLATE/DISK"), *vm.all("TEMPLATE/CONTEXT"))]
    prefix = image.text("TEMPLATE/DEV_PREFIX") if image else ""
    if not prefix and (first := re.match(r"sd|vd", next(iter(used), ""))):
        prefix = first[0]
    return _first_free(prefix or _DEFAULT_PREFIX, used)


async def with_targets(resource: OwnedResource[Any, Any], template: Template) -> list[Vector]:
    """A template's disks, each with the target that it would have in a VM."""
    disks, types = [], []
    for disk in vectors(template, "DISK"):
        image = await _image_of(resource, disk)
        its_own = image.vector("TEMPLATE") if image else {}
        disks.append({k: its_own[k] for k in ("TARGET", "DEV_PREFIX") if its_own.get(k)} | disk)
        types.append(type_of(image) if image else "datablock")
    contexts = [dict(each) for each in vectors(template, "CONTEXT")[:1]]
    every = [*zip(disks, types, strict=True), *((each, "cdrom") for each in contexts)]
    used = {disk["TARGET"] for disk, _ in every if disk.get("TARGET")}
    unnamed = [(disk, type) for disk, type in every if not disk.get("TARGET")]
    system = next((disk for disk, type in unnamed if type == "os"), None)
    has_no_ide = re.search("q35|virt", first_vector(template, "OS").get("MACHINE", ""))
    # The first system image comes first, then the CDs, then the rest.
    for disk, type in sorted(unnamed, key=lambda x: (x[0] is not system, x[1] != "cdrom")):
        prefix = "hd" if type == "cdrom" and not has_no_ide else _DEFAULT_PREFIX
        disk["TARGET"] = _first_free(disk.get("DEV_PREFIX") or prefix, used)
        used.add(disk["TARGET"])
    return disks


async def _image_of(resource: OwnedResource[Any, Any], disk: Vector) -> Document | None:
    session, op = resource.session, resource.op
    if disk.get("IMAGE_ID", "").isdecimal():
        id = int(disk["IMAGE_ID"])
        pool = await session.wire.pool(op, *IMAGE.listing(VISIBLE, id, id))
    elif "IMAGE" in disk:
        pool = await session.wire.pool(op, *IMAGE.listing(VISIBLE))
    else:
        return None
    found = [x for namesakes in pool.values() for x in namesakes if is_source(x, "IMAGE", disk)]
    me = await session.user_id(op)
    return min(found, key=lambda image: image.number("UID") != me, default=None)


def _first_free(prefix: str, used: Collection[str]) -> str:
    suffixes = ("".join(x) for length in count(1) for x in product(ascii_lowercase, repeat=length))
    return next(name for suffix in suffixes if (name := prefix + suffix) not in used)
