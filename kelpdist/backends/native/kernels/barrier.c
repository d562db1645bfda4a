/* A barrier for the ranks of one machine, on a counter in shared memory. Its upper half is the
 * generation (the number of completed barriers), and its lower half counts the ranks that have
 * arrived.
 *
 * A rank that times out withdraws its arrival and fails. So no barrier completes while a rank is
 * back in Python, where it may be interrupted: either all ranks go on, or none. */
#include <stdatomic.h>

#include "spin_wait.h"

static word arrive_and_wait(_Atomic uint64_t *counter, word ranks, word deadline) {
    const uint64_t mine = ++*counter, generation = mine >> 32;
    if ((uint32_t)mine == ranks) {
        *counter = (generation + 1) << 32;
        return 0;
    }
    for (word turn = 0;; turn++) {
        uint64_t now = *counter;
        if (now >> 32 != generation) return 0;
        if ((uint32_t)now < ranks && microseconds() > deadline &&
            atomic_compare_exchange_strong(counter, &now, now - 1))
            return 1;
        spin_pause(turn);
    }
}

word KERNEL(const word *args) {
    const word deadline = microseconds() + args[2];
    const word failed = arrive_and_wait((_Atomic uint64_t *)args[0], args[1], deadline);
    word *stuck = (word *)args[3]; /* Set here, since Python may be interrupted before it can. */
    if (stuck) *stuck = failed;
    return failed;
}
