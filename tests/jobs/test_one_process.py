import pytest

from tests.jobs.launch import output_of, script

ALONE = """
    import empress

    with empress.create("out.empress") as run:
        with run.step(0):
            empress.tag("hot", True, on=empress.write("x", [1.0, 5.0]))
        print(run.chunks("x", where="tag.hot")["max"], run.read("x", collective=True))
"""
NO_MPI = {"MPI4PY_LIBMPI": "no-such-library.so"}


@pytest.mark.parametrize("env", [{}, NO_MPI], ids=["with MPI", "without MPI"])
def test_a_script_needs_no_launcher(tmp_path, env):
    assert output_of(script(ALONE, cwd=tmp_path, env=env)) == "[5.] [1. 5.]\n"


def test_launched_ranks_without_mpi_do_not_each_write_alone(tmp_path, path):
    job = script(ALONE, cwd=tmp_path, ranks=2, env=NO_MPI)
    assert job.returncode != 0
    assert "mpi4py finds no MPI" in job.stdout
    assert not path.exists()
