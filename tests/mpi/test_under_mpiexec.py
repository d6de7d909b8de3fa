import sys

from tests.jobs.launch import ROOT, launch, output_of


def test_the_rest_of_this_folder_passes_on_five_ranks():
    suite = "-m", "pytest", "--with-mpi", "-p", "no:cacheprovider", "-q", "tests/mpi"
    output_of(launch(sys.executable, *suite, cwd=ROOT, ranks=5, timeout_s=170))
