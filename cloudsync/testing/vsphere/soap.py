"""The server's side of vSphere SOAP, with pyvmomi as the codec."""

import copy
from dataclasses import dataclass
from functools import lru_cache
from io import StringIO
from typing import Any
from xml.sax.saxutils import escape

from lxml import etree
from pyVmomi import SoapAdapter, VmomiSupport, vmodl
from pyVmomi.VmomiSupport import F_OPTIONAL, ManagedObject, Object

from cloudsync.testing.faults import Reply
from cloudsync.testing.vsphere.objects import replace
from cloudsync.testing.vsphere.pages import Page, PageWriter

API_VERSION = "8.0.3.0"
NAMESPACE = "urn:vim25"

_OUR_VERSION = VmomiSupport.versionMap[f"vim25/{API_VERSION}"]
_Query = vmodl.query.PropertyCollector
_HEADERS = {"Content-Type": "text/xml; charset=utf-8"}
_PARSER = etree.XMLParser(resolve_entities=False)
# What pyvmomi sends to read an attribute. It is in no WSDL.
_FETCH = Object(params=[Object(name="prop", type=str, flags=0)], result=object)

API_VERSIONS = ("9.0.0.0", API_VERSION, "8.0.0.0", "7.0.3.0", "6.7", "6.5")


def service_versions(newest: str) -> Reply:
    prior = API_VERSIONS[API_VERSIONS.index(newest) + 1 :]
    older = "".join(f"<version>{each}</version>" for each in prior)
    xml = (
        f'<namespaces version="1.0"><namespace><name>{NAMESPACE}</name><version>{newest}</version>'
        f"<priorVersions>{older}</priorVersions></namespace></namespaces>"
    )
    return Reply(200, xml.encode(), _HEADERS)


@dataclass(frozen=True)
class Request:
    method: str
    this: Any
    arguments: dict[str, Any]
    """Every parameter in the WSDL's order, `None` or empty if it was left out."""
    result_type: Any
    version: str


def decode(body: bytes, soap_action: str) -> Request:
    """Raises the fault `InvalidRequest` if `body` is not a well-formed call."""
    try:
        (call,) = etree.fromstring(body, _PARSER).iterfind("{*}Body/*")
        method = etree.QName(call).localname
        info = _FETCH if method == "Fetch" else VmomiSupport.GetWsdlMethod(NAMESPACE, method).info
        this = _parameter(call, Object(name="_this", type=ManagedObject, flags=0))
        arguments = {parameter.name: _parameter(call, parameter) for parameter in info.params}
    except (etree.XMLSyntaxError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise vmodl.fault.InvalidRequest(msg=f"Cannot parse the request: {error!r}") from None
    version = VmomiSupport.versionMap.get(soap_action.strip('"').removeprefix("urn:"))
    if version is None or not VmomiSupport.IsChildVersion(_OUR_VERSION, version):
        version = _OUR_VERSION
    return Request(method, this, arguments, info.result, version)


def _parameter(call: etree._Element, info: Any) -> Any:
    is_list = issubclass(info.type, list)
    kind = info.type.Item if is_list else info.type
    values = [_value(each, kind) for each in call.iterchildren(f"{{*}}{info.name}")]
    if not values and not info.flags & F_OPTIONAL:
        raise ValueError(f"required parameter {info.name} is missing")
    return values if is_list else next(iter(values), None)


def _value(element: etree._Element, kind: Any) -> Any:
    if kind is _Query.FilterSpec:
        starts = _Query.ObjectSpec.Array(map(_start, element.iterchildren("{*}objectSet")))
        etree.strip_elements(element, "{*}objectSet")
        return replace(_repeated(_xml(element), kind), objectSet=starts)
    if issubclass(kind, ManagedObject):
        return VmomiSupport.GetWsdlType(NAMESPACE, element.get("type"))(element.text or "")
    if kind is _Query.RetrieveOptions:
        return _repeated(_xml(element), kind)
    return SoapAdapter.Deserialize(_xml(element), kind)


def _start(element: etree._Element) -> Any:
    """The objects of one read mostly differ in nothing but their reference."""
    (obj,) = element.iterchildren("{*}obj")
    ref = _value(obj, ManagedObject)
    element.remove(obj)
    return replace(_repeated(_xml(element), _Query.ObjectSpec), obj=ref)


def _xml(element: etree._Element) -> bytes:
    return etree.tostring(element, with_tail=False)


@lru_cache(maxsize=256)
def _repeated(xml: bytes, kind: Any) -> Any:
    """For what clients send again and again, and nothing here changes."""
    return SoapAdapter.Deserialize(xml, kind)


def _element(tag: str, value: Any, declared: Any, version: str) -> str:
    xml = StringIO()
    info = Object(name=tag, type=declared, version=version, flags=F_OPTIONAL)
    _serializer(xml, version).Serialize(value, info)
    return xml.getvalue()


_PAGES = PageWriter(_element)


def encode_result(request: Request, result: Any, headers: dict[str, str]) -> Reply:
    if isinstance(result, Page):
        xml = _PAGES.xml(result, request.version)
    else:
        xml = _element("returnval", result, request.result_type, request.version)
    tag = f"{request.method}Response"
    return Reply(200, _envelope(f'<{tag} xmlns="{NAMESPACE}">{xml}</{tag}>'), _HEADERS | headers)


def encode_body(xml: str) -> Reply:
    return Reply(200, _envelope(xml), _HEADERS)


def encode_fault(fault: Any, version: str = _OUR_VERSION) -> Reply:
    name = fault._wsdlName
    bare = copy.copy(fault)
    bare.msg = None  # the message travels as the faultstring
    xml = StringIO()
    info = Object(name=f"{name}Fault", type=object, version=version, flags=0)
    _serializer(xml, version).SerializeFaultDetail(bare, info)
    detail = xml.getvalue().replace(" ", f' xmlns="{NAMESPACE}" ', 1)
    body = _envelope(
        "<soapenv:Fault><faultcode>ServerFaultCode</faultcode>"
        f"<faultstring>{escape(fault.msg or name)}</faultstring>"
        f"<detail>{detail}</detail></soapenv:Fault>"
    )
    return Reply(500, body, _HEADERS, error=name)


def _serializer(xml: StringIO, version: str) -> Any:
    serializer = SoapAdapter.SoapSerializer(xml, version, SoapAdapter.SOAP_NSMAP | {NAMESPACE: ""})
    serializer.outermostAttrs = ""  # the envelope declares the namespaces
    return serializer


def _envelope(content: str) -> bytes:
    declaration = '<?xml version="1.0" encoding="UTF-8"?>\n'
    return f"{declaration}{SoapAdapter.SOAP_START}{content}{SoapAdapter.SOAP_END}".encode()
