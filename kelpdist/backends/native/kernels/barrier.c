/* A barrier for the ranks of one machine, on a counter in shared memory. From the top, its bits
 * hold the generation (the number of completed barriers), whether a rank came to the last one with
 * a failure, the ranks that have come to this one with a failure, and all that have come.
 *
 * A rank that times out withdraws its arrival and fails. So no barrier completes while a rank is
 * back in Python, where it may be interrupted: either all ranks go on, or none. */
#include <stdatomic.h>

#include "spin_wait.h"

enum { FAILURES = 16, LAST_FAILED = 32, GENERATION = 33 };

typedef struct {
    _Atomic uint64_t *counter;
    word ranks, timeout;
    word *stuck;  /* Set here, since Python may be interrupted before it can. */
    word *failed; /* Whether this rank has failed, and whether it has learnt that any has. */
    word *waited; /* A running total of microseconds. */
} Barrier;

/* Returns whether it timed out. */
static word arrive_and_wait(const Barrier *b, word deadline) {
    const uint64_t arrival = 1 + ((uint64_t)b->failed[0] << FAILURES);
    uint64_t now = atomic_fetch_add(b->counter, arrival) + arrival;
    const uint64_t generation = now >> GENERATION;
    if ((uint16_t)now == b->ranks) {
        const uint64_t any_failed = (uint16_t)(now >> FAILURES) > 0;
        now = (generation + 1) << GENERATION | any_failed << LAST_FAILED;
        *b->counter = now;
    }
    for (word turn = 0; now >> GENERATION == generation; turn++, now = *b->counter) {
        if ((uint16_t)now < b->ranks && microseconds() > deadline &&
            atomic_compare_exchange_strong(b->counter, &now, now - arrival))
            return 1;
        spin_pause(turn);
    }
    b->failed[1] = now >> LAST_FAILED & 1;
    return 0;
}

word KERNEL(const word *args) {
    const Barrier *b = (const Barrier *)args;
    const word start = microseconds(), timed_out = arrive_and_wait(b, start + b->timeout);
    if (b->stuck) *b->stuck = timed_out;
    *b->waited += microseconds() - start;
    return timed_out || b->failed[1];
}
