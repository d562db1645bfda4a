/* Fetches the part of an operand that will be packed next into the second-level cache, a little
 * with each chain of multiply-adds, so that packing does not wait for memory. */

/* A longer burst would stall the chain. */
enum { BURST_BYTES = 1024 };

/* What is left to fetch: runs of contiguous `bytes` that are `pitch` bytes apart. */
typedef struct {
    const char *at;
    word pitch, bytes, runs, runs_a_burst;
} Prefetch;

OUTLINED Prefetch plan_prefetch(Matrix x, word m, word n, word bursts) {
    if (x.across != 1) return plan_prefetch((Matrix){x.at, x.across, 1}, n, m, bursts);
    const word bytes = n * sizeof(T);
    return (Prefetch){(const char *)x.at, x.down * sizeof(T), bytes, m,
                      SMALLER(CEILING(m, LARGER(bursts, 1)), CEILING(BURST_BYTES, bytes))};
}

INLINE void prefetch_burst(Prefetch *next) {
    if (next->runs <= 0) return;
    const char *run = next->at;
    ROLLED for (word left = next->runs_a_burst; left; left--, run += next->pitch)
        ROLLED for (word at = 0; at < next->bytes; at += 64) __builtin_prefetch(run + at, 0, 2);
    next->at = run, next->runs -= next->runs_a_burst;
}
