"""A rank's last words leave its pipe before it aborts the job."""

import os
import threading

from kelpdist.comm.pipes import wait_until_read


def test_it_waits_for_a_slow_reader_but_not_for_ever():
    reader, writer = os.pipe()
    os.write(writer, b"the cause")
    wait_until_read(writer, patience=0.01)
    has_begun = threading.Event()
    threading.Timer(0.1, lambda: (has_begun.set(), os.read(reader, 100))).start()
    wait_until_read(writer, patience=60)
    assert has_begun.is_set()
    os.close(reader)
    os.close(writer)
    wait_until_read(writer)
