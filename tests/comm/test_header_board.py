from kelpdist.comm.header_board import HeaderBoard
from kelpdist.memory.pages import Pages


def boards(size):
    pages = Pages(2**13)
    return pages, [HeaderBoard(pages, rank, size) for rank in range(size)]


def test_headers_appear_once_all_have_posted_and_old_ones_do_not_count():
    _, ranks = boards(3)
    for number in range(40):
        headers = [b"same"] * 3 if number % 3 else [b"aaaa", b"same", b"cccc"]
        for board, header in zip(ranks, headers, strict=True):
            assert board is ranks[0] or not ranks[0].is_complete()
            board.post(header)
        assert all(board.is_complete() for board in ranks)
        assert [board.headers for board in ranks] == [b"".join(headers)] * 3


def test_a_half_written_header_does_not_count():
    pages, (first, second) = boards(2)
    first.post(b"mine")
    second.post(b"your")
    pages.array[pages.array.tobytes().index(b"your")] = 0
    assert not first.is_complete()
