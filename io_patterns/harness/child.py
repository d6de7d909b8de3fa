"""Running a fresh Python process."""

import os
import subprocess
import sys

_LAUNCHERS = ("PMI", "OMPI_", "HYDRA_", "SLURM_", "PALS_")


def python(*arguments: object) -> str:
    """Its output. The child is not told of any launcher, or it would try to join this job."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_LAUNCHERS) or name.startswith(("OMPI_MCA_btl", "OMPI_ALLOW"))
    }
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, env=environment, text=True)
