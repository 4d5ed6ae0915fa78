import asyncio

from subduct.server.base.deadlines import Deadlines


async def test_each_item_falls_due_once_and_not_before_its_own_delay():
    loop, due = asyncio.get_running_loop(), asyncio.Queue()
    deadlines = Deadlines(lambda item: due.put_nowait((item, loop.time())))
    earliest = {}
    for item, delay_s in ("long", 60), ("cancelled", 0.02), ("first", 0.02), ("second", 0.02):
        earliest[item] = loop.time() + delay_s
        deadlines.start(item, delay_s)
        if item == "cancelled":
            deadlines.cancel(item)
        await asyncio.sleep(0.005)
    fallen = dict([await due.get(), await due.get()])
    assert list(fallen) == ["first", "second"] and due.empty()
    assert all(at >= earliest[item] for item, at in fallen.items())


async def test_an_item_can_start_again_when_it_falls_due_and_after_all_have():
    due = asyncio.Queue()

    def on_due(number):
        due.put_nowait(number)
        if number < 3:
            deadlines.start(number + 1, 0.001)

    deadlines = Deadlines(on_due)
    for _ in range(2):
        deadlines.start(1, 0.001)
        assert [await due.get() for _ in range(3)] == [1, 2, 3]
