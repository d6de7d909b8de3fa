"""A loopback proxy that acts as a long link: `python -m ... PORT ROUND_TRIP_S WINDOW_BYTES`.

Bytes arrive half a round trip late, and hold their place in the window for a whole one.
"""

import asyncio
import contextlib
import sys
from asyncio import StreamReader, StreamWriter

_PACKET_BYTES = 2**16


async def _carry(
    source: StreamReader, sink: StreamWriter, round_trip_s: float, window_bytes: int
) -> None:
    later = asyncio.get_running_loop().call_later
    has_room, room_bytes = asyncio.Event(), window_bytes

    def acknowledge(size_bytes: int) -> None:
        nonlocal room_bytes
        room_bytes += size_bytes
        has_room.set()

    with contextlib.suppress(OSError):
        while data := await source.read(min(_PACKET_BYTES, room_bytes)):
            later(round_trip_s / 2, sink.write, data)
            later(round_trip_s, acknowledge, len(data))
            if not (room_bytes := room_bytes - len(data)):
                has_room.clear()
                await has_room.wait()
    later(round_trip_s, sink.close)


async def main(port: int, round_trip_s: float, window_bytes: int) -> None:
    async def join(asked: StreamReader, to_client: StreamWriter) -> None:
        answered, to_server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(
            _carry(asked, to_server, round_trip_s, window_bytes),
            _carry(answered, to_client, round_trip_s, window_bytes),
        )

    server = await asyncio.start_server(join, "127.0.0.1", 0)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])))
