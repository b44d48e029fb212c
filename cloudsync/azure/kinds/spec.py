"""What all Azure specs and results have in common: an identity that comes down to an ARM id."""

import re
from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.errors import InvalidSpec
from cloudsync.adapter.specs import Exactly, Name, Page, Result, Spec, distinct, reference, unwrap
from cloudsync.azure.ids import ArmId
from cloudsync.azure.kinds import listing
from cloudsync.azure.session import AzureSession

if TYPE_CHECKING:
    from cloudsync.azure.kinds.resource import ArmResource

BY_ID = reference(str, fields=lambda text: {"id": text})

_NAME = re.compile(r"[^\W_]([\w.-]{0,78}\w)?")
_NAME_RULE = (
    "up to 80 letters, digits, '_', '.' and '-', starting with a letter or digit, "
    "and not ending with '.' or '-'"
)


class AzureResult(Result):
    id: str
    """The ARM id."""


class AzureSpec(Spec):
    _type: ClassVar[str]
    """Such as `Microsoft.Network/virtualNetworks/subnets`."""
    _name_pattern: ClassVar[tuple[re.Pattern[str], str]] = _NAME, _NAME_RULE

    id: Name | None = None
    """The ARM id, in place of the name and parent."""
    name: Name | None = None
    """The name in its group or parent. Azure ignores its case."""

    @abstractmethod
    def _bind(
        self, session: AzureSession, op: Operation, options: Options
    ) -> "ArmResource[Any, Any]": ...

    @classmethod
    async def _page(
        cls, session: AzureSession, op: Operation, filters: Any, cursor: listing.Walk | None
    ) -> Page[Any]:
        version = getattr(filters, "api_version", None)
        if cursor is None:
            parent = getattr(filters, "group", None) or getattr(filters, cls._parent_field(), None)
            type = getattr(filters, "type", None) or cls._type
            cursor = await listing.begin(session, op, type, parent and id_of(parent), version)
        members, cursor = await cursor.step(session, op)
        if not (admitted := list(filter(filters._admits_body, members))):
            return Page((), cursor)
        identity = {"id": admitted[0]["id"]} | ({"api_version": version} if version else {})
        kind = cls(**identity)._bind(session, op, Options())
        op.concerns(None)
        return Page(await kind.results(admitted), cursor)

    @classmethod
    def _parent_field(cls) -> str:
        return cls._identity[0] if len(cls._identity) > 1 else ""

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        pattern, rule = self._name_pattern
        if self.id is None:
            if self.name and not pattern.fullmatch(self.name):
                raise ValueError(f"name: {self.name!r} is not valid: Azure allows {rule}")
            return self
        id = ArmId.parse(self.id)
        if not id.is_a(self._type):
            raise ValueError(f"the id of {id.label} was given for a {self._noun}")
        return self

    def _arm_id(self) -> ArmId:
        if self.id is not None:
            return ArmId.parse(self.id)
        if not (field := self._parent_field()):
            return ArmId("", str(self.name))
        if (parent := getattr(self, field)) is None:
            raise InvalidSpec(f"on its own, {self._noun} {self.name} needs {field}=")
        return id_of(parent).child(self._type, str(self.name))

    def _label(self) -> str:
        return self._arm_id().label


class NestableSpec(AzureSpec):
    """A child that can stand alone, or in a list in its parent's spec, where a name is enough."""

    def _identified(self) -> bool:
        return self.id is not None or self.name is not None


def id_of(reference: Any) -> ArmId:
    """The id behind a validated reference: a spec, an ARM id, or the name of a group."""
    if isinstance(reference, AzureSpec):
        return reference._arm_id()
    return ArmId.parse(reference) if "/" in reference else ArmId("", reference)


def _only_named(children: Any) -> Any:
    for child in unwrap(children)[0]:
        if child.id or getattr(child, child._parent_field()):
            raise ValueError(f"in this list a {child._noun} takes a name, and no id or parent")
    return children


def _by_name(children: Any) -> Any:
    """A result lists its children by name, and a spec takes that list back."""
    members, exactly = unwrap(children)
    if not isinstance(members, list | tuple):
        return children
    members = [{"name": each} if isinstance(each, str) else each for each in members]
    return Exactly(members) if exactly else members


def _zone(value: Any) -> Any:
    return str(value) if type(value) is int else value


by_name = BeforeValidator(_by_name)
only_named = AfterValidator(_only_named)
distinct_names = distinct(lambda child: child.name.lower())
distinct_ids = distinct(lambda reference: id_of(reference).key)
ApiVersion = Annotated[Name, Field(pattern=r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(-\w+)?$")]
if TYPE_CHECKING:
    Zone = str | int
else:
    Zone = Annotated[Name, BeforeValidator(_zone)]
