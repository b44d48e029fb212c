"""A vCenter that knows only what real ones once said.

The recorded clients asked for other properties than ours does, with `RetrieveProperties` and
`Fetch`. So each recorded value is kept as XML, and sent in answer to our `RetrievePropertiesEx`.
What was not recorded reads as unset. Other replies go out as they were recorded.
"""

import asyncio
import copy
from collections import defaultdict, deque

from lxml import etree
from pyVmomi import VmomiSupport

from cloudsync.testing.faults import Reply
from cloudsync.testing.server import Call, Simulator
from cloudsync.vsphere import VSphere

XSI = "http://www.w3.org/2001/XMLSchema-instance"
XSD = "http://www.w3.org/2001/XMLSchema"
VIM = "urn:vim25"
VERSIONS = "GET sdk/vimServiceVersions.xml"

_READS = "RetrieveProperties", "Fetch"
# No recording has these, so they get the least that the schema allows.
_UNRECORDED = {
    "CreatePropertyCollector": '<returnval type="PropertyCollector">collector</returnval>',
    "CreateListView": '<returnval type="ListView">view</returnval>',
    **dict.fromkeys(["ModifyListView", "DestroyPropertyCollector", "DestroyView", "FindChild"], ""),
}


def xml(text):
    return etree.fromstring(text.encode())


def values_in(exchange):
    """Each property in a reply: the object's type and id, the path, and the value's element."""
    reply = xml(exchange["reply"]["body"])
    if exchange["request"]["method"] == "Fetch":
        request = xml(exchange["request"]["body"])
        this, value = request.find(".//{*}_this"), reply.find(".//{*}returnval")
        yield this.get("type"), this.text, request.findtext(".//{*}prop"), value
    for pair in reply.iter("{*}propSet", "{*}changeSet"):
        this = pair.getparent().find("{*}obj")
        yield this.get("type"), this.text, pair.findtext("{*}name"), pair.find("{*}val")


class RecordedVCenter(Simulator):
    _path = "/sdk"

    def __init__(self, exchanges):
        super().__init__(tls=True, time_scale=1)
        self.exchanges = exchanges
        self.objects = defaultdict(dict)
        """By id, each object's values by path."""
        self.headers = {}
        """Those of each method's last request."""
        self.after = {}
        """What to do when a method is called."""
        self._replies = defaultdict(deque)
        self._polls = asyncio.Queue()

    def env(self):
        return {}

    def client(self):
        return VSphere(**self._client_options({"url": self.url}, {}), username="u", password="pw-1")

    def load(self, *numbers):
        """Learn the values in these exchanges, or else queue their replies."""
        for number in numbers:
            method = (exchange := self.exchanges[number])["request"]["method"]
            if method in _READS:
                self.learn(exchange)
            elif method.startswith("WaitForUpdates"):
                self._polls.put_nowait(_as_recorded(exchange))
            else:
                self._replies[method].append(_as_recorded(exchange))

    def learn(self, exchange):
        for _, id, path, value in values_in(exchange):
            self.objects[id][path] = value

    def _decode(self, incoming):
        if incoming.method == "GET":
            method, request, target = VERSIONS, None, ""
        else:
            request = etree.fromstring(incoming.body).find("{*}Body/*")
            method, target = etree.QName(request).localname, request.findtext("{*}_this")
        self.headers[method] = incoming.headers

        async def run():
            self.after.get(method, lambda: None)()
            if method == "RetrievePropertiesEx":
                return _reply(method, self._retrieve(request.find("{*}specSet")))
            if method == "WaitForUpdatesEx":
                return await self._polls.get()
            if self._replies[method]:
                return self._replies[method].popleft()
            return _reply(method, _UNRECORDED[method])

        return Call(method, target, False, run, request)

    def _retrieve(self, spec):
        selected = {}
        for start in spec.iterfind("{*}objectSet"):
            this = start.find("{*}obj")
            reached = [] if start.findtext("{*}skip") == "true" else [this]
            for hop in start.iterfind("{*}selectSet"):
                value = self._value(this, hop.findtext("{*}path"))
                reached += [] if value is None else value.xpath("descendant-or-self::*[@type]")
            selected |= {ref.text: ref for ref in reached if ref.text in self.objects}
        contents = "".join(self._content(ref, spec) for ref in selected.values())
        return contents and f"<returnval>{contents}</returnval>"

    def _content(self, ref, spec):
        pairs = [
            f"<propSet><name>{path.text}</name>{etree.tostring(value).decode()}</propSet>"
            for wanted in spec.iterfind("{*}propSet")
            if issubclass(_type(ref.get("type")), _type(wanted.findtext("{*}type")))
            for path in wanted.iterfind("{*}pathSet")
            if (value := self._value(ref, path.text)) is not None
        ]
        return f'<objects><obj type="{ref.get("type")}">{ref.text}</obj>{"".join(pairs)}</objects>'

    def _value(self, ref, path):
        """As recorded, or cut out of a larger value such as `config`."""
        known, first, *rest = self.objects.get(ref.text, {}), *path.split(".")
        if known.get(path) is not None:
            return _renamed(known[path], "val")
        if known.get(first) is None or not rest:
            return None
        found = known[first].findall("/".join(f"{{*}}{name}" for name in rest))
        declared = _type(ref.get("type"))
        for name in (first, *rest):
            declared = declared._GetPropertyInfo(name).type
        if issubclass(declared, list):
            array = etree.Element(f"{{{VIM}}}val", nsmap={None: VIM, "xsi": XSI})
            array.extend(_renamed(each, _wire_name(declared.Item)) for each in found)
            return _typed(array, declared)
        return _typed(_renamed(found[0], "val"), declared) if found else None


def _type(name):
    return VmomiSupport.GuessWsdlType(name)


def _wire_name(declared):
    if issubclass(declared, VmomiSupport.ManagedObject):
        return "ManagedObjectReference"
    return VmomiSupport.GetWsdlName(declared)


def _typed(value, declared):
    prefix = "xsd:" if VmomiSupport.GetQualifiedWsdlName(declared)[0] == XSD else ""
    value.set(f"{{{XSI}}}type", value.get(f"{{{XSI}}}type") or prefix + _wire_name(declared))
    return value


def _renamed(element, tag):
    element = copy.deepcopy(element)
    element.tag, element.tail = f"{{{VIM}}}{tag}", None
    return element


def _as_recorded(exchange):
    reply = exchange["reply"]
    cookie = {"Set-Cookie": reply["set_cookie"]} if reply["set_cookie"] else {}
    return Reply(reply["status"], reply["body"].encode(), cookie)


def _reply(method, content):
    body = f'<s:Body><{method}Response xmlns="{VIM}">{content}</{method}Response></s:Body>'
    names = (
        f'xmlns:s="http://schemas.xmlsoap.org/soap/envelope/" xmlns:xsd="{XSD}" xmlns:xsi="{XSI}"'
    )
    return Reply(200, f"<s:Envelope {names}>{body}</s:Envelope>".encode())
