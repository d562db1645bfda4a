"""``kelpdist launch``: any command on many ranks and hosts, the same way on MPICH and Open MPI."""

import argparse
import itertools
import os
import re
import shlex
import shutil
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from kelpdist import comm, console
from kelpdist.cli import parsing
from kelpdist.cli.job import config
from kelpdist.cli.parsing import UsageError
from kelpdist.errors import RankError
from kelpdist.launcher import hosts, reach
from kelpdist.launcher.elastic import HostChooser
from kelpdist.launcher.function import usable_cores
from kelpdist.launcher.mpirun import find_mpirun, job_environment
from kelpdist.launcher.supervisor import Supervisor
from kelpdist.memory import limits
from kelpdist.runtime.faults.shutdown import INTERRUPTED
from kelpdist.training.stopping import PAUSED

# Success, bad usage, a pause and Ctrl-C: starting again would mend none of them.
_FINAL = (0, 2, PAUSED, INTERRUPTED)
_KILLED = (9, 128 + 9)  # How MPICH and Open MPI report a SIGKILL.
_LONGEST_PAUSE_SECONDS = 60


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Run a command on many ranks, under MPICH or Open MPI. The command's words reach the\n"
        "ranks as they are, with no shell to expand them."
    )
    parser.usage = "kelpdist launch [flags] -- COMMAND..."
    parser.epilog = "example:\n  kelpdist launch -n 8 --hostfile hosts -- python -m kelpdist.train"
    parser.set_defaults(command=launch)
    add, either = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    ranks = (
        "how many ranks (default: one for each slot in the list of hosts, else for each task of "
        "the SLURM or PBS job, else for each core)"
    )
    add("-n", "-np", dest="ranks", metavar="N", type=parsing.whole_number(), help=ranks)
    either("--hostfile", metavar="FILE", type=Path, help="lines of host, host:2 or host slots=2")
    devices = "lines of host:0,1,2, for a rank on each of those OpenCL devices"
    either("--resource-info", metavar="FILE", type=Path, help=devices)
    again = "start a failed job again, up to K times, to go on from its checkpoint"
    add("--max-restarts", metavar="K", type=parsing.whole_number(0), default=0, help=again)
    fewest = (
        "start and restart without the hosts that ssh cannot reach, as long as N ranks are left "
        "(default: every host is needed)"
    )
    add("--min-ranks", metavar="N", type=parsing.whole_number(), help=fewest)
    variable = (
        "give the ranks on every host this environment variable; may be repeated. MPICH passes on "
        "your whole environment anyway. On Open MPI, other hosts get only these, PATH, "
        "LD_LIBRARY_PATH, and the variables of kelpdist, Python, mpi4py, BLAS and OpenCL"
    )
    add("--env", metavar="NAME[=VALUE]", type=_variable, action="append", default=[], help=variable)
    add("--ssh", metavar="PROGRAM", help="reach other hosts with this program instead of ssh")
    launcher = (
        "MPI's launcher (default: the one beside MPI4PY_LIBMPI, else the one in this Python "
        "environment, else the one on PATH)"
    )
    add("--mpirun", metavar="PROGRAM", help=launcher)
    more = "more flags for mpirun, as in --mpirun-flags='-iface ib0'"
    add("--mpirun-flags", metavar="FLAGS", type=_words, default=[], help=more)
    add("--dry-run", action="store_true", help="print the mpirun command, and contact no host")
    add("words", metavar="COMMAND", nargs=argparse.REMAINDER, help="what each rank runs")


def launch(options: argparse.Namespace) -> int:
    if comm.launcher.is_parallel():
        raise UsageError("kelpdist launch starts mpirun itself. Run it without mpirun or srun.")
    command = _command(options.words)
    if options.max_restarts:
        _refuse_to_start_over(command)
    listed = _listed_slots(options)
    ranks = options.ranks or len(listed) or _default_ranks()
    mpirun, variables = find_mpirun(options.mpirun), dict(options.env)
    ssh = options.ssh and _program(options.ssh)
    passed_on = list(variables)
    # In a scheduler's job MPI starts ranks through the scheduler, and ssh may be forbidden.
    schedulers = ["SLURM_JOB_ID", "LSB_JOBID", *["PBS_JOBID"] * mpirun.knows_pbs]
    is_scheduled = any(map(os.environ.get, schedulers))
    uses_ssh = bool(listed) and (bool(ssh) or not is_scheduled)
    if options.min_ranks is not None:
        _check_min_ranks(options.min_ranks, ranks, bool(listed), uses_ssh)
    variables |= mpirun.ssh_settings() if uses_ssh else {}

    def line_for(slots: Sequence[hosts.Slot]) -> list[str]:
        count = len(slots) or ranks
        return mpirun.command(command, count, slots, ssh, passed_on, options.mpirun_flags)

    def find_faults(names: Iterable[str]) -> dict[str, str]:
        return reach.find_faults(names, ssh or "ssh", command[:1]) if uses_ssh else {}

    if options.dry_run:
        line = line_for(hosts.fill(listed, ranks))
        settings = [f"{name}={value}" for name, value in variables.items()]
        console.print(shlex.join(["env", *settings, *line] if settings else line))
        return 0

    chooser = HostChooser(listed, ranks, options.min_ranks, find_faults)
    line = line_for(chooser.choose())
    with Supervisor(mpirun) as supervisor:
        environment, restarts = job_environment() | variables, options.max_restarts
        status = _run(supervisor, line, environment, restarts, lambda: line_for(chooser.choose()))
    if supervisor.stopped_by is None and status in _KILLED:
        console.notice(f"A rank was killed, as happens when memory runs out. {limits.ADVICE}")
    if supervisor.stopped_by is None or not status:
        return status
    if supervisor.stopped_by == signal.SIGINT:
        return INTERRUPTED
    return PAUSED if status == PAUSED else 128 + supervisor.stopped_by


def _run(
    supervisor: Supervisor,
    line: Sequence[str],
    environment: Mapping[str, str],
    restarts: int,
    next_line: Callable[[], Sequence[str]],
) -> int:
    status = supervisor.run(line, environment)
    for restart in range(1, restarts + 1):
        if status in _FINAL or supervisor.stopped_by:
            return status
        # Ever longer pauses give a host time to come back, and the old ranks time to end.
        seconds = min(2 ** (restart - 1), _LONGEST_PAUSE_SECONDS)
        console.notice(
            f"The job failed with status {status}. Restart {restart} of {restarts} in {seconds} s."
        )
        supervisor.pause(seconds)
        try:
            if not supervisor.stopped_by:
                line = next_line()
            if not supervisor.stopped_by:  # Trying a dead host takes a while.
                status = supervisor.run(line, environment)
        except RankError as error:
            console.notice(str(error))
    if restarts and status not in _FINAL and not supervisor.stopped_by:
        console.notice(f"The job failed with status {status}, and no restart is left.")
    return status


def _command(words: list[str]) -> list[str]:
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        raise UsageError("Say what to run, as in: kelpdist launch -n 4 -- python train.py")
    if words[0].endswith(".py") and not shutil.which(words[0]):
        raise UsageError(f"{words[0]} is no program. Put python before it.")
    return [_program(words[0]), *words[1:]]


def _program(name: str) -> str:
    """The whole path, so that all hosts run the same one, whatever their PATH."""
    if (path := shutil.which(name)) is None:
        raise UsageError(f"There is no program {name!r}{'' if os.sep in name else ' on PATH'}.")
    return os.path.abspath(path)


def _refuse_to_start_over(command: Sequence[str]) -> None:
    words = [os.path.basename(word) for word in command]
    trains = {("-m", "kelpdist.train"), ("kelpdist", "train")} & set(itertools.pairwise(words))
    parts = [part for word in command for part in word.split("=", 1)]
    files = [Path(value) for flag, value in itertools.pairwise(parts) if flag == "--config"]
    if trains and "--out" not in parts and not (files and "out" in config.read(files[-1])):
        raise UsageError(
            "With --max-restarts, give the train command --out DIR. Without it, each restart "
            "would start over in a new folder."
        )


def _check_min_ranks(min_ranks: int, ranks: int, has_hosts: bool, uses_ssh: bool) -> None:
    if not has_hosts:
        raise UsageError(
            "--min-ranks leaves dead hosts out of a list. Give one with --hostfile or "
            "--resource-info."
        )
    if not uses_ssh:
        raise UsageError(
            "--min-ranks finds dead hosts by ssh, which a scheduler's job may not be allowed. If "
            "yours is, add --ssh ssh. Otherwise leave out --min-ranks, and let the scheduler "
            "requeue the job: it resumes on any number of ranks."
        )
    if min_ranks > ranks:
        raise UsageError(f"--min-ranks is {min_ranks}, but the job has only {ranks}. Lower it.")


def _listed_slots(options: argparse.Namespace) -> list[hosts.Slot]:
    if options.hostfile is not None:
        slots = hosts.read_hostfile(options.hostfile)
    elif options.resource_info is not None:
        slots = hosts.read_resource_info(options.resource_info)
    elif os.path.isfile(nodes := os.environ.get("PBS_NODEFILE", "")):
        slots = hosts.read_hostfile(Path(nodes))
    else:
        return []
    ranks = options.ranks or len(slots)
    # A list of bare names says nothing of how many ranks a host can take.
    if ranks > len(slots) and slots != list(dict.fromkeys(hosts.Slot(s.host) for s in slots)):
        console.notice(f"There are {len(slots)} slots for {ranks} ranks, so ranks will share them.")
    return slots


def _default_ranks() -> int:
    tasks = os.environ.get("SLURM_NTASKS", "")
    return int(tasks) if tasks.isdecimal() else usable_cores()


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise argparse.ArgumentTypeError(f"it must be NAME or NAME=VALUE, got {text!r}.")
    if not equals and name not in os.environ:
        raise argparse.ArgumentTypeError(f"{name} is not set here. Write {name}=VALUE.")
    return name, value if equals else os.environ[name]


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"a quote is not closed in {text!r}.") from None
