"""What a relay asks of its parent, as its readers come and go."""

import asyncio

from empress.remote.relay.feed import Reader
from empress.remote.relay.profiles import Predicates
from empress.remote.relay.topic import Topic
from empress.remote.watches.client import profile_of
from empress.remote.watches.frames import Beat


def above(bound):
    return profile_of(f"chunks where max > {bound}", None, "blast")


def test_one_stream_goes_up_and_it_is_as_wide_as_the_readers_who_are_there():
    streams = []

    async def upstream(asking):
        streams.append(key := asking().profile.key())
        try:
            yield Beat()
            await asyncio.Event().wait()
        finally:
            streams.remove(key)

    async def scenario():
        topic, readers = Topic(Predicates(), upstream, 2**20), {}

        def join(bound):
            readers[bound] = asyncio.ensure_future(
                anext(topic.frames(Reader(above(bound), {}, {})))
            )

        async def settles_on(*bounds):
            async with asyncio.timeout(30):
                while streams != [above(bound).key() for bound in bounds]:
                    await asyncio.sleep(0.1)
                    topic.tidy()

        join(900)
        join(950)
        await settles_on(900)
        join(100)
        await settles_on(100)
        readers[100].cancel()
        await settles_on(900)
        readers[900].cancel()
        readers[950].cancel()
        await settles_on()
        assert not topic.tidy()

    asyncio.run(scenario())
