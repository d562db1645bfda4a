"""The function that ``train_step`` and ``forward`` return: it finds a program, and runs it.

The variables are PyTorch's own tensors, which each rank keeps to itself and updates in full. The
script may have edited them without a trace, so ranks compare a hash of them before every step.
"""

import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
import xxhash

from kelpdist import console
from kelpdist.backends.precision import Precision
from kelpdist.comm import interrupts, world
from kelpdist.comm.communicator import Communicator
from kelpdist.comm.cores import thread_count
from kelpdist.errors import RankError
from kelpdist.graph.graph import Graph
from kelpdist.graph.randomness import derive_key
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.runtime.distributed import rendezvous
from kelpdist.runtime.distributed.rendezvous import Alone, Header, Kind
from kelpdist.runtime.faults.common_errors import common_error
from kelpdist.runtime.session import Session
from kelpdist.torch.borrowing import Loan
from kelpdist.torch.calls import Call
from kelpdist.torch.function import Task
from kelpdist.torch.program import Program, build

_MOST_PROGRAMS = 32
# Traces for new modes and sizes soon end. So many that served one call each do not.
_MOST_TRACES_IN_A_ROW = 12


class Runner:
    def __init__(
        self,
        model: torch.nn.Module,
        function: Callable[..., Any],
        optimizer: torch.optim.Optimizer | None,
        clip_norm: float | None,
        precision: Precision,
        device: str,
    ) -> None:
        self._task = Task(model, function, optimizer, clip_norm)
        is_double = any(x.dtype in (torch.float64, torch.complex128) for x in model.parameters())
        self._float_type = torch.float64 if is_double else torch.float32
        self._comm = world()
        self._session = Session(Graph(), device=device, precision=precision)
        self._is_on_host = not self._session.device.startswith("opencl")
        self._programs: list[tuple[Hashable, Program]] = []  # The latest first.
        self._traces_in_a_row = 0
        # What the tensors that are not hashed in every step were like after the last one.
        self._marks: list[tuple[int, int]] = []
        self._purpose = "kd.torch.forward" if optimizer is None else "a step of kd.torch"
        if self._comm.size > 1:
            # PyTorch would start a thread for each of the machine's cores, in every rank.
            torch.set_num_threads(min(torch.get_num_threads(), thread_count()))
            if optimizer is not None:
                with rendezvous.call(self._comm, "kd.torch.train_step") as comm:
                    tensors = [*model.parameters(), *model.buffers()]
                    _take_rank_zeros(comm, [x for x in tensors if not _is_unborn(x)])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            call = Call(args, kwargs, self._float_type)
            if self._task.optimizer is not None:
                call.refuse_parameters()
            program = self._program_for(call)
            self._session.graph = program.graph
            if program.borrow():
                self._session._forget_addresses()
            if not program.is_checked and self._comm.rank == 0:
                program.check(call, self._session)
            feeds = program.feeds(call)
        except Exception as error:
            raise self._on_all_ranks(error)  # noqa: B904 (on the first rank it is the same error)
        with interrupts.held_even_alone():  # Or Ctrl-C could leave half a step behind.
            returned = program.finish(self._run(program, call, feeds))
            if self._comm.size > 1:
                self._marks = _marks(_seldom_hashed(program))
        return returned

    def _program_for(self, call: Call) -> Program:
        programs, is_checked = self._programs, False
        for at, (key, program) in enumerate(programs):
            if key == call.key and program.conditions.hold():
                if program.takes(call):
                    programs.insert(0, programs.pop(at))
                    self._traces_in_a_row = 0
                    return program
                is_checked |= program.is_checked
        program = build(self._task, call)
        program.is_checked = is_checked  # Other sizes of the same code need no second check.
        programs[:] = [(call.key, program), *programs[: _MOST_PROGRAMS - 1]]
        self._traces_in_a_row += 1
        if self._traces_in_a_row == _MOST_TRACES_IN_A_ROW:
            console.warn_once(
                f"The last {_MOST_TRACES_IN_A_ROW} calls were each traced anew, which is slow. "
                "If the code reads a Python value that keeps changing, pass it as a float or keep "
                "it in a tensor. Leave strings and integers out of the batch. Do not loop over a "
                "size that varies, or turn it into an int.",
                user_site(),
                about=self,
            )
        return program

    def _run(self, program: Program, call: Call, feeds: dict[Tensor, Any]) -> list[Any]:
        # Drawn from PyTorch's generator, so that its seed and its saved state decide dropout.
        key = int(torch.randint(2**62, ())) if program.is_random else 0
        if self._comm.size > 1:
            structure = self._session._request(program.fetches, feeds).structure
            key = self._agree(program, call, structure, key)
        if program.is_random:
            program.graph.random.reseed(key)

        for loan in program.all_loans:
            if loan.is_copied or not self._is_on_host:
                loan.copy_in()
        arrays = self._session.run(program.fetches, feeds)
        for loan in program.written:
            if loan.is_copied or not self._is_on_host:
                loan.copy_out()
        return arrays

    def _agree(self, program: Program, call: Call, structure: int, key: int) -> int:
        """Gives all ranks rank 0's tensors, where they differ, and returns its ``key``."""
        hashed = program.all_loans
        if _marks(_seldom_hashed(program)) == self._marks:
            hashed = [loan for loan in program.loans if loan not in program.sparse_tables]
        hasher = xxhash.xxh3_64()
        for loan in hashed:
            hasher.update(np.ascontiguousarray(loan.array).data)
        kind = Kind.UPDATE if program.written else Kind.READ
        headers = self._join(kind, constants=structure, variables=hasher.intdigest(), key=key)
        if headers is None:
            if not program.is_checked:
                program.check(call, self._session)
            return key
        if any(header.kind == Kind.RAISE for header in headers):
            raise common_error(self._comm, None)
        if len({header.constants for header in headers}) > 1:
            raise RankError(
                f"The ranks traced different code for {self._purpose} at {user_site()}. They must "
                "agree in train() and eval(), in requires_grad, in the Python values that the code "
                "reads, and in the batch's sizes. Seed the loader alike on all ranks, and undo "
                "what one rank alone has changed, such as model.eval()."
            )
        if len({header.variables for header in headers}) > 1:
            _take_rank_zeros(self._comm, [loan.tensor for loan in program.all_loans])
        return headers[0].key

    def _on_all_ranks(self, error: Exception) -> Exception:
        """The others must raise too, or they would wait for this rank."""
        if self._comm.size == 1 or self._join(Kind.RAISE) is None:
            return error
        return common_error(self._comm, error)

    def _join(self, kind: Kind, **fields: int) -> list[Header] | None:
        """``None`` if this rank makes the call alone."""
        header = Header(kind, derive_key(self._purpose), _call_stack(), **fields)
        with self._comm.one_thread:
            joined = rendezvous.join(
                self._comm, header, lambda: f"{self._purpose} at {user_site()}"
            )
        if isinstance(joined, Alone):
            self._comm.end_call_alone(joined.ranks)
            return None
        return joined


def _call_stack() -> int:
    """That of the step's caller, so that it is the same on a rank that has failed."""
    frame: Any = sys._getframe()
    while frame.f_code is not Runner.__call__.__code__:
        frame = frame.f_back
    return rendezvous.call_stack(frame.f_back)


def _seldom_hashed(program: Program) -> list[Loan]:
    """Reading these in every step would cost too much, and scripts rarely edit their ``.data``."""
    tables = [loan for loan in program.loans if loan in program.sparse_tables]
    return tables + program.update.loans if program.update else tables


def _marks(loans: Sequence[Loan]) -> list[tuple[int, int]]:
    return [(loan.tensor.data_ptr(), loan.tensor._version) for loan in loans]


def _is_unborn(tensor: torch.Tensor) -> bool:
    """A step will refuse it, or else does not use it."""
    return torch.nn.parameter.is_lazy(tensor) or not tensor.is_cpu or tensor.layout != torch.strided


def _take_rank_zeros(comm: Communicator, tensors: Sequence[torch.Tensor]) -> None:
    """A collective call."""

    def contents(tensor: torch.Tensor) -> torch.Tensor:
        dense = tensor.detach().contiguous()  # An axis of size 1 may still have any stride.
        return dense.as_strided([dense.numel()], [1]).view(torch.uint8)

    forms = derive_key(repr([(tuple(x.shape), x.dtype) for x in tensors]))
    digests = [xxhash.xxh3_64_intdigest(contents(x).numpy()) for x in tensors]
    all_forms, all_digests = zip(*comm.all_gather_object([forms, digests]), strict=True)
    if len(set(all_forms)) > 1:
        raise RankError(
            "The ranks' models have tensors of different shapes or types, or use different ones. "
            "Build the same model on all ranks, and call it in the same way."
        )
    for tensor, everyones in zip(tensors, zip(*all_digests, strict=True), strict=True):
        if len(set(everyones)) > 1:
            comm.broadcast((received := contents(tensor)).numpy())
            if received.data_ptr() != tensor.data_ptr():
                tensor.detach().copy_(received.view(tensor.dtype).view(tensor.shape))
