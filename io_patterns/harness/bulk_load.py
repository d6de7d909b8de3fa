"""Clients that read from a server without pause: `python -m ... URL TOKEN_FILE CLIENTS`."""

import os
import sys
import threading
import traceback
from pathlib import Path

from io_patterns.harness.serving import VAR, Served


def main(server: Served, clients: int) -> None:
    run, has_read = server.run(), threading.Semaphore(0)
    rows = run.variables[VAR].shape[0]

    def read_for_ever(row: int) -> None:
        try:
            while True:
                run.read(VAR, 0, row % rows)
                has_read.release()
        except Exception:
            traceback.print_exc()
            os._exit(1)

    for client in range(clients):
        threading.Thread(target=read_for_ever, args=(client,)).start()
    for _ in range(clients):
        has_read.acquire()
    print("saturated", flush=True)


if __name__ == "__main__":
    main(Served(sys.argv[1], Path(sys.argv[2])), int(sys.argv[3]))
