"""What all vSphere specs have in common."""

from abc import abstractmethod
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from cloudsync.core.fields import Name
from cloudsync.core.operation import Operation
from cloudsync.core.resource import Options, Resource
from cloudsync.core.results import Result
from cloudsync.core.specs import Spec
from cloudsync.vsphere.session import VSphereSession


def _entity_name(name: str) -> str:
    if name != name.strip():
        raise ValueError("a name cannot start or end with a space")
    return name


# pyvmomi puts ids into its XML unescaped.
ID_PATTERN = r"^\w[\w:.-]*"
Id = Annotated[Name, Field(pattern=f"{ID_PATTERN}$")]
EntityName = Annotated[Name, Field(max_length=80), AfterValidator(_entity_name)]


class VSphereResult(Result):
    id: str


class VSphereSpec(Spec):
    id: Id | None = None

    @abstractmethod
    def _bind(
        self, session: VSphereSession, op: Operation, options: Options
    ) -> Resource[Any, VSphereResult]: ...

    @model_validator(mode="after")
    def _check_one_identity(self) -> Self:
        if self.id is not None and getattr(self, "name", None) is not None:
            raise ValueError("give either id= or name=, not both")
        return self
