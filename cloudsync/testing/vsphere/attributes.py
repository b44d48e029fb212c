"""Custom attributes, with the reference's faults."""

from typing import Any

from pyVmomi import vim

from cloudsync.testing.vsphere.inventory import Entity
from cloudsync.testing.vsphere.objects import Managed, World, invalid_argument, soap

_Manager = vim.CustomFieldsManager


class CustomFieldsManager(Managed):
    def __init__(self, world: World) -> None:
        super().__init__(world, _Manager("CustomFieldsManager"), field=_Manager.FieldDef.Array())

    @soap("AddCustomFieldDef", writes=True)
    def define_field(self, name: str, kind: Any, *policies: Any) -> Any:
        # One name can serve several types, unless it is defined for all of them (vcsim).
        for field in self["field"]:
            if field.name == name and (kind is None or field.managedObjectType in (None, kind)):
                raise vim.fault.DuplicateName(
                    name=name, object=self.ref, msg=f"The name '{name}' already exists."
                )
        key = int(self.world.new_id(""))
        field = _Manager.FieldDef(key=key, name=name, type=str, managedObjectType=kind)
        fields = sorted([*self["field"], field], key=lambda each: each.name)
        self.assign("field", _Manager.FieldDef.Array(fields))
        return field

    @soap("SetField", writes=True)
    def set_field(self, ref: Any, key: int, value: str) -> None:
        entity = self.world.get(ref, Entity)
        field = next((each for each in self["field"] if each.key == key), None)
        if field is None or not isinstance(entity.ref, field.managedObjectType or object):
            raise invalid_argument("key")
        others = [each for each in entity["customValue"] or () if each.key != key]
        values = [*others, _Manager.StringValue(key=key, value=value)]
        entity.assign("customValue", _Manager.Value.Array(values))
