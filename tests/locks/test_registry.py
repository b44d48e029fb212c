"""Order, fairness and timing, in virtual time."""

import asyncio

import anyio
import pytest

from cloudsync import DeadlineExceeded, InvalidSetting, LockOrderError, LockRegistry, Runtime
from tests.locks.support import churn, use
from tests.support import now


async def test_exclusive_holders_take_turns_in_order_of_arrival(locks):
    assert await asyncio.gather(*(use(locks, "a", lasting=10) for _ in range(3))) == [0, 10, 20]


async def test_sharers_overlap_and_exclude_a_writer(locks):
    readers = [use(locks, shared=["a"], lasting=lasting) for lasting in (10, 20)]
    assert await asyncio.gather(*readers, use(locks, "a", at=1)) == [0, 0, 20]


async def test_opposite_orders_do_not_deadlock(locks):
    both = use(locks, "nsg", "vnet", "subnet", lasting=5), use(locks, "nsg", "subnet", "vnet")
    assert await asyncio.gather(*both) == [0, 5]


async def test_a_key_named_twice_is_held_once_and_exclusively(locks):
    both = use(locks, "a", "a", shared=["a"], lasting=5), use(locks, shared=["a"])
    assert await asyncio.gather(*both) == [0, 5]


async def test_arrival_decides_between_claims_that_wait_at_different_keys(locks):
    granted = await asyncio.gather(
        use(locks, "a", "b", lasting=10),
        use(locks, "b", "c", at=1, lasting=10),
        use(locks, "a", "c", at=2, lasting=10),
    )
    assert granted == [0, 10, 20]


async def test_a_bystander_does_not_queue_behind_a_request_for_a_long_held_key(locks):
    granted = await asyncio.gather(
        use(locks, "b", lasting=600), use(locks, "a", "b", at=1), use(locks, "a", at=2, lasting=3)
    )
    assert granted == [0, 600, 2]


async def test_nor_if_the_long_holder_overtook_that_request(locks):
    *_, wide, bystander = await asyncio.gather(
        use(locks, "a", lasting=3),
        use(locks, "b", at=2, lasting=600),
        use(locks, "a", "b", at=1),
        use(locks, "a", at=4),
    )
    assert (wide, bystander) == (602, 5)  # It had waited 2 s, so it reserves for 2 s.


async def test_nor_if_many_such_requests_wait(locks):
    *_, bystander = await asyncio.gather(
        use(locks, "a", lasting=3),
        use(locks, "b", at=2, lasting=600),
        *(use(locks, "a", "b", at=1) for _ in range(20)),
        use(locks, "a", at=4),
    )
    assert bystander == 5


@pytest.mark.parametrize("lasting", [0.2, 10, 600])
async def test_a_wide_request_is_not_starved_by_keys_that_are_never_free_together(locks, lasting):
    *_, wide = await asyncio.gather(
        churn(locks, "a", lasting=lasting, until=12 * lasting),
        churn(locks, "b", at=lasting / 2, lasting=lasting, until=12 * lasting),
        use(locks, "a", "b", at=lasting * 0.9),
    )
    assert wide <= 4 * lasting


async def test_a_writer_is_not_starved_by_overlapping_readers(locks):
    readers = [churn(locks, shared=["a"], at=at, lasting=10, until=500) for at in (0, 3, 6)]
    *_, writer = await asyncio.gather(*readers, use(locks, "a", at=7))
    assert writer <= 30


async def test_a_wide_request_is_not_starved_by_nested_holds(locks):
    async def nest(key, at):
        await asyncio.sleep(at)
        while now() < 500:
            async with locks.hold(key):
                await asyncio.sleep(9)
                await use(locks, "z", lasting=1)

    *_, wide = await asyncio.gather(nest("a", 0), nest("b", 5), use(locks, "a", "b", "z", at=6))
    assert wide <= 40


async def test_a_nested_hold_passes_a_reservation_that_waits_on_it_through_another(locks):
    async def nest(outer, inner, at, pause):
        await asyncio.sleep(at)
        async with locks.hold(outer):
            return await use(locks, inner, at=pause)

    *_, wide, last, first = await asyncio.gather(
        use(locks, "a", lasting=100),
        use(locks, "a", "b", "z", at=1),  # Reserves from 100, waiting for b.
        nest("b", "m", at=2, pause=108),
        nest("m", "z", at=3, pause=102),
    )
    assert (first, last, wide) == (110, 110, 110)


async def test_a_timeout_names_the_key_and_its_holder(locks):
    holder = asyncio.create_task(use(locks, "vnet", lasting=60), name="gateway")
    with pytest.raises(DeadlineExceeded) as caught:
        await use(locks, "nic", "vnet", at=1, timeout="30s")
    assert now() == 31
    assert isinstance(caught.value, TimeoutError)
    assert "waiting 30 s for the lock on 'vnet'" in str(caught.value)
    assert "in task gateway" in str(caught.value)
    await holder


async def test_a_zero_timeout_takes_only_what_is_free(locks):
    holder = asyncio.create_task(use(locks, "a", lasting=5, timeout=0))
    with pytest.raises(DeadlineExceeded):
        await use(locks, "a", at=1, timeout=0)
    assert await holder == 0


async def test_the_timeout_does_not_cover_the_block(locks):
    assert await use(locks, "a", lasting=60, timeout=1) == 0


async def test_a_waiter_cancelled_at_the_moment_of_its_grant_passes_the_key_on(locks):
    unlucky = asyncio.create_task(use(locks, "a", at=1, lasting=100))
    next_in_line = asyncio.create_task(use(locks, "a", at=2))
    await use(locks, "a", lasting=5)
    unlucky.cancel()
    assert await next_in_line == 5
    assert unlucky.cancelled()


async def test_anyio_cancellation_frees_held_and_awaited_keys(locks):
    with anyio.move_on_after(5) as scope:
        async with anyio.create_task_group() as group:
            for _ in range(3):
                group.start_soon(lambda: use(locks, "a", "b", lasting=100))
    assert scope.cancelled_caught
    assert await use(locks, "a", "b") == 5


async def test_an_error_in_the_block_frees_the_keys(locks):
    with pytest.raises(KeyError):
        async with locks.hold("a"):
            raise KeyError
    assert await use(locks, "a", timeout=0) == 0


@pytest.mark.parametrize(
    ("inner", "message"),
    [
        ({"keys": ["m"]}, "'m' is already held"),
        ({"shared": ["m"]}, "'m' is already held"),
        ({"keys": ["a", "z"]}, "cannot take 'a' inside .* holds 'm'"),
    ],
)
@pytest.mark.parametrize("in_a_task", [False, True])
async def test_nesting_that_could_deadlock_raises(locks, inner, message, in_a_task):
    async with locks.hold("m"):
        nested = use(locks, *inner.get("keys", ()), shared=inner.get("shared", ()))
        with pytest.raises(LockOrderError, match=message):
            await (asyncio.create_task(nested) if in_a_task else nested)


async def test_a_task_that_outlives_a_hold_is_no_longer_inside_it(locks):
    async with locks.hold("m"):
        later = asyncio.create_task(use(locks, "a", "m", at=5))
    assert await later == 5


async def test_explain_shows_holders_and_waiters(locks):
    runtime = Runtime(locks=locks)
    tasks = [asyncio.create_task(use(locks, "a", lasting=90), name=name) for name in ("one", "two")]
    await asyncio.sleep(75)
    assert str(runtime.explain()).splitlines() == [
        "hold('a') in task one: running for 1 min 15 s; holds 'a'",
        "hold('a') in task two: waiting 1 min 15 s for the lock on 'a', "
        "behind [hold('a') in task one: running for 1 min 15 s]",
    ]
    await asyncio.gather(*tasks)
    assert str(runtime.explain()) == "Nothing is in progress."


async def test_a_long_wait_logs_its_reason(locks, caplog):
    caplog.set_level("INFO", "cloudsync")
    await asyncio.gather(use(locks, "a", lasting=70), use(locks, "a"))
    (line,) = caplog.messages
    assert "waiting 1 min for the lock on 'a', behind [hold('a')" in line


async def test_explain_follows_a_long_chain_to_its_root(locks):
    async def link(n):
        async with locks.hold(f"k{n}"):
            await use(locks, f"k{n + 1}", at=1, lasting=10 * (n == 7))

    links = [asyncio.create_task(link(n), name=f"t{n}") for n in range(8)]
    await asyncio.sleep(5)
    longest = max(str(Runtime(locks=locks).explain()).splitlines(), key=len)
    assert longest.startswith("hold('k1') in task t0")
    assert longest.rstrip("]").endswith("around [hold('k8') in task t7: running for 4 s")
    await asyncio.gather(*links)


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        ([""], {}, "not empty"),
        ([["a", "b"]], {}, "must be a string"),
        ([], {"shared": "abc"}, r"write shared=\['abc'\]"),
        (["a"], {"timeout": -1}, "not negative"),
    ],
)
def test_bad_arguments_are_refused(keys, options, message):
    with pytest.raises(InvalidSetting, match=message):
        LockRegistry().hold(*keys, **options)
