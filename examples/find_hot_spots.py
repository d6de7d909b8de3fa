"""Find the hot cells in the output of hot_spots.py: by asking first, and by reading everything.

python examples/find_hot_spots.py hot_spots.empress
"""

import sys
import time

import numpy as np

import empress

HOT_K = 700


def ask_then_read(run):
    hits = run.chunks("temperature", where="max > $x", params={"x": HOT_K})
    for chunk in hits:
        yield chunk.step, chunk.start, chunk.read()


def read_everything(run):
    for step in run.steps()["step"]:
        yield step, (0, 0, 0), run.read("temperature", step=step)


def search(arrays):
    """Every hot cell as (step, x, y, z, value), the bytes of data read, and the seconds taken."""
    found, size_bytes, began_s = [], 0, time.perf_counter()
    for step, start, values in arrays(empress.open(sys.argv[1])["drift"]):
        hot = np.flatnonzero(values > HOT_K)
        index = np.transpose(np.unravel_index(hot, values.shape)) + start
        found.append(np.column_stack([np.full(len(hot), step), index, values.flat[hot]]))
        size_bytes += values.nbytes
    took_s = time.perf_counter() - began_s
    return np.unique(np.concatenate(found), axis=0), size_bytes, took_s


run = empress.open(sys.argv[1])["drift"]
print("\nThe tagged peak moves with the wind:")
for tag in run.tags("peak", steps=slice(0, None, 3)):
    print(f"  step {tag.step}: {tag.value:4.0f} K at {tag.start}")
print(f"\nchunks where max > {HOT_K}")
print(run.chunks("temperature", where=f"max > {HOT_K}"))

cells, few_bytes, short_s = search(ask_then_read)
expected, all_bytes, long_s = search(read_everything)
if not np.array_equal(cells, expected):
    sys.exit("The query and the full read disagree.")

print(f"\nThe hits hold the same {len(cells):,} hot cells as a full read.")
print(f"  read everything  {all_bytes / 1e6:6.1f} MB  {long_s * 1e3:6.1f} ms")
print(f"  ask, then read   {few_bytes / 1e6:6.1f} MB  {short_s * 1e3:6.1f} ms")
print(f"  saved            {1 - few_bytes / all_bytes:9.0%}  {1 - short_s / long_s:9.0%}")
