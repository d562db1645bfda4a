"""Jobs over TCP between two hosts, which are network namespaces."""

import json
import subprocess

import pytest

from benchmarks import two_hosts
from benchmarks.contenders import CONTENDERS
from benchmarks.team import Settings, Team
from tests.launcher.mpis import fingerprint, losses, saved_steps, train
from tests.support import breakdowns, jobs


def launch(mpi, hosts, flags, *arguments):
    return [*hosts.on(0), *mpi.launch(["--ssh", hosts.ssh, *flags], *arguments)]


@pytest.mark.slow
def test_two_hosts_give_the_one_process_result(mpi, hosts, tmp_path):
    alone = mpi.run(["python", *train("--epochs", 2, "--out", "alone")], tmp_path)
    command = train("--epochs", 2, "--out", "it's a $run")
    done = mpi.run(launch(mpi, hosts, ["--hostfile", "hosts"], *command), tmp_path)
    assert fingerprint(done) == fingerprint(alone)
    assert losses(tmp_path / "it's a $run") == losses(tmp_path / "alone")
    # Each of the 28 steps has 1.2 MB of gradients.
    assert hosts.bytes_sent(1) > 28 * 600_000
    jobs.wait_until(lambda: not hosts.processes(), timeout=30)


@pytest.mark.slow
def test_ranks_land_on_their_hosts_and_devices(mpi, hosts, tmp_path):
    first, second = hosts.names
    (tmp_path / "devices").write_text(f"{second}:3,1\n{first}:2\n")
    source = """
        import json, os, socket, kelpdist as kd
        mine = [socket.gethostname(), os.environ["KELPDIST_DEVICE"], os.environ["NOTE"]]
        kd.print(json.dumps(kd.comm.world().all_gather_object(mine)))
    """
    flags = ["--resource-info", "devices", "--env", "NOTE=a 'b' $c"]
    done = mpi.run(launch(mpi, hosts, flags, *jobs.script(source, tmp_path)), tmp_path)
    places = [(second, 3), (second, 1), (first, 2)]
    assert json.loads(done.stdout) == [[host, f"opencl:{k}", "a 'b' $c"] for host, k in places]


@pytest.mark.slow
def test_cutting_the_link_ends_the_job_on_both_hosts(mpi, hosts, tmp_path):
    command = train("--epochs", 10000, "--out", "run", "--timeout", 8)
    job = mpi.start(launch(mpi, hosts, ["--hostfile", "hosts"], *command), tmp_path)
    jobs.wait_until(lambda: saved_steps(tmp_path / "run"), job)
    hosts.cut()
    done = jobs.finish(job, timeout=60)
    assert done.returncode == 1, done.stderr
    assert "has waited 8 s for rank 2" in done.stderr and "past the time-out" in done.stderr

    def programs():
        listed = ["ps", "-o", "comm=", "-p", ",".join(map(str, [1, *hosts.processes()]))]
        return set(subprocess.run(listed, capture_output=True, text=True).stdout.split()[1:])

    jobs.wait_until(lambda: "python" not in programs(), timeout=30)
    if "prted" in programs():  # Open MPI's idle daemon waits to hear from mpirun.
        hosts.mend()
    jobs.wait_until(lambda: not hosts.processes(), timeout=90)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_first", "is_silent"),
    [(False, False), (True, False), (False, True)],
    ids=["a crash", "rank 0's host", "a power cut"],
)
def test_a_job_that_loses_a_host_ends_with_the_same_bits(mpi, hosts, tmp_path, is_first, is_silent):
    whole = mpi.run(["python", *train("--epochs", 20, "--out", "whole")], tmp_path)
    command = train("--epochs", 20, "--out", "run", "--timeout", 15, "--checkpoint-every", 5)
    done = breakdowns.lose_a_host(command, tmp_path, mpi, hosts, is_first, is_silent)
    assert fingerprint(done) == fingerprint(whole)
    assert losses(tmp_path / "run") == losses(tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["kelpdist", "ddp"])
def test_the_race_sends_its_gradients_over_the_link(name):
    if reason := two_hosts.obstacle() or CONTENDERS[name].missing():
        pytest.skip(reason)
    with Team(CONTENDERS[name], "autoencoder", Settings(ranks=2, link=1000)) as team:
        assert len(team.ask("check", 5)) == 2
        assert all(team.hosts.bytes_sent(host) > 5 * 1_200_000 for host in (0, 1))
