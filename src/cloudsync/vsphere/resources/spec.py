"""What all vSphere specs have in common."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from cloudsync.core.fields import Name
from cloudsync.core.results import Result
from cloudsync.core.specs import Spec


def _entity_name(name: str) -> str:
    if not name.isprintable() or name != name.strip():
        raise ValueError("a name cannot hold control characters, or start or end with a space")
    return name


EntityName = Annotated[Name, Field(max_length=80), AfterValidator(_entity_name)]


class VSphereResult(Result):
    id: str


class VSphereSpec(Spec):
    id: Name | None = None

    @model_validator(mode="after")
    def _check_one_identity(self) -> Self:
        if self.id is not None and getattr(self, "name", None) is not None:
            raise ValueError("give either id= or name=, not both")
        return self
