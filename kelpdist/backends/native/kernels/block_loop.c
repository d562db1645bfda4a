/* Runs a command buffer on each block of rows. The buffer is written for the first block, and a
 * list of moves says which of its words differ for the others. The last block may be shorter, so it
 * has a buffer of its own. */
#include <stdatomic.h>

typedef struct {
    word at, by, step;
} Move;

typedef struct {
    const word *words;
    word length;
    const Move *moves;
    word move_count;
} CommandBuffer;

typedef struct {
    ThreadPool pool;
    word blocks, tasks;
    word own_tasks, first_task, task_step;
    CommandBuffer full, last;
    _Atomic word failed;
} BlockLoop;

static void run_task(const void *job, word turn, word thread) {
    BlockLoop *b = (BlockLoop *)job;
    const word task = b->first_task + turn * b->task_step;
    const word first = b->blocks * task / b->tasks;
    word words[LARGER(b->full.length, b->last.length)];
    for (word block = first; block < b->blocks * (task + 1) / b->tasks; block++) {
        const CommandBuffer s = block + 1 < b->blocks ? b->full : b->last;
        const word counts[] = {block, task, thread, block > first};
        __builtin_memcpy(words, s.words, s.length * sizeof *words);
        for (const Move *m = s.moves; m < s.moves + s.move_count; m++)
            words[m->at] += counts[m->by] * m->step;
        if (run_commands(words)) b->failed = 1;
    }
}

word KERNEL(const word *args) {
    BlockLoop b = {.failed = 0};
    __builtin_memcpy(&b, args, __builtin_offsetof(BlockLoop, failed));
    parallel_for(b.pool, b.own_tasks, run_task, &b);
    return b.failed;
}
