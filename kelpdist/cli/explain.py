"""``kelpdist explain``: the plan of a job's training step, for any number of ranks."""

import argparse

from kelpdist import console
from kelpdist.cli import parsing
from kelpdist.cli.job import config, flags
from kelpdist.cli.job.assembly import assemble


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Print what one training step of a job computes, sends and holds on N ranks. It takes\n"
        "the flags of train, runs in one process without MPI, and trains and writes nothing."
    )
    parser.set_defaults(command=explain)
    count, ranks = parsing.whole_number(), "how many ranks to plan for (default: one a host)"
    parser.add_argument("-n", dest="ranks", metavar="N", type=count, help=ranks)
    hosts = "over how many machines they are spread evenly (default: 1)"
    parser.add_argument("--hosts", metavar="N", type=count, help=hosts)
    link = "the Mbit/s between them, for the estimate of the time (default: 10000)"
    parser.add_argument("--link", metavar="MBIT", type=parsing.positive(), help=link)
    number, rank = parsing.whole_number(0), "whose plan to show (default: 0)"
    parser.add_argument("--rank", metavar="N", type=number, default=0, help=rank)
    passes = "show the program after each stage of the compiler instead"
    parser.add_argument("--passes", action="store_true", help=passes)
    flags.declare(parser)


def explain(given: argparse.Namespace) -> int:
    job = assemble(config.merged(given))
    x, y = next(iter(job.training_batches()))
    options = {"hosts": given.hosts, "link": given.link, "rank": given.rank, "passes": given.passes}
    console.print(job.model.explain(x, y, given.ranks, **options))
    return 0
