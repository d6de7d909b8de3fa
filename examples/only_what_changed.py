"""After a restart has rewritten some steps, redo an analysis only for the chunks that changed.

Each chunk is an item of a small life cycle. The catalog's checksums tell which ones changed, with
no array read, and a handler analyses those. If it is killed, it goes on where it was.

    python examples/only_what_changed.py
"""

import tempfile

import numpy as np

import empress
from empress.live.cycles import Event, LifeCycle, Move, Net, Subscription, Transition

CHUNKS = Net(
    "chunks",
    [
        Transition("analyse", takes={"stale": 1}, gives={"fresh": 1}),
        Transition("change", takes={"fresh": 1}, gives={"stale": 1}),
        Transition("change", takes={"stale": 1}, gives={"stale": 1}),
    ],
    created="stale",
)


def simulate(store: str, heated: int | None) -> None:
    with empress.create(store, run="plate", resume=heated is not None) as run:
        if heated is not None:
            run.rewind(2)
        for n in range(0 if heated is None else 2, 4):
            with run.step(n):
                for block in range(8):
                    values = np.random.default_rng([n, block]).random((16, 128))
                    values += block == heated
                    empress.write("heat", values, start=(16 * block, 0), shape=(128, 128))


def analyse(store: str, journal: str) -> None:
    cycle = LifeCycle(journal, CHUNKS)
    chunks = {f"{c.step} {c.start}": c for c in empress.open(store)["plate"].chunks("heat")}
    cycle.publish_all(
        Move("change" if cycle.marking(name).made else "create", name, detail={"sum": c.checksum})
        for name, c in chunks.items()
        if cycle.detail(name).get("sum") != c.checksum
    )

    def measure(event: Event) -> None:
        if event.item in chunks and "stale" in cycle.marking(event.item):  # it may come twice
            energy = np.square(chunks[event.item].read()).sum()
            cycle.publish("analyse", event.item, detail={"energy": energy})

    redone = Subscription(cycle, "energy", measure, transition=["create", "change"]).poll()
    total = sum(cycle.detail(name)["energy"] for name in chunks)
    print(f"analysed {redone} of {len(chunks)} chunks; the energy is {total:.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for heated in (None, 3):
            simulate(f"{folder}/out.empress", heated)
            analyse(f"{folder}/out.empress", f"{folder}/energy.cycle")
