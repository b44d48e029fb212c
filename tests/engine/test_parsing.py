from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from multidict import CIMultiDict

from cloudsync import InvalidSetting, RetryPolicy
from cloudsync.foundation.durations import to_seconds
from cloudsync.foundation.explanation import format_seconds
from cloudsync.foundation.pacing import backoff
from cloudsync.foundation.secrecy import names_a_secret
from cloudsync.foundation.text import printable, redact
from cloudsync.http.failures import retry_after

NOON = "Fri, 25 Dec 2026 12:00:00 GMT"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "17"}, 17),
        ({"retry-after": " 0.5 "}, 0.5),
        ({"Retry-After": "Fri, 25 Dec 2026 12:01:30 GMT", "Date": NOON}, 90),
        ({"Retry-After": "Friday, 25-Dec-26 12:01:30 GMT", "Date": NOON}, 90),
        ({"Retry-After": "Fri Dec 25 12:01:30 2026", "Date": NOON}, 90),
        ({"Retry-After": "Fri, 25 Dec 2026 11:00:00 GMT", "Date": NOON}, 0),
        ({"retry-after-ms": "1500"}, 1.5),
        ({"x-ms-retry-after-ms": "250"}, 0.25),
        ({"Retry-After": "3", "retry-after-ms": "1500"}, 3),
        ({"Retry-After": "soon", "retry-after-ms": "1500"}, 1.5),
        ({}, None),
        *(({"Retry-After": bad}, None) for bad in ("", "soon", "-5", "nan", "inf", "1e9", "²")),
        ({"Retry-After": "Fri, 99 Dec 2026 12:00:00 GMT"}, None),
        ({"retry-after-ms": "-1"}, None),
    ],
)
def test_retry_after(headers, seconds):
    assert retry_after(CIMultiDict(headers)) == seconds


def test_a_date_without_the_servers_clock_is_read_against_ours():
    hint = format_datetime(datetime.now(UTC) + timedelta(days=1), usegmt=True)
    assert retry_after({"Retry-After": hint}) == pytest.approx(86_400, abs=3600)


@given(st.text() | st.from_regex(r"\w{3}, \d+ (Jan|Dec) \d+ \d+:\d+:\d+ [+-]\d+", fullmatch=True))
def test_no_retry_after_can_raise_or_be_negative(text):
    assert (retry_after({"Retry-After": text, "Date": text[::-1]}) or 0) >= 0


@pytest.mark.parametrize(
    ("duration", "seconds"),
    [
        *[(90, 90), (0.5, 0.5), (timedelta(minutes=2), 120), ("45", 45), ("1h30m", 5400)],
        *[("2h", 7200), (" 1H 30 min ", 5400), ("250ms", 0.25), ("1.5d", 129_600)],
    ],
)
def test_durations(duration, seconds):
    assert to_seconds(duration) == seconds


@pytest.mark.parametrize("bad", [-1, True, float("nan"), "", "1h30", "soon", "-5s", "1w", [1]])
def test_bad_durations(bad):
    with pytest.raises(InvalidSetting, match="such as '1h30m'"):
        to_seconds(bad)


@pytest.mark.parametrize(
    ("seconds", "text"), [(0, "0 s"), (0.254, "0.25 s"), (59.7, "1 min"), (3895, "1 h 4 min")]
)
def test_times_for_people(seconds, text):
    assert format_seconds(seconds) == text


def test_backoff_doubles_with_jitter_up_to_its_cap():
    for failures, ceiling in [(1, 0.5), (2, 1), (6, 16), (7, 30), (10_000, 30)]:
        pauses = {backoff(RetryPolicy(), failures) for _ in range(50)}
        assert len(pauses) == 50
        assert ceiling / 2 <= min(pauses) <= max(pauses) <= ceiling


@pytest.mark.parametrize("bad", [0, -1, "5", True])
def test_a_policy_takes_only_positive_numbers(bad):
    with pytest.raises(InvalidSetting, match="max_backoff must be a positive number"):
        RetryPolicy(max_backoff=bad)


def test_text_cannot_drive_a_terminal_or_forge_a_line():
    assert printable("żółć \x1b[2J\nERROR") == r"żółć \x1b[2J\nERROR"


def test_a_short_secret_is_masked_only_as_a_word():
    assert redact("a bad a=long-secret!", ["a", "long-secret", ""]) == "*** bad ***=***!"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("bad: correct ... [X]", "bad: *** ... [X]"),
        ("correct, correct horse ...", "correct, *** ..."),
        ("correct horse battery ...", "*** ..."),
        ("a correct answer ...", "a correct answer ..."),
        ("correct", "correct"),
    ],
)
def test_the_beginning_of_a_secret_is_masked_where_a_text_was_cut(text, shown):
    assert redact(text, ["correct horse battery"]) == shown


def test_which_keys_name_a_secret():
    assert all(
        map(names_a_secret, ["db_pass", "adminPassword", "START_SCRIPT", "api-key", "TOKEN"])
    )
    assert not any(map(names_a_secret, ["description", "subscription", "bypass", "SSH_PUBLIC_KEY"]))


@pytest.mark.parametrize(
    "quoted",
    [
        r"p\"w<\u00e9 &-long",
        'p"w&lt;é &amp;-long',
        "p&quot;w&lt;é &amp;-long",
        r"p\&quot;w&lt;é &amp;-long",
        "p%22w%3C%C3%A9+%26-long",
        "cCJ3PMOpICYtbG9uZw==",
    ],
)
def test_a_secret_is_masked_as_a_request_would_have_spelled_it(quoted):
    assert redact(f"bad value {quoted}.", ['p"w<é &-long']) == "bad value ***."
