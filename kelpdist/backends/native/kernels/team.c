/* The threads that kernels share their tasks with. This kernel returns the address of `share`.
 *
 * Each thread has a run of tasks of its own, so that it meets the same data step after step, and
 * then takes what is left of the others'. A thread that is asleep, has lost its core or could not
 * be started therefore holds nobody up. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "float_mode.h"
#include "waiting.h"

enum { MAX_THREADS = 256, AWAKE_MICROSECONDS = 1000, STACK_BYTES = 4 << 20 };

/* All in one word, so that a thread that comes late can only claim what is on offer now. */
typedef struct {
    uint64_t next : 26, end : 26, threads : 12;
} Run;

static struct {
    struct {
        _Alignas(128) _Atomic Run run;
    } runs[MAX_THREADS];
    _Alignas(128) _Atomic word unfinished;
    _Alignas(128) _Atomic word round, sleepers;
    Work *work;
    const void *job;
    _Alignas(128) atomic_bool busy;
    word helpers;
    pthread_mutex_t lock;
    pthread_cond_t wake;
} team;

static void take_tasks(word thread) {
    const Run first = team.runs[0].run;
    const word threads = first.threads;
    word done = 0;
    for (word turn = 0; turn < threads; turn++) {
        _Atomic Run *offer = &team.runs[(thread + turn) % threads].run;
        for (Run run = *offer; run.next < run.end && thread < run.threads;) {
            const Run rest = {run.next + 1, run.end, run.threads};
            if (!atomic_compare_exchange_weak(offer, &run, rest)) continue;
            team.work(team.job, run.next, thread);
            done++, run = *offer;
        }
    }
    if (done) team.unfinished -= done;
}

static void *help(void *thread) {
    SET_FLOAT_MODE(GET_FLOAT_MODE() | FLUSH_SUBNORMALS);
    for (;;) {
        const word seen = team.round;
        take_tasks((word)thread);
        const word bedtime = microseconds() + AWAKE_MICROSECONDS;
        for (word turn = 0; team.round == seen && microseconds() < bedtime; turn++) give_way(turn);
        if (team.round != seen) continue;
        pthread_mutex_lock(&team.lock);
        team.sleepers++;
        while (team.round == seen) pthread_cond_wait(&team.wake, &team.lock);
        team.sleepers--;
        pthread_mutex_unlock(&team.lock);
    }
    return 0;
}

/* Signals are for Python's main thread, so the helpers block them all. */
static void hire(word helpers) {
    sigset_t all, before;
    pthread_attr_t attributes;
    pthread_t helper;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    while (team.helpers < helpers)
        pthread_create(&helper, &attributes, help, (void *)++team.helpers);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, 0);
}

static void share(word threads, word tasks, Work *work, const void *job) {
    threads = SMALLER(SMALLER(threads, tasks), MAX_THREADS);
    /* Within a task, or beside another session's, the caller works alone. */
    if (threads < 2 || tasks >> 26 || atomic_exchange(&team.busy, 1)) {
        for (word task = 0; task < tasks; task++) work(job, task, 0);
        return;
    }
    if (team.helpers < threads - 1) hire(threads - 1);
    team.work = work, team.job = job, team.unfinished = tasks;
    for (word thread = 0; thread < threads; thread++)
        team.runs[thread].run =
            (Run){tasks * thread / threads, tasks * (thread + 1) / threads, threads};
    team.round++;
    if (team.sleepers) {
        pthread_mutex_lock(&team.lock);
        pthread_cond_broadcast(&team.wake);
        pthread_mutex_unlock(&team.lock);
    }
    take_tasks(0);
    for (word turn = 0; team.unfinished; turn++) give_way(turn);
    team.busy = 0;
}

/* Also in the child of a fork, which has none of the helpers. */
static void start_afresh(void) {
    __builtin_memset(&team, 0, sizeof team);
    pthread_mutex_init(&team.lock, 0);
    pthread_cond_init(&team.wake, 0);
}

__attribute__((constructor)) static void on_load(void) {
    start_afresh();
    pthread_atfork(0, 0, start_afresh);
}

word KERNEL(const word *args) { return (word)share; }
