/* The helper threads. They start when first called for, and a forked child starts its own. */

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

enum { MAX_THREADS = 64, SPINS_BEFORE_YIELD = 2000 };
/* Nanoseconds for which a helper awaits the next call awake. Waking it takes tens of thousands. */
enum { SPIN_TIME = 2000000 };
enum { IDLE, OFFERED, WORKING };

static i64 now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ll + time.tv_nsec;
}

static void relax(u64 *spins) {
    if (++*spins > SPINS_BEFORE_YIELD) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
}

typedef struct {
    _Alignas(128) int state;
    pthread_mutex_t lock;
    pthread_cond_t wake;
} Helper;

static struct {
    int held, started;
    void (*work)(void *argument, int rank);
    void *argument;
    Helper helpers[MAX_THREADS]; /* by rank, so that a core keeps its share from call to call */
} pool;

static void forget_helpers(void) { pool.held = pool.started = 0; }

__attribute__((constructor)) static void set_up(void) { pthread_atfork(0, 0, forget_helpers); }

static int is_offered(Helper *helper) {
    return __atomic_load_n(&helper->state, __ATOMIC_RELAXED) == OFFERED;
}

/* The helper accepts an offer, or the caller withdraws it: whichever comes first. */
static int settle_offer(Helper *helper, int state) {
    int offered = OFFERED;
    return __atomic_compare_exchange_n(&helper->state, &offered, state, 0, __ATOMIC_ACQUIRE,
                                       __ATOMIC_RELAXED);
}

static void *serve(void *argument) {
    Helper *helper = argument;
    for (;;) {
        const i64 until = now() + SPIN_TIME;
        for (u64 spins = 0; !is_offered(helper) && now() < until;) relax(&spins);
        if (settle_offer(helper, WORKING)) {
            pool.work(pool.argument, helper - pool.helpers);
            __atomic_store_n(&helper->state, IDLE, __ATOMIC_RELEASE);
        } else if (now() >= until) {
            pthread_mutex_lock(&helper->lock);
            if (!is_offered(helper)) pthread_cond_wait(&helper->wake, &helper->lock);
            pthread_mutex_unlock(&helper->lock);
        }
    }
}

static int start(Helper *helper) {
    helper->state = IDLE;
    pthread_mutex_init(&helper->lock, 0);
    pthread_cond_init(&helper->wake, 0);
    sigset_t all, before; /* signals are for Python's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    const int failed = pthread_create(&thread, 0, serve, helper);
    pthread_sigmask(SIG_SETMASK, &before, 0);
    return !failed;
}

/* The pool serves one caller at a time. Another works alone rather than queue for it. */
static int hold_pool(void) { return !__atomic_exchange_n(&pool.held, 1, __ATOMIC_ACQUIRE); }
static void release_pool(void) { __atomic_store_n(&pool.held, 0, __ATOMIC_RELEASE); }

/* Runs rank 0 here, and offers the other ranks to helpers for as long as that takes.
 * Rank 0 must be able to do it all, so a pool that cannot grow costs only speed. */
static void run_on_threads(int count, void (*work)(void *, int), void *argument) {
    while (pool.started < count - 1 && start(&pool.helpers[pool.started + 1])) pool.started++;
    Helper *const first = pool.helpers + 1;
    Helper *const end = first + (pool.started < count - 1 ? pool.started : count - 1);
    pool.work = work;
    pool.argument = argument;
    for (Helper *helper = first; helper < end; helper++) {
        pthread_mutex_lock(&helper->lock);
        __atomic_store_n(&helper->state, OFFERED, __ATOMIC_RELEASE);
        pthread_mutex_unlock(&helper->lock);
        pthread_cond_signal(&helper->wake);
    }
    work(argument, 0);
    for (Helper *helper = first; helper < end; helper++)
        if (!settle_offer(helper, IDLE))
            for (u64 spins = 0; __atomic_load_n(&helper->state, __ATOMIC_ACQUIRE) != IDLE;)
                relax(&spins);
}
