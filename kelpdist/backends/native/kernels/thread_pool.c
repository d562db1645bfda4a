/* The thread pool, with work stealing. This kernel returns the address of `run_tasks`.
 *
 * Each thread starts on its own range of tasks, so that it sees the same data step after step, and
 * then steals what is left of the other ranges, from their ends. A thread that is asleep, has lost
 * its core or could not be started delays nobody. Idle workers spin for a while, and then sleep. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "float_mode.h"
#include "spin_wait.h"

enum { MAX_THREADS = 256, SPIN_MICROSECONDS = 1000, STACK_BYTES = 4 << 20 };

/* One atomic word, so that a thread that wakes late cannot take a task of an earlier round. */
typedef struct {
    uint64_t next : 26, end : 26, threads : 12;
} TaskRange;

static struct {
    struct {
        _Alignas(128) _Atomic TaskRange range;
    } ranges[MAX_THREADS];
    _Alignas(128) _Atomic word unfinished;
    _Alignas(128) _Atomic word round, sleepers;
    TaskFunction *work;
    const void *job;
    _Alignas(128) atomic_bool busy;
    word workers;
    pthread_mutex_t lock;
    pthread_cond_t wake;
} pool;

static void take_tasks(word thread) {
    const TaskRange first = pool.ranges[0].range;
    const word threads = first.threads;
    for (word turn = 0; turn < threads; turn++) {
        const int steals = turn > 0;
        word done = 0;
        _Atomic TaskRange *queue = &pool.ranges[(thread + turn) % threads].range;
        for (TaskRange range = *queue; range.next < range.end && thread < range.threads;) {
            const TaskRange rest = {range.next + !steals, range.end - steals, range.threads};
            if (!atomic_compare_exchange_weak(queue, &range, rest)) continue;
            pool.work(pool.job, steals ? rest.end : range.next, thread);
            done++, range = *queue;
        }
        /* At once, or the round would last until its slowest thread has looked at every range. */
        if (done) pool.unfinished -= done;
    }
}

static void *worker_loop(void *thread) {
    SET_FLOAT_MODE(GET_FLOAT_MODE() | FLUSH_SUBNORMALS);
    for (;;) {
        const word seen = pool.round;
        take_tasks((word)thread);
        const word sleep_at = microseconds() + SPIN_MICROSECONDS;
        for (word turn = 0; pool.round == seen && microseconds() < sleep_at; turn++)
            spin_pause(turn);
        if (pool.round != seen) continue;
        pthread_mutex_lock(&pool.lock);
        pool.sleepers++;
        while (pool.round == seen) pthread_cond_wait(&pool.wake, &pool.lock);
        pool.sleepers--;
        pthread_mutex_unlock(&pool.lock);
    }
    return 0;
}

/* Signals are for Python's main thread, so the workers block them all. */
static void start_workers(word workers) {
    sigset_t all, before;
    pthread_attr_t attributes;
    pthread_t worker;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    while (pool.workers < workers)
        pthread_create(&worker, &attributes, worker_loop, (void *)++pool.workers);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, 0);
}

static void run_tasks(word threads, word tasks, TaskFunction *work, const void *job) {
    threads = SMALLER(SMALLER(threads, tasks), MAX_THREADS);
    /* If the pool is busy (in a nested call, or with another session), the caller works alone. */
    if (threads < 2 || tasks >> 26 || atomic_exchange(&pool.busy, 1)) {
        for (word task = 0; task < tasks; task++) work(job, task, 0);
        return;
    }
    if (pool.workers < threads - 1) start_workers(threads - 1);
    pool.work = work, pool.job = job, pool.unfinished = tasks;
    for (word thread = 0; thread < threads; thread++)
        pool.ranges[thread].range =
            (TaskRange){tasks * thread / threads, tasks * (thread + 1) / threads, threads};
    pool.round++;
    if (pool.sleepers) {
        pthread_mutex_lock(&pool.lock);
        pthread_cond_broadcast(&pool.wake);
        pthread_mutex_unlock(&pool.lock);
    }
    take_tasks(0);
    for (word turn = 0; pool.unfinished; turn++) spin_pause(turn);
    pool.busy = 0;
}

/* Also in the child of a fork, which has none of the workers. */
static void reset_pool(void) {
    __builtin_memset(&pool, 0, sizeof pool);
    pthread_mutex_init(&pool.lock, 0);
    pthread_cond_init(&pool.wake, 0);
}

__attribute__((constructor)) static void on_load(void) {
    reset_pool();
    pthread_atfork(0, 0, reset_pool);
}

word KERNEL(const word *args) { return (word)run_tasks; }
