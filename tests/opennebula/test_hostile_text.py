"""Texts on which a parser that backtracks would outlast the suite's timeout by far."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloudsync.opennebula import Expand, VirtualMachine
from cloudsync.opennebula.wire.context import holds
from cloudsync.opennebula.wire.documents import Document
from cloudsync.opennebula.wire.templates import settings_in

VM = Document.parse(b"<VM><NAME>web</NAME></VM>")
ANY = "$USER[KEY]"


def test_many_variables_that_match_anything():
    wanted = Expand(f"{ANY}a" * 50 + "b")
    assert not holds(VM, "KEY", "a" * 100_000, wanted)
    assert holds(VM, "KEY", "a" * 100_000 + "b", wanted)


@given(st.lists(st.text("ab", max_size=2), min_size=1, max_size=4), st.text("ab", max_size=6))
def test_such_variables_match_as_a_pattern_would(pieces, stored):
    expected = re.fullmatch(".*".join(pieces), stored) is not None
    assert holds(VM, "KEY", stored, Expand(ANY.join(pieces))) == expected


@pytest.mark.parametrize(
    "text",
    ["$A[B,C=" + " " * 200_000 + "x", "$A[B,C=" * 50_000, '$A[B,C="' * 50_000],
    ids=["spaces", "unclosed", "unclosed quotes"],
)
def test_variables_that_never_end(text):
    assert VirtualMachine(name="web", context={"KEY": Expand(text)}).context["KEY"].text == text


@pytest.mark.parametrize("unit", ["A", "A ", 'A="\\', "<A>", "<A><![CDATA[", "A=["])
def test_a_raw_template_that_never_ends(unit):
    assert ("PASSWORD", "x") in list(settings_in("PASSWORD=x\n" + unit * 100_000))
