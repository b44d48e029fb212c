"""What all Azure specs and results have in common: an identity that comes down to an ARM id."""

import ipaddress
import re
from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, model_validator

from cloudsync.azure.ids import ArmId
from cloudsync.azure.session import AzureSession
from cloudsync.core.fields import Name, cidr, distinct, reference
from cloudsync.core.operation import Operation
from cloudsync.core.resource import Options, Resource
from cloudsync.core.results import Result
from cloudsync.core.specs import Spec

BY_ID = reference(str, fields=lambda text: {"id": text})

_NAME = re.compile(r"[^\W_]([\w.-]{0,78}\w)?")
_NAME_RULE = (
    "up to 80 letters, digits, '_', '.' and '-', starting with a letter or digit, "
    "and not ending with '.' or '-'"
)


class AzureResult(Result):
    id: str


class AzureSpec(Spec):
    _type: ClassVar[str]
    """Such as `Microsoft.Network/virtualNetworks/subnets`."""
    _name_pattern: ClassVar[tuple[re.Pattern[str], str]] = _NAME, _NAME_RULE

    id: Name | None = None
    """The ARM id, in place of the name and parent."""
    name: Name | None = None

    @abstractmethod
    def _bind(
        self, session: AzureSession, op: Operation, options: Options
    ) -> Resource[Any, AzureResult]: ...

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        pattern, rule = self._name_pattern
        if self.id is None:
            if self.name and not pattern.fullmatch(self.name):
                raise ValueError(f"name: {self.name!r} is not valid: Azure allows {rule}")
            return self
        id = ArmId.parse(self.id)
        if id.type.lower() != self._type.lower():
            raise ValueError(f"the id of {id.label} was given for a {self._kind}")
        if any(getattr(self, field) is not None for field in self._identity):
            raise ValueError(f"give either id= or {' and '.join(self._identity)}, not both")
        return self

    def _arm_id(self) -> ArmId:
        if self.id is not None:
            return ArmId.parse(self.id)
        if len(self._identity) == 1:
            return ArmId("", str(self.name))
        return id_of(getattr(self, self._identity[0])).child(self._type, str(self.name))

    def _label(self) -> str:
        return self._arm_id().label


def id_of(reference: Any) -> ArmId:
    """The id behind a validated reference: a spec, an ARM id, or the name of a group."""
    if isinstance(reference, AzureSpec):
        return reference._arm_id()
    return ArmId.parse(reference) if "/" in reference else ArmId("", reference)


def is_tag(text: str) -> bool:
    """`*`, or a service tag such as `Storage.WestUS`. Which tags exist is Azure's to judge."""
    return re.fullmatch(r"\*|[A-Za-z][\w.]*", text) is not None


def address_or_tag(text: str) -> str:
    if is_tag(text):
        return text
    return cidr(text) if "/" in text else str(ipaddress.ip_address(text))


def _child_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not valid: Azure allows {_NAME_RULE}")
    return name


ChildName = Annotated[Name, AfterValidator(_child_name)]
distinct_names = distinct(lambda child: child.name.lower())
