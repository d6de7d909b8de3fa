"""A stream of frames as a reply, with heartbeats whenever it is silent."""

import asyncio
from collections.abc import AsyncGenerator, Callable

from empress.remote.door import Reply
from empress.remote.messages import BINARY
from empress.remote.watches.frames import BEAT_S, Beat, Frame, framed

_FASTEST_BEAT_S = 0.05


def reply(
    frames: AsyncGenerator[Frame, None], beat_s: float, is_alive: Callable[[], bool] = lambda: True
) -> Reply:
    """A heartbeat says that silence means no news. Unless `is_alive`, the stream stops instead."""
    beat_s = max(beat_s, _FASTEST_BEAT_S) if beat_s < BEAT_S else BEAT_S
    return Reply(BINARY, [], _with_beats(frames, beat_s, is_alive))


async def _with_beats(
    frames: AsyncGenerator[Frame, None], beat_s: float, is_alive: Callable[[], bool]
) -> AsyncGenerator[bytes, None]:
    coming = asyncio.ensure_future(anext(frames, None))
    try:
        while True:
            if not (await asyncio.wait([coming], timeout=beat_s))[0]:
                if not is_alive():
                    return
                yield framed(Beat())
            elif (frame := coming.result()) is None:
                return
            else:
                yield framed(frame)
                coming = asyncio.ensure_future(anext(frames, None))
    finally:
        coming.cancel()
        await asyncio.gather(coming, return_exceptions=True)
        await frames.aclose()
