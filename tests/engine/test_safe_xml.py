"""No parser ever sees a DTD, and none goes deeper than the limit."""

import pytest

from cloudsync.foundation import limits
from cloudsync.http.failures import Failure
from cloudsync.http.parsing import parse_xml, parse_xml_gently
from cloudsync.http.transport import Garbled

WITH_DTD = '<!DOCTYPE a [<!ENTITY e "expanded">]><a b="&e;"/>'


@pytest.fixture(params=["at once", "gently"])
def parse(request):
    async def at_once(body):
        return parse_xml(body)

    return at_once if request.param == "at once" else parse_xml_gently


@pytest.mark.parametrize(
    "body",
    [
        *(WITH_DTD.encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32-le")),
        b'<?xml version="1.0" encoding="UTF-7"?><+ACE-' + WITH_DTD[2:].encode(),
        f"<!-- <a> -->{WITH_DTD}".encode(),
        f"<?other <a> ?>{WITH_DTD}".encode(),
        b"<!DOCTYPE html><html>A proxy's page, which is worth another try</html>",
        b"<a>&undeclared;</a>",
        b"",
    ],
)
async def test_a_dtd_in_disguise_is_not_read(parse, body):
    with pytest.raises(Garbled):
        await parse(body)


async def test_markup_cannot_hide_from_the_count_in_another_encoding(parse):
    declared = '<?xml version="1.0" encoding="{}"?><a>+ADw-b/+AD4-é</a>'.format
    with pytest.raises(Failure) as caught:
        await parse(declared("UTF-7").encode())
    assert "declares an encoding" in str(caught.value.error)
    for name in ("utf-8", "ISO-8859-1", "windows-1252"):
        assert (await parse(declared(name).encode(name))).text == "+ADw-b/+AD4-é"


async def test_text_that_only_quotes_a_dtd_is_text(parse):
    body = f'\ufeff<?xml version="1.0"?>\r\n<a><![CDATA[{WITH_DTD}]]><!-- -->&lt;&#233;</a>'
    assert (await parse(body.encode())).text == WITH_DTD + "<é"


@pytest.mark.parametrize("depth", [101, 100_000])
async def test_nesting(parse, depth):
    assert len(list((await parse(b"<a>" * 100 + b"</a>" * 100)).iter())) == 100
    with pytest.raises(Failure) as caught:
        await parse(b"<a>" * depth + b"</a>" * depth)
    assert "nested more than 100 deep" in caught.value.error.message


@pytest.mark.parametrize(
    "two_nodes",
    [
        *("<b/><b></b>", "<b>x</b>", "<b/>x", "<b><![CDATA[x]]></b>"),
        *(' b{}=""', " b{} = 'x'", ' xmlns:b{}="x"'),
    ],
)
async def test_every_sort_of_node_counts(parse, monkeypatch, two_nodes):
    def document(pairs):
        nodes = "".join(map(two_nodes.format, range(pairs)))
        return (f"<a>{nodes}</a>" if "<" in nodes else f"<a{nodes}/>").encode()

    monkeypatch.setattr(limits, "NODES", 21)
    assert (await parse(document(10))).tag == "a"
    with pytest.raises(Failure) as caught:
        await parse(document(11))
    assert "more than 21 nodes" in caught.value.error.message


async def test_a_text_as_long_as_a_spec_may_have(parse):
    assert len((await parse(b"<a>" + b"x" * 2**24 + b"</a>")).text) == 2**24
