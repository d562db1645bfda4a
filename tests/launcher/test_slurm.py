"""launch/slurm.sh under a real SLURM of one node, which lives in a network namespace of its own."""

import os
import re
import shutil
import subprocess
import time

import pytest

from benchmarks import two_hosts
from tests.launcher.mpis import TRAIN, saved_steps
from tests.support import jobs

pytestmark = pytest.mark.very_slow

CONFIGURATION = """\
ClusterName=test
SlurmctldHost={node}
SlurmUser=root
AuthInfo=socket={folder}/munge,cred_expire=5
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SelectType=select/cons_tres
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmctldParameters=preempt_send_user_signal
NodeName={node} CPUs=2
PartitionName=low Nodes=ALL Default=YES PriorityTier=1 GraceTime=60
PartitionName=high Nodes=ALL PriorityTier=2
"""


@pytest.fixture
def slurm(mpi, tmp_path, tmp_path_factory):
    """Runs one of SLURM's commands."""
    if not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))):
        pytest.skip("SLURM is not installed")
    if reason := two_hosts.obstacle():
        pytest.skip(reason)
    folder, daemons = tmp_path_factory.mktemp("slurm"), []
    (folder / "key").write_bytes(os.urandom(64))
    (folder / "key").chmod(0o600)
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    settings = {"SLURM_CONF": str(folder / "slurm.conf")}
    with two_hosts.TwoHosts() as hosts, (folder / "log").open("w") as log:

        def start(*command):
            line, env = [*hosts.on(0), *command], {**os.environ, **settings}
            daemons.append(subprocess.Popen(line, cwd=folder, env=env, stdout=log, stderr=log))

        (folder / "slurm.conf").write_text(CONFIGURATION.format(node=hosts.names[0], folder=folder))
        files = {"socket": "munge", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        start("munged", "-Ff", *(f"--{flag}={folder / name}" for flag, name in files.items()))
        jobs.wait_until((folder / "munge").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        yield lambda *command: mpi.run([*hosts.on(0), *command], tmp_path, **settings).stdout
    for daemon in daemons:  # They have ended with their host.
        daemon.wait(30)


def test_srun_by_itself_and_with_a_shell(slurm, mpi, tmp_path):
    (tmp_path / "size.py").write_text("import kelpdist as kd; kd.print('ranks:', kd.size())")
    commands = "timeout 15 python size.py; timeout 20 python -m kelpdist launch -- python size.py"
    (tmp_path / "shell.sh").write_text(f"({commands}) > said 2>&1 < /dev/null; exit")
    # Only the shell that has the terminal reads the commands.
    shell = ["timeout", "40", "srun", "-n", "2", "--pty", "bash", "--rcfile", "shell.sh"]
    slurm(mpi.python, "-c", f"import pty; pty.spawn({shell})")
    assert (tmp_path / "said").read_text() == "ranks: 1\nranks: 2\n"
    if not jobs.is_open_mpi():
        assert slurm("srun", "-K", "--mpi=pmi2", "-n", 2, "python", "size.py") == "ranks: 2\n"


def test_a_job_outlasts_pre_emption_and_its_time_limit(slurm, tmp_path):
    script, flags = jobs.ROOT / "launch/slurm.sh", [*TRAIN, "--epochs", 10000]
    job = slurm("sbatch", "--parsable", "--ntasks", 2, "--output", "log", script, *flags).strip()
    run = tmp_path / f"runs/slurm-{job}"

    def wait_for(text, times):
        deadline = time.monotonic() + 100
        while (log := (tmp_path / "log").read_text()).count(text) < times:
            assert time.monotonic() < deadline, log + slurm("scontrol", "show", "job", job)
            time.sleep(0.2)

    jobs.wait_until(lambda: saved_steps(run))
    slurm("sbatch", "--partition", "high", "--ntasks", 2, "--wrap", "touch urgent")
    wait_for("and saved after step", 1)
    wait_for("Resuming after step", 1)
    assert (tmp_path / "urgent").exists()

    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=2")  # So the warning is due.
    wait_for("and saved after step", 2)
    wait_for("Resuming after step", 2)
    slurm("scancel", job)  # This must not requeue it.
    jobs.wait_until(lambda: time.sleep(0.5) or not slurm("squeue", "--noheader"))

    log = (tmp_path / "log").read_text()
    saved, resumed = (
        re.findall(rf"{word} after step (\d+)", log) for word in ("saved", "Resuming")
    )
    assert saved[:2] == resumed[:2] and "2 ranks" in log
