"""pyvmomi as a codec only. Its transport blocks, and its thumbprint check can be bypassed."""

import io
import re
from typing import Any, NoReturn
from xml.parsers.expat import ExpatError

from pyVmomi import SoapAdapter, VmomiSupport

from cloudsync.core.errors import CloudsyncError, ConnectionFailed
from cloudsync.core.transport import Garbled, Reply

Ref = Any
"""A pyvmomi managed object, used only as a typed id."""

_ENVELOPE = re.compile(rb"<(\w+:)?Envelope[\s>]")


class Codec(SoapAdapter.SoapStubAdapterBase):  # type: ignore[misc]
    requestContext = None

    @classmethod
    def for_server(cls, reply: Reply) -> "Codec":
        """The newest API version in `vimServiceVersions.xml` that pyvmomi knows too."""
        offered = set(re.findall(r"<version>\s*([^<\s]+)", reply.body.decode(errors="replace")))
        if reply.status != 200 or not offered:
            raise Garbled
        for version in VmomiSupport.GetServiceVersions("vim25"):
            if VmomiSupport.versionIdMap[version] in offered:
                return cls(version)
        raise ConnectionFailed(f"pyvmomi knows none of the API versions {sorted(offered)}")

    def InvokeAccessor(self, *args: object) -> NoReturn:
        raise CloudsyncError("this pyvmomi object is only a reference, with no connection")

    InvokeMethod = InvokeAccessor

    def encode(self, method: str, this: Ref, arguments: dict[str, Any]) -> bytes:
        info = _info(method)
        assert arguments.keys() <= {parameter.name for parameter in info.params}, method
        values = [arguments.get(parameter.name) for parameter in info.params]
        body: bytes = self.SerializeRequest(this, info, values)
        return body

    def decode(self, method: str, reply: Reply) -> Any:
        """The result, or with HTTP 500 the fault."""
        if reply.status not in (200, 500) or not _ENVELOPE.search(reply.body[:1024]):
            raise Garbled
        try:
            # Given bytes in place of a file, pyvmomi would take a cut-off body for an empty one.
            stream = io.BytesIO(reply.body)
            return SoapAdapter.SoapResponseDeserializer(self).Deserialize(
                stream, _info(method).result
            )
        except ExpatError:
            raise Garbled from None
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ConnectionFailed(f"pyvmomi cannot read the reply to {method}: {error}") from error


def _info(method: str) -> Any:
    return VmomiSupport.GetWsdlMethod("urn:vim25", method).info
