/* Runs a table of steps, on a team of threads where that pays. _steps.py writes the table, and
 * puts steps.h and threads.c before this file. */

enum { PAUSE_PER_WAIT = 20 };
enum { LONG_WAIT = 1000000, LONGEST_PAUSE = 200000000, SIGNAL_PERIOD = 50000000 }; /* nanoseconds */
enum { FUEL = 1000000 }; /* instructions, between looks at the clock */

/* Steps that one team sees through. A step that calls BLAS lies in a stage with no team. */
typedef struct {
    const Step *first, *end;
    i64 threads;
    int (*drive)(Call *); /* for a whole loop: says which steps to run, and on what */
} Stage;

typedef struct {
    const Stage *stages;
    i64 stage_count, array_count;
    i64 scratch_offset, scratch_bytes; /* each thread's own part of the arena */
    int (*thread_count)(void);         /* OpenBLAS's limit, which is ours too */
    /* What this needs of Python, whose headers may not be installed. */
    i64 items_offset, data_offset;
    const void *array_type;
    int (*take_gil)(void);
    void (*release_gil)(int);
    int (*check_signals)(void);
    void (*fetch_error)(void **, void **, void **);
} Program;

/* What a whole loop is given in place of scalars. */
typedef struct {
    i64 count, gets_signals;
    void *error[3];
} Request;

typedef struct {
    _Alignas(128) u64 value;
} Counter;

typedef struct {
    Call call; /* first, so that a driver's pointer to it is one to the team */
    const Program *program;
    const Stage *stage;
    int size, status;
    u64 opened, expected; /* the leader's counts of shared steps, and of the helpers' tasks */
    i64 started_at, polled_at, waited, finished_at; /* the leader's, in nanoseconds */
    _Alignas(128) u64 current; /* `opened` while `step` and `arguments` hold, or one of these: */
#define CHANGING 0
#define OVER (~0ull)
    const Step *step;
    char *const *arguments;
    Counter done;                 /* tasks that helpers have finished, over all steps */
    Counter claimed[MAX_THREADS]; /* `current` << 32 | tasks taken from this member's share */
} Team;

static void locate(const Step *step, char **bases, char **arguments) {
    for (i64 i = 0; i < step->argument_count; i++)
        arguments[i] = bases[step->arguments[i].base] + step->arguments[i].offset;
}

/* A member starts on its own share, whose data its core saw in the last step, and then takes
 * from the others'. So a member that is slow or has no core holds nobody up. */
static u64 take_tasks(Team *team, u64 current, const Step *step, char *const *arguments, i64 rank) {
    char *scratch = team->call.scratch + rank * team->program->scratch_bytes;
    u64 count = 0;
    for (int turn = 0; turn < team->size; turn++) {
        i64 owner = (rank + turn) % team->size;
        i64 first = step->tasks * owner / team->size, end = step->tasks * (owner + 1) / team->size;
        u64 *claimed = &team->claimed[owner].value;
        u64 seen = __atomic_load_n(claimed, __ATOMIC_RELAXED);
        while (seen >> 32 <= current) {
            u64 next = seen >> 32 < current ? current << 32 : seen;
            i64 task = first + (unsigned)next;
            if (task >= end) break;
            if (__atomic_compare_exchange_n(claimed, &seen, next + 1, 0, __ATOMIC_RELAXED,
                                            __ATOMIC_RELAXED)) {
                step->task(arguments, step->settings, task, scratch);
                seen = next + 1;
                count++;
            }
        }
    }
    return count;
}

static void run_step(Call *call, const Step *step, char *const *arguments) {
    Team *team = (Team *)call;
    if (step->shared && team->size > 1 && team->current != OVER) {
        __atomic_store_n(&team->current, CHANGING, __ATOMIC_RELAXED);
        __atomic_thread_fence(__ATOMIC_RELEASE);
        __atomic_store_n(&team->step, step, __ATOMIC_RELAXED);
        __atomic_store_n(&team->arguments, arguments, __ATOMIC_RELAXED);
        __atomic_store_n(&team->current, ++team->opened, __ATOMIC_RELEASE);
        team->expected += step->tasks - take_tasks(team, team->opened, step, arguments, 0);
        i64 idle_since = now();
        for (u64 spins = 0; __atomic_load_n(&team->done.value, __ATOMIC_ACQUIRE) != team->expected;)
            relax(&spins);
        team->waited += now() - idle_since;
    } else {
        for (i64 task = 0; task < step->tasks; task++)
            step->task(arguments, step->settings, task, call->scratch);
    }
    if (step->finish) step->finish(arguments);
}

static int waits_too_long(i64 waited, i64 elapsed) { return waited > LONG_WAIT && 2 * waited > elapsed; }

/* Runs Python's signal handlers now and then. It also lets go of a team that does not pay, or
 * whose count of steps will soon not fit in a claim. */
static int is_interrupted(Call *call) {
    Team *team = (Team *)call;
    const Program *program = team->program;
    Request *request = (Request *)call->bases[program->array_count];
    const i64 time = now();
    call->fuel = FUEL;
    if (!team->polled_at) team->polled_at = time;
    if (time - team->polled_at < SIGNAL_PERIOD) return DONE;
    team->polled_at = time;
    if (waits_too_long(team->waited, time - team->started_at) || team->opened >> 31)
        __atomic_store_n(&team->current, OVER, __ATOMIC_RELEASE);
    if (!request->gets_signals) return DONE;
    const int state = program->take_gil(), has_raised = program->check_signals();
    if (has_raised) program->fetch_error(request->error, request->error + 1, request->error + 2);
    program->release_gil(state);
    return has_raised ? INTERRUPTED : DONE;
}

static void lead(Team *team) {
    const Stage *stage = team->stage;
    if (stage->drive)
        team->status = stage->drive(&team->call);
    else
        for (const Step *step = stage->first; step < stage->end; step++) {
            char *arguments[step->argument_count];
            locate(step, team->call.bases, arguments);
            run_step(&team->call, step, arguments);
        }
    __atomic_store_n(&team->current, OVER, __ATOMIC_RELEASE);
    if (team->size > 1) team->finished_at = now();
}

/* The leader may move on at any time until a task is claimed, so `current` is read twice. */
static void help(Team *team, i64 rank) {
    for (u64 last = CHANGING, spins = 0;;) {
        const u64 current = __atomic_load_n(&team->current, __ATOMIC_ACQUIRE);
        if (current == OVER) return;
        const Step *step = __atomic_load_n(&team->step, __ATOMIC_RELAXED);
        char *const *arguments = __atomic_load_n(&team->arguments, __ATOMIC_RELAXED);
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
        if (current == last || current == CHANGING ||
            current != __atomic_load_n(&team->current, __ATOMIC_RELAXED)) {
            relax(&spins);
            continue;
        }
        const u64 count = take_tasks(team, current, step, arguments, rank);
        if (count) __atomic_fetch_add(&team->done.value, count, __ATOMIC_RELEASE);
        last = current, spins = 0;
    }
}

static void work(void *team, int rank) {
    if (rank == 0)
        lead(team);
    else
        help(team, rank);
}

static i64 alone_until;

static int hold_team(void) {
    return now() >= __atomic_load_n(&alone_until, __ATOMIC_RELAXED) && hold_pool();
}

/* Where other processes have the cores, waiting for a helper to get one takes far longer than the
 * work. Calls then go alone for long enough that trying again costs a few percent. */
static void run_as_team(Team *team) {
    team->started_at = now();
    run_on_threads(team->size, work, team);
    i64 end = now(), waited = team->waited + end - team->finished_at;
    if (waits_too_long(waited, end - team->started_at)) {
        i64 pause = PAUSE_PER_WAIT * waited;
        pause = pause < LONGEST_PAUSE ? pause : LONGEST_PAUSE;
        __atomic_store_n(&alone_until, end + pause, __ATOMIC_RELAXED);
    }
    release_pool();
}

/* `arrays` is a tuple of the inputs, the outputs and the arena. The caller keeps it alive, so it
 * can be read without the GIL. With NOT_AN_ARRAY, it has done nothing. */
int run(const Program *program, const char *arrays, char *scalars) {
    char *const *items = (char *const *)(arrays + program->items_offset);
    char *bases[program->array_count + 1];
    for (i64 i = 0; i < program->array_count; i++) {
        void **data = (void **)(items[i] + program->data_offset);
        if (data[-1] != program->array_type) return NOT_AN_ARRAY;
        bases[i] = *data;
    }
    bases[program->array_count - 1] += -(u64)bases[program->array_count - 1] & 63;
    bases[program->array_count] = scalars;

    Team team;
    char *scratch = bases[program->array_count - 1] + program->scratch_offset;
    team.program = program;
    team.status = DONE;
    for (i64 i = 0; i < program->stage_count; i++) {
        team.stage = &program->stages[i];
        team.size = team.stage->threads;
        if (team.size > 1 && program->thread_count) {
            int allowed = program->thread_count();
            if (allowed < team.size) team.size = allowed > 1 ? allowed : 1;
        }
        if (team.size > 1 && !hold_team()) team.size = 1;
        team.call = (Call){bases, team.stage->first, scratch, run_step, is_interrupted, FUEL};
        team.current = team.opened = team.expected = team.done.value = 0;
        team.started_at = team.polled_at = team.waited = 0;
        for (int rank = 0; rank < team.size; rank++) team.claimed[rank].value = 0;
        if (team.size > 1)
            run_as_team(&team);
        else
            work(&team, 0);
    }
    return team.status;
}
