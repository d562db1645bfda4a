/* Waits for all ranks of the machine. Their counter holds the number of meetings so far in its
 * upper half, and how many ranks have come to this one in its lower.
 *
 * A rank whose patience ends takes its arrival back, and fails. So no meeting ends while a rank is
 * away in Python, where it may be interrupted: either all ranks go on, or none. */
#include <stdatomic.h>

#include "waiting.h"

static word meet(_Atomic uint64_t *counter, word ranks, word deadline) {
    const uint64_t mine = ++*counter, meeting = mine >> 32;
    if ((uint32_t)mine == ranks) {
        *counter = (meeting + 1) << 32;
        return 0;
    }
    for (word turn = 0;; turn++) {
        uint64_t now = *counter;
        if (now >> 32 != meeting) return 0;
        if ((uint32_t)now < ranks && microseconds() > deadline &&
            atomic_compare_exchange_strong(counter, &now, now - 1))
            return 1;
        give_way(turn);
    }
}

word KERNEL(const word *args) {
    const word failed = meet((_Atomic uint64_t *)args[0], args[1], microseconds() + args[2]);
    word *stuck = (word *)args[3]; /* Set here, since Python may be interrupted before it can. */
    if (stuck) *stuck = failed;
    return failed;
}
