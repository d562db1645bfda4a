from pathlib import Path

from kelpdist.memory import numa

MAPS = Path("/proc/thread-self/numa_maps")


def policy():
    """As the kernel reports it. Without NUMA, or in a container that filters system calls, none."""
    filtered = "Seccomp:\t2" in Path("/proc/self/status").read_text() if MAPS.exists() else True
    return None if filtered else MAPS.read_text().split()[1].partition(":")[0]


def test_pages_are_interleaved_only_meanwhile():
    before = policy()
    with numa.interleaved():
        assert policy() == ("interleave" if before == "default" else before)
    assert policy() == before
