import asyncio

from empress.remote.scheduler import Scheduler


def order_of(kinds, slots=1, cancelled=(), **options):
    """The order in which requests that all arrive at once begin: p is premium, c commodity."""
    begun = []

    async def request(scheduler, kind):
        async with scheduler.turn(premium=kind == "p"):
            begun.append(kind)
            await asyncio.sleep(0)
            await asyncio.sleep(0)

    async def main():
        scheduler = Scheduler(slots, **options)
        tasks = [asyncio.create_task(request(scheduler, kind)) for kind in kinds]
        await asyncio.sleep(0)
        for number in cancelled:
            tasks[number].cancel()
        await asyncio.wait(tasks)

    asyncio.run(main())
    return "".join(begun)


def test_premium_requests_go_first():
    assert order_of("cccpp") == "cppcc"


def test_commodity_requests_never_starve():
    assert order_of("ccc" + "p" * 10) == "cppppcppppcpp"


def test_commodity_requests_leave_a_slot_free():
    assert order_of("cccp", slots=2) == "cpcc"


def test_first_come_keeps_the_order():
    assert order_of("cccpcp", slots=2, premium_first=False) == "cccpcp"


def test_a_cancelled_request_frees_its_place():
    assert order_of("cpcpc", cancelled=[0, 1]) == "cpcc"
