"""Breaks a run of the train command whose ``--out`` is ``run``, and lets it go on to its end."""

import os
import random
import signal
import subprocess
import time
from contextlib import suppress

from tests.launcher.mpis import saved_steps
from tests.support import jobs


def kill_and_rerun(command, folder, rank_counts, seed):
    """Kills a run on each of the counts but the last.

    Returns the last job, and how many kills struck in a save.
    """
    choose, run, during_saves = random.Random(seed), folder / "run", 0

    def is_saving():
        return any(run.glob("checkpoints/.*.safetensors"))

    for ranks in rank_counts[:-1]:
        before, job = saved_steps(run), jobs.start(command, ranks, folder)
        jobs.wait_until(lambda: saved_steps(run) != before, job)  # noqa: B023
        victims = list(jobs.ranks_in(folder).values())
        if choose.random() < 0.5:
            jobs.wait_until(is_saving, job)
        else:
            time.sleep(choose.uniform(0, 0.05))
            victims = choose.sample(victims, choose.randint(1, ranks))
        for pid in victims:
            os.kill(pid, signal.SIGKILL)
        assert jobs.finish(job).returncode != 0
        jobs.wait_until(lambda: not jobs.processes_in(folder))
        during_saves += is_saving()
    done = jobs.run(command, rank_counts[-1], folder, timeout=600)
    assert "Resuming after step" in done.stderr
    return done, during_saves


def lose_a_host(command, folder, mpi, hosts, is_first=False, is_silent=False):
    """Launches three ranks, and ends the host of one after a checkpoint. Returns the job."""
    survivor, victim = hosts.names
    lines = [f"{survivor}:2\n", f"{victim}:1\n"]
    (folder / "hosts").write_text("".join(lines[::-1] if is_first else lines))
    # The stand-in for ssh does not use the link, so it has to be told.
    refusal = f'case " $* " in *" {victim} "*) echo "No route to host" >&2; exit 255;; esac'
    (ssh := folder / "ssh").write_text(
        f'#!/bin/sh\nif [ -e {folder}/dead ]; then {refusal}; fi\nexec {hosts.ssh} "$@"\n'
    )
    ssh.chmod(0o700)

    flags = ["--ssh", ssh, "--hostfile", "hosts", "--max-restarts", 1, "--min-ranks", 2]
    job = mpi.start([*hosts.on(0), *mpi.launch(flags, *command)], folder)
    jobs.wait_until(lambda: saved_steps(folder / "run"), job)
    (folder / "dead").touch()
    if is_silent:
        hosts.cut()
    listed = subprocess.run(["ip", "netns", "pids", victim], capture_output=True, check=True)
    for pid in listed.stdout.split():
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)

    done = jobs.finish(job, timeout=600)
    assert done.returncode == 0, done.stderr
    assert f"2 of 3 ranks, without:\n  {victim}: unreachable (No route to host)" in done.stderr
    assert (f"Rank 0 moves from {victim} to {survivor}" in done.stderr) == is_first
    assert "Resuming after step" in done.stderr
    return done
