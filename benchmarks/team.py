"""The processes of one contender, as the harness sees them: started, asked, and always ended."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.channel import Channel, Message
from benchmarks.contenders import Contender, mpirun
from benchmarks.errors import RaceError
from benchmarks.frameworks import Seat
from benchmarks.two_hosts import INTERFACE, TwoHosts
from benchmarks.workloads import BATCHES

_ROOT = Path(__file__).parents[1]
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_GRACE_SECONDS = 5.0


@dataclass(frozen=True)
class Settings:
    ranks: int
    scale: float = 1.0
    batch_size: int | None = None
    rounds: int = 15
    burst: float = 0.3
    timeout: float = 300.0
    link: float | None = None  # With this, the ranks are on two hosts, so many Mbit/s apart.
    batches: int = BATCHES  # Each process holds so many, and takes them in turn.


class Team:
    def __init__(self, contender: Contender, workload: str, settings: Settings) -> None:
        self.contender = contender
        self.size, self.threads = contender.shape(settings.ranks)
        self._workload, self._settings = workload, settings
        self._children: list[subprocess.Popen[bytes]] = []
        self._workers: dict[int, Channel] = {}  # By process id.
        self.hosts: TwoHosts | None = None

    def __enter__(self) -> "Team":
        with ExitStack() as stack:
            self._folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="race-"))
            self._log = Path(self._folder, "log")
            self._listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            self._listener.bind(os.path.join(self._folder, "socket"))
            self._listener.listen(self.size)
            if self._settings.link and self.contender.layout in ("mpirun", "ranks"):
                self.hosts = stack.enter_context(TwoHosts(self._settings.link))
            stack.callback(self._kill)
            self._start()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        with self._cleanup:
            if kind is None:
                self._send({"do": "stop"})
                self._wait_for_children()

    def gather(self) -> list[int]:
        """The workers' process ids. Each calls in before it imports its framework."""
        deadline = time.monotonic() + self._settings.timeout
        while len(self._workers) < self.size:
            self._wait_for([self._listener], deadline)
            channel = Channel(self._listener.accept()[0])
            self._wait_for([channel.connection], deadline)
            self._workers[self._receive(channel)["pid"]] = channel
        return list(self._workers)

    def ask(self, do: str, steps: int) -> list[Message]:
        """Every process's reply. All are told the same number of steps, so they agree on it."""
        deadline = time.monotonic() + self._settings.timeout
        self.gather()
        self._send({"do": do, "steps": steps})
        waiting = {channel.connection: channel for channel in self._workers.values()}
        replies = []
        while waiting:
            replies.append(self._receive(waiting.pop(self._wait_for(list(waiting), deadline))))
        return replies

    def output(self) -> str:
        """What the processes have printed."""
        return self._log.read_text(errors="replace").strip()

    def _start(self) -> None:
        launched = self.contender.layout == "mpirun"
        interface = INTERFACE if self.hosts else None
        for rank in range(1 if launched else self.size):
            seat = Seat(
                self.contender.variant, rank, self.size, self.threads, self._folder, interface
            )
            order = {
                "module": self.contender.module,
                "workload": self._workload,
                "scale": self._settings.scale,
                "batch_size": self._settings.batch_size,
                "batches": self._settings.batches,
                "seat": asdict(seat),
            }
            worker = ["-m", "benchmarks.worker", self._listener.getsockname(), json.dumps(order)]
            with self._log.open("ab") as log:
                child = subprocess.Popen(
                    [*self._prefix(rank), sys.executable, *worker],
                    cwd=_ROOT,
                    env=self._environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            self._children.append(child)

    def _prefix(self, rank: int) -> list[str]:
        """What puts a process in its place. Of two hosts, the first has the lower ranks."""
        if self.hosts is None:
            return mpirun(self.size) if self.contender.layout == "mpirun" else []
        places = [2 * each // self.size for each in range(self.size)]
        if self.contender.layout == "ranks":
            return self.hosts.on(places[rank])
        hostfile = Path(self._folder, "hostfile")
        hostfile.write_text("".join(f"{self.hosts.names[place]}\n" for place in places))
        flags = ["--hostfile", str(hostfile), "--ssh", str(self.hosts.ssh), "--"]
        return [*self.hosts.on(0), sys.executable, "-m", "kelpdist", "launch", *flags]

    def _environment(self) -> dict[str, str]:
        return {
            **os.environ,
            # A limit left over in the user's shell must not slow anyone.
            **dict.fromkeys(THREAD_VARIABLES, str(self.threads)),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",  # No pool of compilers that lingers.
        }

    def _send(self, message: Message) -> None:
        try:
            for channel in self._workers.values():
                channel.send(message)
        except ConnectionError:
            raise self._death() from None

    def _receive(self, channel: Channel) -> Message:
        try:
            return channel.receive()
        except ConnectionError:
            raise self._death() from None

    def _wait_for(self, sockets: list[socket.socket], deadline: float) -> socket.socket:
        while not (ready := select.select(sockets, [], [], 0.5)[0]):
            if any(child.poll() is not None for child in self._children):
                raise self._death()
            if time.monotonic() > deadline:
                seconds = self._settings.timeout
                raise self._failure(f"gave no answer in {seconds:g} s (see --timeout)")
        return ready[0]

    def _death(self) -> RaceError:
        self._wait_for_children()  # For their last words.
        return self._failure(f"died (exit status {[child.poll() for child in self._children]})")

    def _failure(self, what: str) -> RaceError:
        return RaceError(f"{self.contender.name} {what} on {self._workload}.\n{self.output()}")

    def _wait_for_children(self) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS
        with suppress(subprocess.TimeoutExpired):
            for child in self._children:
                child.wait(max(0.0, deadline - time.monotonic()))

    def _kill(self) -> None:
        # Ranks under mpirun have process groups of their own, and mpirun ends once they have.
        for pid, channel in self._workers.items():
            if _is_open(channel.connection):  # If not, the id may be another process's by now.
                with suppress(ProcessLookupError):
                    os.killpg(os.getpgid(pid), signal.SIGKILL)
            channel.connection.close()
        self._listener.close()  # A rank that has yet to connect fails there.
        for how in (signal.SIGTERM, signal.SIGKILL):
            for child in self._children:
                if child.poll() is None:
                    os.killpg(child.pid, how)
            self._wait_for_children()


def _is_open(connection: socket.socket) -> bool:
    hang_up = select.poll()
    hang_up.register(connection, select.POLLHUP)
    return not hang_up.poll(0)
