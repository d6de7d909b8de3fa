"""Telling whether the process behind a job has died, where that can be known for certain."""

import os

import xxhash


def this_process() -> str:
    """Empty where the system does not say."""
    try:
        return f"{_machine()} {os.getpid()} {_started(os.getpid())}"
    except OSError:
        return ""


def has_died(process: str) -> bool:
    """False for a process on another machine, or from before a reboot, of which we know nothing."""
    try:
        machine, pid, started = process.split()
        if machine != _machine():
            return False
        try:
            os.kill(int(pid), 0)  # /proc may hide other users' processes, but this does not
        except ProcessLookupError:
            return True
        return _started(int(pid)) != started
    except (OSError, ValueError):
        return False


def _machine() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return xxhash.xxh3_64_hexdigest(f"{file.read()}{os.readlink('/proc/self/ns/pid')}".encode())


def _started(pid: int) -> str:
    """With its number, this names one process for ever. A zombie has none."""
    with open(f"/proc/{pid}/stat", errors="replace") as file:
        state, *fields = file.read().rpartition(")")[2].split()
    return "" if state == "Z" else fields[18]
