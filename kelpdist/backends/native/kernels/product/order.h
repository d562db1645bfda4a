/* The one order in which a matrix product adds the k terms of an element: pairwise summation of
 * chains of fused multiply-adds.
 *
 * A sum over the batch is halved by rows down to its leaves, as graph/sum_tree.py defines. Any
 * other sum is one leaf. A leaf is cut into spans of SPAN terms, of which the last may be shorter.
 * Each span is one chain, from zero. The sum of n spans is that of the first h plus that of the
 * rest, where h is the largest power of two below n.
 *
 * A kernel sees this tree as a sequence of blocks, and evaluates it on a stack of partial sums. How
 * long its blocks are changes no bit. */

/* Spans of 64 would round a quarter less, and take 2% to 4% longer. */
enum { SPAN = 128 };
enum { BLOCK_LEVELS = 11, LONGEST_BLOCK = 1 << BLOCK_LEVELS };

/* A subtree: `terms` terms from `first` on, in `rows` rows of `terms_a_row`. */
typedef struct {
    word first, terms, rows, terms_a_row, leaf;
} Sum;

INLINE int is_chain(Sum sum) { return sum.rows <= sum.leaf && sum.terms <= SPAN; }

INLINE Sum first_half(Sum sum) {
    if (sum.rows > sum.leaf)
        sum.rows = (sum.rows + 1) / 2, sum.terms = sum.rows * sum.terms_a_row;
    else
        sum.terms = (word)SPAN << (63 - __builtin_clzll((sum.terms - 1) / SPAN));
    return sum;
}

INLINE Sum second_half(Sum sum) {
    const Sum first = first_half(sum);
    if (sum.rows > sum.leaf) sum.rows -= first.rows;
    sum.first += first.terms, sum.terms -= first.terms;
    return sum;
}

/* A chain's result takes in `merges` sums off the stack, and is then put on it. */
typedef struct {
    uint16_t terms, merges;
} Chain;

/* A subtree, or a band of one chain. Its chains use a stack of their own. Its result takes in
 * `merges` of the `height` sums that earlier blocks left. A band that `resumes` a chain finds the
 * chain's value just above those. */
typedef struct {
    word first, terms, height, merges, resumes;
    const Chain *chains, *end;
} Block;

OUTLINED Chain *list_chains(Sum sum, int merges, Chain *next) {
    for (; !is_chain(sum); sum = second_half(sum), merges++)
        next = list_chains(first_half(sum), 0, next);
    *next = (Chain){sum.terms, merges};
    return next + 1;
}

typedef void BlockFunction(const void *job, const Block *block);
typedef struct {
    word longest;
    BlockFunction *work;
    const void *job;
    Chain *chains;
} Walk;

OUTLINED void walk_blocks(const Walk *walk, Sum sum, word height, word merges) {
    for (; sum.terms > walk->longest && !is_chain(sum); sum = second_half(sum), height++, merges++)
        walk_blocks(walk, first_half(sum), height, 0);
    for (word done = 0; done < sum.terms; done += walk->longest) {
        Sum part = sum;
        part.terms = SMALLER(walk->longest, sum.terms - done);
        const Chain *end = list_chains(part, 0, walk->chains);
        const word is_end = done + part.terms == sum.terms;
        walk->work(walk->job, &(Block){sum.first + done, part.terms, height, is_end ? merges : 0,
                                       done > 0, walk->chains, end});
    }
}

/* Calls `work` for each block in turn. None has more than `longest` terms. */
INLINE void for_each_block(Sum sum, word longest, BlockFunction *work, const void *job) {
    Chain chains[LONGEST_BLOCK];
    walk_blocks(&(Walk){longest, work, job, chains}, sum, 0, 0);
}

INLINE int is_last(const Block *block, Sum sum) {
    return block->first + block->terms == sum.first + sum.terms;
}

/* A bound on the number of sums that such blocks leave on the stack. */
OUTLINED word stack_levels(Sum sum, word longest) {
    if (sum.terms <= longest) return 0;
    return is_chain(sum) ? 1 : 1 + stack_levels(first_half(sum), longest);
}

/* The most terms of any block, if `limit` is at least a span. */
OUTLINED word longest_block(Sum sum, word limit) {
    if (sum.terms <= limit) return sum.terms;
    const word first = longest_block(first_half(sum), limit);
    const word second = longest_block(second_half(sum), limit);
    return LARGER(first, second);
}
