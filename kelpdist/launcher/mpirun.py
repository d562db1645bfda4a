"""Finds mpirun, and builds its command line for MPICH or Open MPI."""

import itertools
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kelpdist.errors import RankError
from kelpdist.launcher.hosts import Slot

MPICH, OPEN_MPI = "MPICH", "Open MPI"
# Hydra is the launcher of MPICH and of the MPIs made from it.
_SIGNATURES = {OPEN_MPI: r"Open MPI|OpenRTE|open-mpi", MPICH: r"HYDRA|Intel\(R\) MPI"}
# MPICH gives other hosts the whole environment. Open MPI has to be told each variable.
_PASSED_ON = re.compile(
    r"PATH|LD_LIBRARY_PATH|CC|VIRTUAL_ENV|\w+_NUM_THREADS"
    r"|(KELPDIST_|PYTHON|MPI4PY_|OPENBLAS_|MKL_|POCL_|OCL_ICD_|PYOPENCL_)\w+"
)
# What a process inherits if it, or a parent, is a job's only rank, as a notebook under srun is.
_OF_AN_OUTER_JOB = re.compile(r"(PMI_|PMIX_(?!MCA_)|OMPI_COMM_WORLD_)\w+|KELPDIST_\w+_BY")

# Without these, ssh never notices that a host has gone, and mpirun waits for ssh.
_SSH_KEEPALIVE = "-oServerAliveInterval=10 -oServerAliveCountMax=6"


@dataclass(frozen=True)
class Mpirun:
    program: str
    family: str
    version: str
    # PyPI's MPICH, for one, was built without PBS, and falls back to ssh there.
    knows_pbs: bool = True

    def command(
        self,
        command: Sequence[str],
        ranks: int,
        slots: Sequence[Slot] = (),
        ssh: str | None = None,
        variables: Sequence[str] = (),
        flags: Sequence[str] = (),
    ) -> list[str]:
        """``slots`` has an entry for each rank, or none, to leave the hosts to MPI."""
        line = [self.program]
        hosts = ",".join(f"{host}:{n}" for host, n in Counter(s.host for s in slots).items())
        exports = []
        if self.family == OPEN_MPI:
            line += ["--allow-run-as-root"] * (os.geteuid() == 0)
            # Ranks divide a host's cores themselves. MPI's binding would give each only one.
            for name, words in ("map-by", ["--oversubscribe"]), ("bind-to", ["--bind-to", "none"]):
                line += [] if any(name in flag for flag in flags) else words
            line += ["--mca", "plm_rsh_agent", ssh] if ssh else []
            names = sorted({*filter(_PASSED_ON.fullmatch, job_environment()), *variables})
            exports = [word for name in names for word in ("-x", name)]
        else:
            line += ["-launcher", "ssh", "-launcher-exec", ssh] if ssh else []
            line += ["-hosts", hosts] if hosts else []
        line += flags
        if ":" in command:  # To mpirun it would be the start of another command.
            command = ["sh", "-c", f"exec {shlex.join(command)}"]
        groups = [(slot, len(list(alike))) for slot, alike in itertools.groupby(slots)]
        if all(slot.device is None for slot in slots):
            groups = [(Slot(""), ranks)]
        for at, (slot, count) in enumerate(groups):
            line += [":"] * (at > 0) + ["-n", str(count), *exports]
            if self.family == OPEN_MPI and hosts:
                own = f"{slot.host}:{sum(other.host == slot.host for other in slots)}"
                line += ["--host", own if slot.host else hosts]
            if slot.device is not None:
                line += ["env", f"KELPDIST_DEVICE=opencl:{slot.device}"]
            line += command
        return line

    def ssh_settings(self) -> dict[str, str]:
        """Variables for a job whose hosts are reached by ssh. The user's own come first."""
        names = ["HYDRA_LAUNCHER_EXTRA_ARGS"]
        if self.family == OPEN_MPI:
            names = ["OMPI_MCA_plm_rsh_args", "PRTE_MCA_plm_ssh_args"]  # For versions 4 and 5.
        return {name: f"{os.environ.get(name, '')} {_SSH_KEEPALIVE}".strip() for name in names}

    @property
    def failure_messages(self) -> tuple[str, ...]:
        """Texts on stderr that mean that the job has failed, whatever mpirun does next.

        If a host is out of reach, Open MPI waits for it after an abort, and may then exit with 0.
        """
        words = ("MPI_ABORT was invoked on rank", "has lost communication with a remote daemon")
        return words if self.family == OPEN_MPI else ()

    def graceful_signal(self, number: int) -> int:
        """The signal to send mpirun for the ranks to get ``number``, or its like, and time to save.

        Open MPI kills the ranks half a second after SIGTERM or SIGINT, but passes SIGUSR1 on,
        and SIGUSR2, which the ranks take for Ctrl-C.
        """
        if self.family != OPEN_MPI:
            return number
        return signal.SIGUSR2 if number == signal.SIGINT else signal.SIGUSR1

    @property
    def fatal_signal(self) -> int:
        """Ends all ranks, on all hosts. MPICH's helpers see to that when mpirun is gone."""
        return signal.SIGTERM if self.family == OPEN_MPI else signal.SIGKILL


def job_environment() -> dict[str, str]:
    own = {k: value for k, value in os.environ.items() if not _OF_AN_OUTER_JOB.fullmatch(k)}
    # If srun started this process too, mpirun's own srun would wait for it to free the cores.
    return {"SLURM_OVERLAP": "1", **own} if "SLURM_STEP_ID" in own else own


def find_mpirun(chosen: str | None = None) -> Mpirun:
    """Looks where mpi4py looks for the library, in the same order, so that the two match."""
    if not hasattr(os, "setsid"):
        raise RankError("On Windows, kelpdist runs in one process. For several ranks, use WSL.")
    if chosen is not None:
        if (program := shutil.which(chosen)) is None:
            raise RankError(f"There is no program {chosen!r}. Give the path of an mpirun.")
        return identify(program)
    folders = [str(Path(sys.prefix, "bin")), *os.get_exec_path()]
    if os.path.isabs(library := os.environ.get("MPI4PY_LIBMPI", "").split(os.pathsep)[0]):
        libraries = Path(library) if os.path.isdir(library) else Path(library).parent
        folders.insert(0, str(libraries.parent / "bin"))
    for folder, name in itertools.product(folders, ("mpirun", "mpiexec")):
        if program := shutil.which(name, path=folder):
            return identify(program)
    raise RankError(
        f"Found no mpirun or mpiexec in {Path(sys.prefix, 'bin')} or on PATH. Load your cluster's "
        "MPI module, or run `pip install mpich`."
    )


def identify(program: str) -> Mpirun:
    try:
        asked = subprocess.run(
            [program, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
        )
        said = asked.stdout + asked.stderr
    except (OSError, subprocess.TimeoutExpired) as error:
        said = str(error)
    if (family := family_of(said)) is None:
        raise RankError(
            f"{program} is the launcher of neither MPICH nor Open MPI; to --version it says "
            f"{' '.join(said.split())[:200]!r}. Start the job with it yourself, or name another "
            "with --mpirun."
        )
    version = re.search(r"\d+(\.\d+)+", said)
    if "Intel(R) MPI" in said:  # Its mpirun is a shell script around this, and passes no signal on.
        program = shutil.which("mpiexec.hydra", path=Path(program).resolve().parent) or program
    launchers = re.search(r"Launchers available:(.*)", said)
    knows_pbs = launchers is None or "pbs" in launchers[1].split()
    return Mpirun(os.path.abspath(program), family, version[0] if version else "", knows_pbs)


def family_of(description: str) -> str | None:
    return next((name for name, sign in _SIGNATURES.items() if re.search(sign, description)), None)
