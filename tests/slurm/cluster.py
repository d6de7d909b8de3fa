"""A user's view of the test cluster."""

import functools
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

import empress
from tests.jobs.launch import ROOT, launch, output_of

SCRIPT = ROOT / "slurm/test-cluster.sh"
SMALL = "--cells", 16, "--steps", 3

_ENVIRONMENT = {
    "SBATCH_ACCOUNT": "test",
    "SBATCH_PARTITION": "test",
    # Open MPI leaves out the loopback interface, and the nodes have no other.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,sm,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
}
_PATIENCE_S = 150


@functools.cache
def right_flag():
    plugin = output_of(launch(sys.executable, "-m", "empress", "doctor", "--srun-mpi", cwd=ROOT))
    return f"--mpi={plugin.strip()}"


@dataclass
class Cluster:
    folder: str
    cwd: Path

    @property
    def store(self):
        return self.cwd / "hot_spots.empress"

    def run(self, *command, **env):
        command = SCRIPT, "exec", self.folder, *command
        return launch(*command, cwd=self.cwd, env=_ENVIRONMENT | env, timeout_s=_PATIENCE_S)

    def submit(self, name, *arguments, options=(), **env):
        command = "sbatch", "--parsable", *options, f"slurm/{name}.sbatch", *arguments
        return output_of(self.run(*command, **env)).strip()

    def show(self, job, field="%T"):
        """A field of the job, or of each member of an array."""
        return output_of(
            self.run("squeue", "-h", "-r", "-t", "all", "-j", job, "-o", field)
        ).split()

    def wait_until(self, condition):
        deadline = time.monotonic() + _PATIENCE_S
        while not condition():
            if time.monotonic() > deadline:
                pytest.fail(f"gave up waiting; the jobs printed:\n{self.printed()}")
            time.sleep(0.3)

    def finish(self, job, state="COMPLETED"):
        self.wait_until(lambda: {"PENDING", "RUNNING", "COMPLETING"}.isdisjoint(self.show(job)))
        assert set(self.show(job)) == {state}, self.printed()

    def printed(self):
        return "".join(path.read_text() for path in sorted(self.cwd.glob("*.out")))

    def runs(self):
        return {row.run: row for row in empress.open(self.store).runs()}

    def has_a_step(self, run):
        try:
            return empress.open(self.store)[run].last_step is not None
        except empress.EmpressError:  # the job has yet to make it
            return False

    def release(self, job):
        """Slurm holds a requeued job back for two minutes."""
        self.wait_until(lambda: self.show(job) != ["RUNNING"])
        self.wait_until(lambda: self.show(job) != ["COMPLETING"])
        assert self.show(job) == ["PENDING"], self.printed()
        time.sleep(2)  # a node refuses a job id in the second in which it last ended
        output_of(self.run("scontrol", "update", f"JobId={job}", "StartTime=now"))
