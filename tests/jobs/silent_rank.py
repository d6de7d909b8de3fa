"""A job in which one rank falls silent at a chosen point. Each rank notes what it was told.

Rank 0 is the coordinator and rank 3 a sub-coordinator. Ranks 0 and 2 host the servers, unless
rank 5 is a dedicated one.
"""

import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path

from mpi4py import MPI
from msgspec.structs import replace

import empress
from empress.comm import parting
from empress.server.member import Member
from empress.storage import disk
from empress.tx.protocol import Yes

CLIENTS = 5
TIMEOUT_S = 4
SERIALS = {"step": 2, "close": 4}

victim, fate, point, call, *flags = sys.argv[1:]
rank = MPI.COMM_WORLD.rank
survivors = set(range(CLIENTS)) - {int(victim)}
parting.LEAST_PATIENCE_S = 0
is_due = False


def strike(here):
    global is_due
    if is_due and here == point and rank == int(victim):
        is_due = False
        if fate != "slow":
            time.sleep(0.1)  # for what it has sent to leave
            os.kill(os.getpid(), signal.SIGSTOP if fate == "stopped" else signal.SIGKILL)
        told = "1" if call == "step" else "close"
        while not all(Path(f"told-{told}-{other}").exists() for other in survivors):
            time.sleep(0.01)


def begin(member, begin=Member._begin):
    """The short timeout holds only once the fault is due, so that a busy machine does no harm."""
    global is_due
    if member.serial == SERIALS[call]:
        is_due = True
        member.plan = replace(member.plan, timeout_s=TIMEOUT_S)
        strike("before-rows")
    elif fate == "slow":
        member.plan = replace(member.plan, timeout_s=60)
    return begin(member)


def send(member, to, message, serial=None, send=Member._send):
    send(member, to, message, serial)
    if isinstance(message, Yes):
        strike("after-vote")


def link(*paths, link=disk.link):
    strike("before-link")
    linked = link(*paths)
    strike("after-link")
    return linked


Member._begin, Member._send, disk.link = begin, send, link


@contextlib.contextmanager
def noting(name):
    told = "ok"
    try:
        yield
    except empress.AbortedError as error:
        told = [list(error.ranks), str(error)]
        if "uncaught" in flags:
            raise
    finally:
        Path(f"told-{name}-{rank}").write_text(json.dumps(told))


def simulate(comm, servers):
    options = {"servers": servers, "group_size": 3, "background": "background" in flags}
    with empress.create("out.empress", comm=comm, timeout=60, **options) as run:
        for n in range(3):
            with noting(n):
                with run.step(n):
                    empress.write("x", [float(n)], start=(rank,), shape=(CLIENTS,))
                run.wait()
        with noting("close"):
            run.close()


if MPI.COMM_WORLD.size == CLIENTS:
    simulate(MPI.COMM_WORLD, 2)
else:
    with empress.dedicated_servers(MPI.COMM_WORLD, 1) as pool:
        if pool.comm is not None:
            simulate(pool.comm, pool)
