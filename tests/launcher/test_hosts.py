"""Lists of hosts, as people and their editors write them."""

import pytest

from kelpdist.errors import ArgumentError
from kelpdist.launcher.hosts import Slot, fill, read_hostfile, read_resource_info

TEXT = "# the café's rack\nn1\n\n  n-2.lab:2  # new\n10.0.0.3\tslots = 3 max_slots=8\nn1"


def read(reader, tmp_path, content):
    (tmp_path / "hosts").write_bytes(content if isinstance(content, bytes) else content.encode())
    return reader(tmp_path / "hosts")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_every_form_of_a_hostfile(tmp_path, newline, encoding):
    slots = read(read_hostfile, tmp_path, TEXT.replace("\n", newline).encode(encoding))
    assert [slot.host for slot in slots] == ["n1", *["n-2.lab"] * 2, *["10.0.0.3"] * 3, "n1"]


def test_resource_info_lists_devices_not_counts(tmp_path):
    slots = read(read_resource_info, tmp_path, "a:0, 2\r\n# spare\nb:3\nc\n")
    assert slots == [Slot("a", 0), Slot("a", 2), Slot("b", 3), Slot("c", None)]


@pytest.mark.parametrize(
    ("reader", "line", "fix"),
    [
        (read_hostfile, "b:two", "one host a line"),
        (read_hostfile, "b c", "one host a line"),
        (read_hostfile, "b slots=", "one host a line"),
        (read_hostfile, "b:2 slots=3", "one host a line"),
        (read_hostfile, "b:0", "1 to 4096 slots"),
        (read_hostfile, "b:22022", "port"),
        (read_hostfile, "b:0,1", "--resource-info"),
        (read_hostfile, "me@b", ".ssh/config"),
        (read_hostfile, "b,c", "letters, digits"),
        (read_hostfile, "node[1-4]", "letters, digits"),
        (read_hostfile, "$HOST", "letters, digits"),
        (read_hostfile, "-v", "letters, digits"),
        (read_resource_info, "b:", "node1:0,1,2"),
        (read_resource_info, "b:0,,1", "node1:0,1,2"),
        (read_resource_info, "b slots=2", "node1:0,1,2"),
        (read_resource_info, "b;c:0", "letters, digits"),
        (read_resource_info, "a:0,1", "Device 1 of a is listed twice"),
    ],
)
def test_a_bad_line_is_named(tmp_path, reader, line, fix):
    with pytest.raises(ArgumentError) as raised:
        read(reader, tmp_path, f"a:1\r\n\r\n{line}\r\n")
    assert f"hosts, line 3: cannot use {line!r}" in str(raised.value) and fix in str(raised.value)


@pytest.mark.parametrize(
    ("listed", "ranks", "placed"),
    [("aabbc", 5, "aac"), ("aabbc", 4, "aac"), ("abcd", 2, "ac"), ("ab", 8, "aaaa"), ("b", 2, "")],
)
def test_only_spare_slots_stand_in_for_a_host_that_is_left_out(listed, ranks, placed):
    assert "".join(slot.host for slot in fill(list(map(Slot, listed)), ranks, {"b"})) == placed


def test_an_empty_or_missing_file(tmp_path):
    with pytest.raises(ArgumentError, match="lists no host"):
        read(read_hostfile, tmp_path, "# none yet\n")
    with pytest.raises(ArgumentError, match="No such file"):
        read_hostfile(tmp_path / "absent")


@pytest.mark.parametrize(
    ("listed", "ranks", "placed"),
    [("ab", 5, "aaabb"), ("aabb", 3, "aab"), ("baba", 4, "bbaa"), ("aab", 6, "aaaabb")],
)
def test_ranks_fill_the_slots_host_by_host(listed, ranks, placed):
    assert "".join(slot.host for slot in fill(list(map(Slot, listed)), ranks)) == placed
