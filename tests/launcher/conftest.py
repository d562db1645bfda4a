import pytest

from benchmarks import two_hosts
from tests.launcher.mpis import MPI


@pytest.fixture(params=["installed", pytest.param("other", marks=pytest.mark.slow)])
def mpi(request):
    """This environment's MPI, and that of the environment which KELPDIST_OTHER_MPI_PYTHON is in."""
    return MPI.find(request.param)


@pytest.fixture
def installed_mpi():
    return MPI.find("installed")


@pytest.fixture
def hosts(tmp_path):
    """Two network namespaces. The file ``hosts`` gives the first two ranks, and the second one."""
    if reason := two_hosts.obstacle():
        pytest.skip(reason)
    with two_hosts.TwoHosts() as made:
        first, second = made.names
        (tmp_path / "hosts").write_bytes(f"# two\r\n{first}:2\r\n{second} slots=1\r\n".encode())
        yield made
