"""`empress serve` as a process of its own, on a free loopback port."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import httpx

import empress


class Server:
    """Everything that it says on standard error goes to the file `log`."""

    def __init__(self, store: Path, folder: Path, *options: Any) -> None:
        self.store, self.token_file, self.log = store, folder / "token", folder / "log"
        command = [sys.executable, "-m", "empress", "serve", store, "--token-file", self.token_file]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*map(str, command), *map(str, options)],
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.greeting = self.process.stdout.readline()
        if not self.greeting:
            self.stop()
            raise RuntimeError(f"the server did not start: {self.log.read_text()}")
        self.url = self.greeting.split()[-1]
        self.port = int(self.url.rpartition(":")[2])
        self.token = self.token_file.read_text().strip()
        self.headers = {"authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(
            base_url=self.url, headers=self.headers, trust_env=False, timeout=60, verify=False
        )

    def open(self, **options: Any) -> Any:
        return empress.open(self.url, token=self.token, **options)

    def stop(self) -> None:
        if hasattr(self, "http"):
            self.http.close()
        self.process.terminate()
        try:
            self.process.wait(20)
        finally:
            self.process.kill()
            self.process.stdout.close()
