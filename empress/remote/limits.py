"""What the service allows, set well above what analysts really ask."""

import os
from dataclasses import dataclass, field


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Limits:
    request_bytes: int = 2**20
    result_bytes: int = 256 * 2**20
    memory_bytes: int = 4 * 2**30  # of each process that answers queries
    query_s: float = 60.0
    stall_s: float = 20.0  # for a client that sends, or takes, nothing
    running: int = field(default_factory=lambda: min(4, max(2, _cores())))  # a login node is shared
    workers: int = 12  # including those that wait for a client to take a long answer
    requests: int = 128
    watches: int = 256
    connections: int = 512
    premium_first: bool = True
