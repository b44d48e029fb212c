"""Our reader and writer of SOAP, against pyvmomi's own."""

import io
from datetime import UTC, datetime
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyVmomi import SoapAdapter, VmomiSupport, vim, vmodl

from cloudsync.http.transport import Garbled, Reply
from cloudsync.testing.vsphere import soap
from cloudsync.vsphere import IpSettings, WindowsCustomization
from cloudsync.vsphere.wire.codec import Codec, method_info
from cloudsync.vsphere.wire.encoding import NOT_XML

Collector = vmodl.query.PropertyCollector
VM = vim.VirtualMachine("vm-1")
NEW, OLD = "vim.version.v8_0_3_0", "vim.version.version11"

OF_ANY_TYPE = [
    *("<&>", 7, VmomiSupport.long(2**40), True, 1.5, datetime(2025, 1, 2, tzinfo=UTC)),
    *(VM, vim.VirtualMachine.Array([VM]), VmomiSupport.GetVmodlType("string[]")(["a", "b"])),
    *(vim.Description(label="l", summary="s"), vim.Description.Array([vim.Description()])),
    *(vim.VirtualMachine.PowerState.poweredOn, VmomiSupport.binary(b"\0\xff")),
]
CONFIG = vim.vm.ConfigSpec(
    memoryMB=2**33,
    sevEnabled=True,  # Newer than the older version.
    extraConfig=[vim.option.OptionValue(key="k", value=value) for value in OF_ANY_TYPE],
    deviceChange=[
        vim.vm.device.VirtualDeviceSpec(
            operation="add", device=vim.vm.device.VirtualVmxnet3(key=-1, macAddress="")
        )
    ],
)
HOP = Collector.TraversalSpec(type=vim.Folder, path="childEntity", skip=False)
WINDOWS = WindowsCustomization(
    admin_password="p", run_once=["c"], interfaces=[IpSettings(addresses=["fd00::1/64"])]
)
CALLS = {
    "ReconfigVM_Task": {"spec": CONFIG},
    "CustomizeVM_Task": {"spec": WINDOWS._spec("web", {0: "00:50:56:00:00:01", 1: None})},
    "CreateContainerView": {"container": VM, "type": [vim.Folder, vim.Network], "recursive": False},
    "RetrieveProperties": {
        "specSet": [
            Collector.FilterSpec(
                objectSet=[Collector.ObjectSpec(obj=VM, selectSet=[HOP])],
                propSet=[Collector.PropertySpec(type=vim.Task, pathSet=["a", "b"])],
            )
        ]
    },
    "ReconfigureComputeResource_Task": {
        "spec": vim.cluster.ConfigSpecEx(
            rulesSpec=[vim.cluster.RuleSpec(operation="remove", removeKey=3)]
        ),
        "modify": True,
    },
}


def outline(xml):
    call = ElementTree.fromstring(xml).find("{*}Body")
    return [
        (each.tag, (each.text or ""), {k: v for k, v in each.items() if k != "versionId"})
        for each in call.iterfind(".//*")
    ]


def as_pyvmomi_would(version, method, arguments):
    stub, info = SoapAdapter.SoapStubAdapterBase(version), method_info(method)
    stub.requestContext = None
    body = stub.SerializeRequest(VM, info, [arguments.get(each.name) for each in info.params])
    return body.replace(b'"ManagedObject"', b'"ManagedObjectReference"')  # We use the WSDL's name.


@pytest.mark.parametrize("version", [NEW, OLD])
@pytest.mark.parametrize("method", CALLS)
def test_a_request_is_what_pyvmomi_would_send(method, version):
    ours = Codec(version).encode(method, VM, CALLS[method])
    assert outline(ours) == outline(as_pyvmomi_would(version, method, CALLS[method]))


@given(st.text().filter(lambda text: not NOT_XML.search(text)))
def test_any_text_arrives_as_it_was_given(text):
    body = Codec(NEW).encode("Rename_Task", vim.Folder(text), {"newName": text})
    assert [each[1] for each in outline(body)[1:]] == [text, text]


def reply_with(value):
    request = soap.Request("RetrieveProperties", None, {}, Collector.ObjectContent.Array, NEW)
    content = Collector.ObjectContent(obj=VM, propSet=[vmodl.DynamicProperty(name="n", val=value)])
    return soap.encode_result(request, [content], {}).body


def test_a_reply_is_read_as_pyvmomi_would():
    body, declared = reply_with(CONFIG), Collector.ObjectContent.Array
    theirs = SoapAdapter.SoapResponseDeserializer(Codec(NEW)).Deserialize(
        io.BytesIO(body), declared
    )
    assert str(Codec(NEW).decode("RetrieveProperties", Reply(200, {}, body))) == str(theirs)


def test_an_unknown_element_is_passed_over_and_a_broken_body_is_no_empty_result():
    body = reply_with(vim.Description(label="l"))
    newer = body.replace(b"<label>", b"<invented>1</invented><label>")
    (content,) = Codec(NEW).decode("RetrieveProperties", Reply(200, {}, newer))
    assert content.propSet[0].val.label == "l"
    for broken in (b"", b"<html></html>", body[:-30], body.replace(b"</label>", b"")):
        with pytest.raises(Garbled):
            Codec(NEW).decode("RetrieveProperties", Reply(200, {}, broken))
