"""One run on several ranks: the rendezvous, then settling what differs, then the step itself."""

from collections.abc import Mapping
from typing import Any

from kelpdist import console
from kelpdist.backends.host import numpy_arithmetic
from kelpdist.backends.precision import PRECISIONS, Precision
from kelpdist.comm.communicator import Communicator
from kelpdist.comm.watchdog import name_ranks
from kelpdist.errors import RankError
from kelpdist.graph.randomness import RandomState, derive_key
from kelpdist.graph.sites import user_site
from kelpdist.runtime import feeds
from kelpdist.runtime.distributed import differences, local_rows, partitions, rendezvous, replicas
from kelpdist.runtime.distributed.job_state import job_state
from kelpdist.runtime.distributed.rendezvous import Alone, Header, Kind
from kelpdist.runtime.executable import Executable
from kelpdist.runtime.faults import drift
from kelpdist.runtime.faults.common_errors import common_error, together
from kelpdist.runtime.feeds import LocalRows, OwnRows, Value
from kelpdist.runtime.plan_cache import PlanCache, Specialization
from kelpdist.runtime.request import Request

_DECIDE_THE_PLAN = "is_set_up", "arena", "constants", "feeds"


class DistributedRunner:
    def __init__(
        self,
        world: Communicator,
        plans: PlanCache,
        arithmetic: str,
        transport: str,
        precision: Precision,
    ) -> None:
        self._world, self._plans, self._arithmetic = world, plans, derive_key(arithmetic)
        self._lapack_arithmetic = derive_key(f"{arithmetic}, {numpy_arithmetic()}")
        # Ranks with different transports would send different messages: these are different calls.
        self._transport = 0 if transport == "exact" else derive_key(transport)
        self._precision = PRECISIONS.index(precision)
        self._job = job_state(world)
        self._warned_of_feeds = False

    def run(self, request: Request, feed_dict: Mapping[Any, Any], random: RandomState) -> list[Any]:
        world, stack = self._world, rendezvous.call_stack()
        structure = request.structure ^ self._transport
        has_local_rows = LocalRows in [type(feed_dict[slot.key]) for slot in request.slots]
        if has_local_rows:
            feed_dict = local_rows.redistribute(world, request.slots, feed_dict)
        try:
            values = feeds.convert_all(request.slots, feed_dict, request.last_group or world)
            entry = self._plans.look_up(request, values)
            digest = feeds.digest(values)
        except Exception as error:
            # Perhaps only this rank's rows are bad. The others must raise too, or they would wait.
            joined = self._join(request, Header(Kind.RAISE, structure, stack))
            if isinstance(joined, Alone):
                world.end_call_alone(joined.ranks)
                raise
            raise common_error(world, error)  # noqa: B904 (on the first rank it is the same error)

        needs_all = entry.trains or request.resets or has_local_rows
        header = Header(
            Kind.UPDATE if needs_all else Kind.READ,
            structure,
            stack,
            digest,
            request.constants_digest,
            replicas.variables_digest(request.variables),
            self._lapack_arithmetic if entry.calls_lapack else self._arithmetic,
            self._precision,
            random.peek(entry.stream) if entry.stream else 0,
            self._job.stop_request,
            self._job.save_request,
            self._job.updates,
            *entry.set_up,
        )
        joined = self._join(request, header)
        if isinstance(joined, Alone):
            arrays = self._run_alone(entry, values, header.key, joined)
        else:
            entry = self._align(entry, feed_dict, values, joined)
            arrays = self._run_distributed(entry, values, joined)
        if entry.stream:
            random.counters[entry.stream] += 1
        return arrays

    def _join(self, request: Request, header: Header) -> list[Header] | Alone:
        return rendezvous.join(
            self._world, header, lambda: f"{request.describe()} at {user_site()}"
        )

    def _run_alone(
        self, entry: Specialization, values: list[Value], key: int, alone: Alone
    ) -> list[Any]:
        try:
            partitions.refuse_alone(entry.request.variables)
            pairs = zip(entry.request.slots, values, strict=True)
            whole = [feeds.whole(slot.target, value) for slot, value in pairs]
            for cache in entry.updates:
                cache.replica_id = 0
            return self._plans.alone(entry).run(whole, key)
        finally:
            self._world.end_call_alone(alone.ranks)

    def _run_distributed(
        self, entry: Specialization, values: list[Value], headers: list[Header]
    ) -> list[Any]:
        world, job, request = self._world, self._job, entry.request
        job.agreed_stop = max([header.stop_request for header in headers])
        job.agreed_save = bool(headers[0].save_request)
        job.updates = headers[0].updates
        alike = _are_alike(headers)
        if world.spans_machines:
            entry.loading.note(values)
        # Taking over rank 0's constants or feeds may call for a new plan, and taking over its
        # variables ends their sharing.
        if (
            not headers[0].is_set_up
            or (len(headers) > 1 and any(_differ(headers, x) for x in _DECIDE_THE_PLAN))
            or (_variables_differ(headers) and not entry.set_up.is_done)
        ):
            self._plans.set_up_distributed(entry, alike)
            if world.spans_machines:
                group = request.last_group = entry.distributed[alike].comm
                together(world, lambda: feeds.load_for(group, request.slots, values))
        executable = entry.distributed[alike]
        if world.spans_machines:
            arrays = self._run_on_hosts(entry, executable, values, headers[0].key)
        else:
            arrays = executable.run(values, headers[0].key)
        if entry.trains:
            if (job.updates + 1) % entry.drift_period == 0:
                drift.check(world, request.variables, job.current_step)
            job.updates += 1
        if request.resets:
            for variable in request.resets:
                variable.reset()
            replicas.align_after_reset(world, request.resets)
        return arrays

    def _run_on_hosts(
        self, entry: Specialization, executable: Executable, values: list[Value], key: int
    ) -> list[Any]:
        """The plan may leave the whole batch to each of several groups of hosts."""
        world, group, slots = self._world, executable.comm, entry.request.slots
        for at, value in enumerate(values):
            if isinstance(value, OwnRows) and value.batch is None and group is not world:
                values[at] = local_rows.for_groups(world, slots[at].target, value, group)
        try:
            return executable.run(values, key)
        except BaseException:
            if group is not world:  # The other groups may have made the update.
                for variable in entry.updates:
                    variable.replica_id = 0
            raise

    def _align(
        self,
        entry: Specialization,
        feed_dict: Mapping[Any, Any],
        values: list[Value],
        headers: list[Header],
    ) -> Specialization:
        """Take over rank 0's variables, constants and feeds, where they differ."""
        request, world, all_equal = entry.request, self._world, len(headers) == 1
        if not all_equal and any(header.kind == Kind.RAISE for header in headers):
            raise common_error(world, None)
        if not all_equal and _differ(headers, "precision"):
            raise _mixed_precisions(headers)
        if _variables_differ(headers):
            # A host that has missed an update differs through no mistake of the user's.
            replicas.align_variables(world, request.variables, warn=not _differ(headers, "updates"))
        if all_equal:
            return entry
        if _differ(headers, "key"):
            differences.check_seeds(world, request.fetches[0].graph.random.seed)
        if _differ(headers, "constants"):
            replicas.align_constants(world, request)
            self._plans.forget()
        if _differ(headers, "feeds"):
            given = [feed_dict[slot.key] for slot in request.slots]
            replaced = replicas.align_feeds(world, request.slots, given, values)
            if replaced and not self._warned_of_feeds:
                self._warned_of_feeds = True
                replicas.warn_of_ignored_data(
                    f"fed different values for {replaced[0].target.label}"
                )
        return self._plans.look_up(request, values)


def _mixed_precisions(headers: list[Header]) -> RankError:
    asked = (
        f"{name} on {name_ranks(ranks)}"
        for number, name in enumerate(PRECISIONS)
        if (ranks := [rank for rank, header in enumerate(headers) if header.precision == number])
    )
    return RankError(
        f"The ranks differ in precision: {', '.join(asked)}. They compute one step together, so "
        "give all the same. A processor without bfloat16 instructions can use it too."
    )


def _are_alike(headers: list[Header]) -> bool:
    if len(headers) == 1 or not _differ(headers, "arithmetic"):
        return True
    console.notice_once(
        "The ranks round differently: they differ in device, in KELPDIST_CONVOLUTION or "
        "KELPDIST_AMX, or in a processor or library that this step depends on. Each slice of an "
        "update is computed by one rank and shared, to keep them identical."
    )
    return False


def _variables_differ(headers: list[Header]) -> bool:
    is_stale = headers[0].variables == replicas.OUT_OF_DATE
    return is_stale or (len(headers) > 1 and _differ(headers, "variables"))


def _differ(headers: list[Header], field: str) -> bool:
    return len({getattr(header, field) for header in headers}) > 1
