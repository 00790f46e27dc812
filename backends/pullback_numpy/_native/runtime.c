/* Runs a table of steps, on a team of threads where that pays. _program.py writes the table,
 * and puts threads.c before this file. */

enum { PAUSE_PER_WAIT = 20 };
enum { LONG_WAIT = 1000000, LONGEST_PAUSE = 200000000 }; /* nanoseconds */

typedef struct {
    i64 base, offset; /* bytes from the start of one of the call's arrays */
} Address;

typedef struct {
    void (*task)(char *const *arguments, const void *settings, i64 task, char *scratch);
    void (*finish)(char *const *arguments); /* joins the tasks' partial results, if any */
    const void *settings;
    i64 tasks, shared;
    i64 argument_count;
    const Address *arguments;
} Step;

/* Steps that one team sees through. A step that calls BLAS lies in a stage with no team. */
typedef struct {
    const Step *first, *end;
    i64 threads;
} Stage;

typedef struct {
    const Stage *stages;
    i64 stage_count, array_count;
    i64 scratch_offset, scratch_bytes; /* each thread's own part of the arena */
    int (*thread_count)(void);         /* OpenBLAS's limit, which is ours too */
    /* How to find an array's data in a tuple of arrays, with no Python headers installed. */
    i64 items_offset, data_offset;
    const void *array_type;
} Program;

typedef struct {
    _Alignas(128) u64 value;
} Counter;

typedef struct {
    const Program *program;
    const Stage *stage;
    char **bases;
    int size;
    i64 waited, finished_at; /* the leader's, in nanoseconds */
    Counter current; /* 1 + the index of the step that is open, or ~0 when the stage is over */
    Counter done;    /* tasks that helpers have finished, over all steps */
    Counter claimed[MAX_THREADS]; /* `current` << 32 | tasks taken from this member's share */
} Team;

static void locate(const Step *step, char **bases, char **arguments) {
    for (i64 i = 0; i < step->argument_count; i++)
        arguments[i] = bases[step->arguments[i].base] + step->arguments[i].offset;
}

/* A member starts on its own share, whose data its core saw in the last step, and then takes
 * from the others'. So a member that is slow or has no core holds nobody up. */
static u64 take_tasks(Team *team, u64 current, i64 rank, char **arguments, char *scratch) {
    const Step *step = team->stage->first + (current - 1);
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

static void lead(Team *team, char *scratch) {
    u64 expected = 0;
    for (const Step *step = team->stage->first; step < team->stage->end; step++) {
        char *arguments[step->argument_count];
        locate(step, team->bases, arguments);
        if (step->shared && team->size > 1) {
            u64 current = step - team->stage->first + 1;
            __atomic_store_n(&team->current.value, current, __ATOMIC_RELEASE);
            expected += step->tasks - take_tasks(team, current, 0, arguments, scratch);
            i64 idle_since = now();
            for (u64 spins = 0; __atomic_load_n(&team->done.value, __ATOMIC_ACQUIRE) != expected;)
                relax(&spins);
            team->waited += now() - idle_since;
        } else {
            for (i64 task = 0; task < step->tasks; task++)
                step->task(arguments, step->settings, task, scratch);
        }
        if (step->finish) step->finish(arguments);
    }
    __atomic_store_n(&team->current.value, ~0ull, __ATOMIC_RELEASE);
    if (team->size > 1) team->finished_at = now();
}

static void help(Team *team, i64 rank, char *scratch) {
    for (u64 last = 0, current;; last = current) {
        for (u64 spins = 0;
             (current = __atomic_load_n(&team->current.value, __ATOMIC_ACQUIRE)) == last;)
            relax(&spins);
        if (current == ~0ull) return;
        const Step *step = team->stage->first + (current - 1);
        char *arguments[step->argument_count];
        locate(step, team->bases, arguments);
        u64 count = take_tasks(team, current, rank, arguments, scratch);
        if (count) __atomic_fetch_add(&team->done.value, count, __ATOMIC_RELEASE);
    }
}

static void work(void *argument, int rank) {
    Team *team = argument;
    const Program *program = team->program;
    char *arena = team->bases[program->array_count - 1];
    char *scratch = arena + program->scratch_offset + rank * program->scratch_bytes;
    if (rank == 0)
        lead(team, scratch);
    else
        help(team, rank, scratch);
}

static i64 alone_until;

static int hold_team(void) {
    return now() >= __atomic_load_n(&alone_until, __ATOMIC_RELAXED) && hold_pool();
}

/* Where other processes have the cores, waiting for a helper to get one takes far longer than the
 * work. Calls then go alone for long enough that trying again costs a few percent. */
static void run_as_team(Team *team) {
    i64 start = now();
    team->waited = 0;
    run_on_threads(team->size, work, team);
    i64 end = now(), waited = team->waited + end - team->finished_at;
    if (waited > LONG_WAIT && 2 * waited > end - start) {
        i64 pause = PAUSE_PER_WAIT * waited;
        pause = pause < LONGEST_PAUSE ? pause : LONGEST_PAUSE;
        __atomic_store_n(&alone_until, end + pause, __ATOMIC_RELAXED);
    }
    release_pool();
}

/* `arrays` is a tuple of the inputs, the outputs and the arena. The caller keeps it alive, so it
 * can be read without the GIL. Gives 1, having done nothing, if an item is not an ndarray. */
int run(const Program *program, const char *arrays, char *scalars) {
    char *const *items = (char *const *)(arrays + program->items_offset);
    char *bases[program->array_count + 1];
    for (i64 i = 0; i < program->array_count; i++) {
        void **data = (void **)(items[i] + program->data_offset);
        if (data[-1] != program->array_type) return 1;
        bases[i] = *data;
    }
    bases[program->array_count - 1] += -(u64)bases[program->array_count - 1] & 63;
    bases[program->array_count] = scalars;

    Team team;
    team.waited = 0;
    team.program = program;
    team.bases = bases;
    for (i64 i = 0; i < program->stage_count; i++) {
        team.stage = &program->stages[i];
        team.size = team.stage->threads;
        if (team.size > 1 && program->thread_count) {
            int allowed = program->thread_count();
            if (allowed < team.size) team.size = allowed > 1 ? allowed : 1;
        }
        if (team.size > 1 && !hold_team()) team.size = 1;
        team.current.value = team.done.value = 0;
        for (int rank = 0; rank < team.size; rank++) team.claimed[rank].value = 0;
        if (team.size > 1)
            run_as_team(&team);
        else
            work(&team, 0);
    }
    return 0;
}
