"""Bad replies, for the tests of every cloud that speaks XML."""

from contextlib import suppress
from copy import deepcopy

from hypothesis import strategies as st
from lxml import etree

DTDS = ['<!DOCTYPE a [<!ENTITY e "expanded">]>', '<!DOCTYPE a SYSTEM "absent.dtd">']
_TEXTS = ["", "x", "-1", "1e999", "9" * 5000]


def damaged(xml):
    """Copies of a document that are cut off, or have one element dropped, renamed or refilled."""
    root = etree.fromstring(xml)

    def edit(position, how):
        copy = deepcopy(root)
        element = list(copy.iter())[position]
        if how == "drop":
            element.getparent().remove(element)
        elif how.isalpha() and how not in _TEXTS:
            element.tag = how
        else:
            element[:], element.text = [], how
            with suppress(IndexError):
                element.set(element.keys()[-1], how)
        return etree.tostring(copy)

    positions = st.integers(1, len(list(root.iter())) - 1)
    ways = st.sampled_from(["drop", "double", "bigdecimal", "string", *_TEXTS])
    edits = st.builds(edit, positions, ways)
    return st.one_of(edits, edits, edits, st.integers(0, len(xml)).map(lambda end: xml[:end]))
