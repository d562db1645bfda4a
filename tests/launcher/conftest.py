import pytest

from tests.launcher.mpis import MPI


@pytest.fixture(params=["installed", pytest.param("other", marks=pytest.mark.slow)])
def mpi(request):
    """This environment's MPI, and that of the environment which KELPDIST_OTHER_MPI_PYTHON is in."""
    return MPI.find(request.param)


@pytest.fixture
def installed_mpi():
    return MPI.find("installed")
