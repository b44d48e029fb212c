"""A Griffe extension that gives mkdocstrings each public name as a user meets it.

Left alone, it would show private base classes, pydantic's machinery and the validators inside
each field's type. So each class is rebuilt flat, with one table of its fields. Whatever lacks a
docstring is a warning, which fails a strict build.
"""

import functools
import inspect
import logging
import re
import sys
import typing
from pathlib import Path

import griffe
from pydantic import BaseModel

sys.path.insert(0, str(Path(__file__).parent))  # Griffe loads this file by its path.

import field_tables
import surface

import cloudsync
from cloudsync.specs.base import Part

_log = logging.getLogger("mkdocs.plugins.reference")

_BUILT_BY_USERS = (cloudsync.RetryPolicy, cloudsync.Exactly, cloudsync.From)


class PublicFace(griffe.Extension):
    def on_package(self, *, pkg, **_):
        if pkg.name != "cloudsync":
            return
        builder = _Builder(pkg)
        built = {path: builder.build(path, value) for path, value in surface.documented().items()}
        for path, member in sorted(built.items(), key=_reading_order):
            module = member.parent
            module.members.pop(member.name, None)
            module.set_member(member.name, member)
            module.exports = None
            member.public = True
            if path not in surface.exports():
                member.labels.add("not exported")
        for module in {member.parent for member in built.values()}:
            for member in module.members.values():
                member.public = f"{module.path}.{member.name}" in built
        for place in sorted(builder.undocumented):
            _log.warning("no docstring: %s", place)


def _reading_order(entry):
    """Clients, then the rest by name, which puts each result after its spec, and errors last."""
    path, _ = entry
    value = surface.documented()[path]
    is_error = inspect.isclass(value) and issubclass(value, Exception)
    is_base = value in (cloudsync.CloudsyncError, cloudsync.events.Event)
    return not hasattr(value, "from_env"), is_error, not is_base, path.lower()


class _Builder:
    def __init__(self, package):
        self._package = package
        self.undocumented = set()
        self._scope = griffe.Module("types")  # Where a type's full path resolves, to a link.
        self._scope.set_member("cloudsync", griffe.Alias("cloudsync", "cloudsync"))

    def build(self, path, value):
        home, _, name = path.rpartition(".")
        module = self._package.modules_collection[home]
        if inspect.isclass(value):
            return self._class(name, value, module)
        if inspect.isfunction(value):
            return self._function(name, value, module, self._text(value, name))
        constant = griffe.Attribute(name, parent=module)
        constant.docstring = self._docstring(self._source(module[name], path), constant)
        return constant

    def _class(self, name, cls, module):
        built = griffe.Class(name, parent=module)
        built.docstring = self._docstring(self._source(self._written(cls), _place(cls)), built)
        public = [base for base in cls.__mro__[1:] if base in surface.exports().values()]
        shared = public[0] if public and public[0] is not cloudsync.Result else None
        bases = [base for base in cls.__bases__ if base.__module__ == "builtins"]
        built.bases = [self._type(each) for each in public[:1] + bases if each is not object]

        is_input = cls in _BUILT_BY_USERS or (
            issubclass(cls, BaseModel) and cls.model_config.get("extra") == "forbid"
        )
        inputs, attributes, meanings = [], [], {}
        for field, (hint, default) in self._data(cls).items():
            if shared and field in self._data(shared):
                continue
            about = self._about(cls, field)
            row = {"description": about, "annotation": self._type(hint)}
            if issubclass(cls, Part) and field in cls.model_fields:
                meanings[field] = about
            elif is_input and field in surface.fields(cls):
                inputs.append(griffe.DocstringParameter(field, value=default, **row))
            else:
                attributes.append(griffe.DocstringAttribute(field, **row))

        constructors = [
            each.__init__ for each in surface.ancestors(cls) if "__init__" in vars(each)
        ]
        if constructors and not surface.fields(cls) and not issubclass(cls, Exception):
            built.set_member("__init__", self._function("__init__", constructors[0], built, None))
        for member, value in surface.members(cls).items():
            if not surface.getter(value):
                text = self._about(cls, member)
                built.set_member(member, self._function(member, value, built, text))
                if isinstance(inspect.getattr_static(cls, member), classmethod):
                    built[member].labels.add("classmethod")

        if meanings:
            table = field_tables.table(cls, functools.partial(_linked_type, cls), meanings)
            text = f"{table}\n\n{field_tables.listing(cls)}"
            built.docstring.parsed.append(griffe.DocstringSectionText(text))
        if inputs:
            built.docstring.parsed.append(griffe.DocstringSectionParameters(inputs, "Fields:"))
        if attributes:
            built.docstring.parsed.append(griffe.DocstringSectionAttributes(attributes))
        return built

    def _data(self, cls):
        """Fields, then attributes that the source assigns, then properties."""
        data = surface.fields(cls)
        members = surface.members(cls)
        for ancestor in reversed(surface.ancestors(cls)):
            for name, written in self._written(ancestor).members.items():
                hidden = name.startswith(("_", "model_")) or name in data or name in members
                if not hidden and not written.is_alias and written.is_attribute:
                    data[name] = str(written.annotation or ""), None
        for name, member in members.items():
            if getter := surface.getter(member):
                data[name] = surface.hints(getter).get("return", ""), None
        return data

    def _function(self, name, function, parent, text):
        built = self._signature(name, function, parent)
        built.docstring = None if text is None else self._docstring(text, built)
        overloads = typing.get_overloads(function)
        built.overloads = [self._signature(name, each, parent) for each in overloads] or None
        return built

    def _signature(self, name, function, parent):
        hints = surface.hints(function)
        parameters = [
            griffe.Parameter(
                each.name,
                annotation=self._type(hints.get(each.name, "")),
                kind=griffe.ParameterKind[_KINDS[each.kind]],
                default=_default(each),
            )
            for each in inspect.signature(function).parameters.values()
        ]
        returns = None if name == "__init__" else self._type(hints.get("return", ""))
        built = griffe.Function(
            name, parameters=griffe.Parameters(*parameters), returns=returns, parent=parent
        )
        if inspect.iscoroutinefunction(function):
            built.labels.add("async")
        elif inspect.isasyncgenfunction(getattr(function, "__wrapped__", None)):
            built.labels.add("async with")
        return built

    def _type(self, hint):
        if text := surface.spelled(hint):
            return griffe.parse_docstring_annotation(text, self._docstring("", self._scope))
        return None

    def _docstring(self, text, parent):
        return griffe.Docstring(text, parent=parent, parser="google")

    def _written(self, cls):
        return self._package.modules_collection[_place(cls)]

    def _about(self, cls, name):
        """The nearest docstring of a member, since an override need not repeat it."""
        owners = [self._written(each).members for each in surface.ancestors(cls)]
        written = [members[name] for members in owners if name in members]
        nearest = next((each for each in written if each.docstring), written[0])
        return self._source(nearest, nearest.path)

    def _text(self, function, name):
        if not function.__doc__:
            self.undocumented.add(f"{function.__module__}.{name}")
        return function.__doc__ or ""

    def _source(self, written, place):
        if not written.docstring:
            self.undocumented.add(place)
        return written.docstring.value if written.docstring else ""


_KINDS = {
    inspect.Parameter.POSITIONAL_ONLY: "positional_only",
    inspect.Parameter.POSITIONAL_OR_KEYWORD: "positional_or_keyword",
    inspect.Parameter.VAR_POSITIONAL: "var_positional",
    inspect.Parameter.KEYWORD_ONLY: "keyword_only",
    inspect.Parameter.VAR_KEYWORD: "var_keyword",
}


def _linked_type(cls, field):
    """For a Markdown table's cell, where a bar would end the cell and a bracket begin a link."""
    text = surface.spelled(cls.model_fields[field].annotation).removesuffix(" | None")
    text = re.sub(r"[][|*]", lambda sign: f"&#{ord(sign[0])};", text)
    return "<code>" + re.sub(r"cloudsync(\.\w+)*\.(\w+)", r"[\2][\g<0>]", text) + "</code>"


def _default(parameter):
    if parameter.default is not parameter.empty:
        return repr(parameter.default)
    return {parameter.VAR_POSITIONAL: "()", parameter.VAR_KEYWORD: "{}"}.get(parameter.kind)


def _place(cls):
    return f"{vars(cls).get('__defined_in__', cls.__module__)}.{cls.__qualname__}"
