/* Batched GEMM: C = A B for each plane, divided among the threads by planes, columns, rows and
 * subtrees of the sum. An operand's two words are its strides. */
#include "product/methods.h"

/* Fewer multiplications than this are not worth a thread's while. */
enum { SMALLEST_TASK = 1 << 17 };
enum { MOST_SUBTREES = 256, ADDED_AT_ONCE = 2048 };
/* With so many rows, packing B takes little of a part's time. */
enum { MANY_ROWS = 128 };

/* Its result takes in `merges` earlier ones, as a block's does. */
typedef struct {
    Sum sum;
    word merges;
} Subtree;

/* `scratch` has `room` elements for each thread. If the sum is cut into several subtrees, their
 * results go to `partials`, which has as many. */
typedef struct {
    word m, n, planes;
    T *scratch, *partials;
    word room;
    const word *stack;
    Subtree *subtree;
    word subtrees, row_parts, column_parts, streams_b;
} Job;

INLINE Matrix matrix_of(const word *stack, int k, word plane) {
    return (Matrix){PLANE(T, stack, k, plane), DOWN(stack, k), ACROSS(stack, k)};
}

INLINE Matrix partial_of(const Job *job, word plane, word subtree) {
    return (Matrix){job->partials + (plane * job->subtrees + subtree) * job->m * job->n, job->n, 1};
}

/* Where a part begins. The last takes the remainder. */
INLINE word edge(word part, word parts, word total, word unit) {
    return part == parts ? total : total / unit * part / parts * unit;
}

static void multiply_part(const void *shared, word task, word thread) {
    const Job *job = shared;
    const word parts = job->column_parts * job->row_parts, part = task % parts, sum = task / parts;
    const word column = part % job->column_parts, row = part / job->column_parts;
    const word subtree = sum % job->subtrees, plane = sum / job->subtrees;
    Product p = {job->m, job->n, job->subtree[subtree].sum, matrix_of(job->stack, 0, plane),
                 matrix_of(job->stack, 1, plane), matrix_of(job->stack, 2, plane),
                 job->scratch + thread * job->room, job->room, job->streams_b};
    if (job->subtrees > 1) p.c = partial_of(job, plane, subtree);
    const word i = edge(row, job->row_parts, p.m, STRIP / 2);
    const word j = edge(column, job->column_parts, p.n, PANEL);
    multiply(part_of(p, i, j, edge(row + 1, job->row_parts, p.m, STRIP / 2) - i,
                     edge(column + 1, job->column_parts, p.n, PANEL) - j));
}

/* Lists subtrees of at most `longest` terms, as far as `*cuts` more cuts allow. */
OUTLINED Subtree *cut_sum(Sum sum, word longest, word merges, word *cuts, Subtree *next) {
    for (; sum.terms > longest && *cuts > 0; sum = second_half(sum), merges++) {
        --*cuts;
        next = cut_sum(first_half(sum), longest, 0, cuts, next);
    }
    *next = (Subtree){sum, merges};
    return next + 1;
}

/* How many subtrees of a sum over the batch let threads keep to the rows that their cores hold
 * already. They must be even, and their operands must outweigh writing and reading their results. */
static word subtrees_by_rows(const Job *job, Sum sum, word threads) {
    word count = 1;
    for (word more = 2; threads % more == 0 && more <= MOST_SUBTREES; count = more, more *= 2) {
        const word rows = sum.rows / more, terms = rows * sum.terms_a_row;
        const int are_even = 2 * rows > sum.leaf && (sum.rows % more == 0 || rows >= 16);
        const int pays = terms >= SPAN && terms * (job->m + job->n) >= 2 * job->m * job->n;
        if (!are_even || !pays || more * job->m * job->n > threads * job->room) break;
    }
    return count;
}

/* If so, threads divide the sum: whole rows of B lie end to end in memory, and columns do not. */
INLINE int streams_rows_of_b(const Job *job) {
    return job->streams_b && ACROSS(job->stack, 1) == 1;
}

/* Subtrees share no operand, as parts of the result would. If the sum is long and its result small,
 * several for each thread even out their lengths. */
static word list_subtrees(const Job *job, Sum sum, word threads) {
    const word wanted = SMALLER(4 * CEILING(threads, job->planes), MOST_SUBTREES / 4);
    const word results = job->planes * job->m * job->n;
    word longest = sum.terms / wanted, cuts = 0;
    const int is_long = longest >= SPAN && longest >= 16 * LARGER(job->m, job->n);
    if (is_long && threads > job->planes && 4 * wanted * results <= job->room)
        cuts = 4 * wanted - 1;
    else if (streams_rows_of_b(job) && threads > job->planes && 4 * wanted * results <= job->room)
        cuts = 4 * wanted - 1, longest = LARGER(longest, SPAN);
    else if (job->planes == 1) {
        cuts = subtrees_by_rows(job, sum, threads) - 1;
        longest = CEILING(sum.rows, cuts + 1) * sum.terms_a_row;
    }
    return cut_sum(sum, longest, 0, &cuts, job->subtree) - job->subtree;
}

INLINE word rows_added_at_once(const Job *job) { return CEILING(ADDED_AT_ONCE, job->n); }

static void add_subtrees(const void *shared, word task, word thread) {
    const Job *job = shared;
    const word plane = task % job->planes, row = task / job->planes * rows_added_at_once(job);
    const word rows = SMALLER(rows_added_at_once(job), job->m - row);
    T *stack[MOST_SUBTREES], **top = stack;
    for (word subtree = 0; subtree < job->subtrees; subtree++) {
        *top++ = from(partial_of(job, plane, subtree), row, 0).at;
        for (word merges = job->subtree[subtree].merges; merges; merges--, top--) {
            T *first = top[-2], *second = top[-1];
            INDEPENDENT for (word i = 0; i < rows * job->n; i++) first[i] += second[i];
        }
    }
    copy_tile(rows, job->n, stack[0], job->n, from(matrix_of(job->stack, 2, plane), row, 0));
}

word KERNEL(const word *args) {
    ThreadPool pool = *(const ThreadPool *)args;
    const word k = args[5], tree_rows = args[6];
    const Sum sum = {0, k, tree_rows, k / tree_rows, args[7]};
    Subtree subtrees[MOST_SUBTREES];
    Job job = {args[2], args[3], args[4], (T *)args[8], (T *)args[9], args[10], args + 12,
               subtrees, 1, 1, 1};
    job.streams_b = args[11] && job.m <= FEW_ROWS;
    /* With few rows the time goes into reading B. */
    const word work = job.planes * LARGER(job.m, 8) * job.n * k;
    pool.threads = LARGER(SMALLER(pool.threads, work / SMALLEST_TASK), 1);
    job.subtrees = list_subtrees(&job, sum, pool.threads);
    const word sums = job.planes * job.subtrees;

    /* Cutting the rows makes each part pack the same B, so the columns go first. But a tall A is a
     * batch, and the steps before and after cut that by rows: those should stay on their cores. */
    const int is_batch = job.m > job.n && ACROSS(job.stack, 0) == 1;
    for (word wanted = CEILING(pool.threads, sums), factor = 2; wanted > 1; factor++)
        for (; wanted % factor == 0; wanted /= factor) {
            const word rows = job.m / job.row_parts, columns = job.n / job.column_parts;
            const int rows_suffice = rows / factor >= STRIP / 2;
            if (is_batch && rows / factor >= MANY_ROWS)
                job.row_parts *= factor;
            else if (columns / factor >= PANEL && (2 * columns >= rows || !rows_suffice))
                job.column_parts *= factor;
            else if (rows_suffice)
                job.row_parts *= factor;
        }
    /* Where it costs nothing, smaller tasks let a fast thread relieve a slow one. */
    const int cuts_finer = pool.threads > 1 && !(job.subtrees > 1 && streams_rows_of_b(&job));
    for (int cut = 0; cuts_finer && cut < 3 && job.n / job.column_parts >= 256; cut++)
        job.column_parts *= 2;
    parallel_for(pool, sums * job.row_parts * job.column_parts, multiply_part, &job);
    if (job.subtrees > 1) {
        const word tasks = job.planes * CEILING(job.m, rows_added_at_once(&job));
        parallel_for(pool, tasks, add_subtrees, &job);
    }
    return 0;
}
