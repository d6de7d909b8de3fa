#!/bin/sh
# Simulate on 4 ranks, then search the output. The store is made anew each time.
set -eu
examples=$(dirname "$0")
store=hot_spots.empress

rm -rf "$store"
mpiexec -n 4 python "$examples/hot_spots.py" "$store"
python "$examples/find_hot_spots.py" "$store"
