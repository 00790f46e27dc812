/* What runtime.c shares with the code that _drivers.py writes for a whole loop. */

typedef long long i64;
typedef unsigned long long u64;

enum { DONE, NOT_AN_ARRAY, FAILED, INTERRUPTED };

typedef struct {
    i64 base, offset; /* bytes from the start of one of the call's arrays */
} Address;

typedef struct {
    void (*task)(char *const *arguments, const void *settings, i64 task, char *scratch);
    void (*finish)(char *const *arguments); /* joins the tasks' partial results, if any */
    const void *settings;
    i64 tasks, shared;
    i64 argument_count;
    const Address *arguments; /* none if a driver works them out */
} Step;

typedef struct Call {
    char **bases;
    const Step *steps;
    char *scratch;
    void (*run)(struct Call *, const Step *, char *const *arguments);
    int (*is_interrupted)(struct Call *);
    i64 fuel; /* the work that is left until that should be asked again */
} Call;
