"""What all vSphere specs have in common."""

import re
from abc import abstractmethod
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from cloudsync.adapter.engine import Operation, Options, Resource
from cloudsync.adapter.errors import InvalidSpec, NotFound, missing
from cloudsync.adapter.specs import Change, Name, Result, Spec, Text
from cloudsync.vsphere.marks import check_description
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.encoding import NOT_XML
from cloudsync.vsphere.wire.inventory import Near


def _entity_name(name: str) -> str:
    if name != name.strip():
        raise ValueError("a name cannot start or end with a space")
    return name


def _xml_text(text: str) -> str:
    if NOT_XML.search(text):
        raise ValueError("vCenter's XML cannot carry control characters")
    return text


# The REST API has ids in its paths.
ID_PATTERN = r"^\w[\w:.-]*"
Id = Annotated[Name, Field(pattern=f"{ID_PATTERN}$")]
EntityName = Annotated[Name, Field(max_length=80), AfterValidator(_entity_name)]
XmlText = Annotated[Text, AfterValidator(_xml_text)]
Unmarked = AfterValidator(check_description)


class VSphereResult(Result):
    id: str
    """vCenter's id for it."""


class VSphereSpec(Spec):
    id: Id | None = None
    """vCenter's id for an existing one, in place of its name and parent."""

    @abstractmethod
    def _bind(
        self, session: VSphereSession, op: Operation, options: Options
    ) -> Resource[Any, VSphereResult]: ...

    async def _locate(self, session: VSphereSession, op: Operation) -> Ref | None:
        """The managed object that it identifies, if that exists."""
        raise InvalidSpec(f"a {self._noun} is not a managed object")

    async def _existing(self, session: VSphereSession, op: Operation) -> Ref:
        if (ref := await self._locate(session, op)) is None:
            raise NotFound(f"{self._label()} does not exist")
        return ref


async def resolve(
    session: VSphereSession,
    op: Operation,
    type: Any,
    what: str,
    reference: Any,
    near: Near | None = None,
) -> Ref:
    """The object that a spec, an inventory path, a unique name or an id stands for."""
    if not isinstance(reference, VSphereSpec):
        return await session.inventory.find(op, type, what, reference, near)
    if (ref := await reference._locate(session, op)) is None:
        name = getattr(reference, "name", None)
        raise missing(f"its {what}, {reference._label()}, does not exist", name=name)
    return ref


def differing(wanted: dict[str, Any], current: dict[str, Any]) -> list[Change]:
    """A wanted `None` is left alone."""
    return [
        Change(field, current.get(field), value)
        for field, value in wanted.items()
        if value is not None and as_read(value) != as_read(current.get(field))
    ]


def as_read(value: Any) -> Any:
    """A carriage return that a server does not escape reaches us as a line feed."""
    return re.sub("\r\n?", "\n", value) if isinstance(value, str) else value
