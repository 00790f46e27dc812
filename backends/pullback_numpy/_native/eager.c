/* Eager ops on large arrays, as tasks of runtime.c. _eager.py and _sweep_tables.py write their tables.
 *
 * The arithmetic is that of NumPy's own inner loops, or is done in the same order. So no result
 * changes when this file takes over from NumPy, or with the number of threads. */

#include <fenv.h>
#include <string.h>

#ifdef __clang__
#define VECTORISED _Pragma("clang loop vectorize(enable)") for
#else
#pragma GCC optimize("tree-vectorize", "vect-cost-model=dynamic")
#define VECTORISED _Pragma("GCC ivdep") for
#endif

typedef long long i64;
typedef unsigned char u8;
typedef struct {
    i64 halves[2];
} Wide;

enum { MAX_AXES = 8, REGISTER_ALIGNMENT = 64 };
enum { DIVIDED = 1, OVERFLOWED = 2, UNDERFLOWED = 4, INVALID = 8, DECLINED = 16 };

static i64 least(i64 a, i64 b) { return a < b ? a : b; }

/* A strided loop, as NumPy declares it. */
#define LOOP(name) int name(void *context, char *const *at, const i64 *count, const i64 *steps, void *data)
typedef struct {
    LOOP((*run));
    void *context, *data;
} Loop;

/* The loops that NumPy has no ufunc for. Their operands have no gaps. */

#define WHERE(name, T) \
    LOOP(name) { \
        const u8 *condition = (u8 *)at[0]; \
        const T *a = (T *)at[1], *b = (T *)at[2]; \
        T *out = (T *)at[3]; \
        VECTORISED (i64 i = 0, n = *count; i < n; i++) { \
            const T mask = -(T)(condition[i] != 0); \
            out[i] = (a[i] & mask) | (b[i] & ~mask); \
        } \
        return 0; \
    }
WHERE(where_1, u8) WHERE(where_4, int) WHERE(where_8, i64)

#define CAST(name, From, To, parts, expression) \
    LOOP(name) { \
        const From *in = (From *)at[0]; \
        To *out = (To *)at[1]; \
        VECTORISED (i64 i = 0, n = *count; i < n; i++) { \
            const From x = in[i]; \
            out[parts * i] = expression; \
            if (parts == 2) out[2 * i + 1] = 0; \
        } \
        return 0; \
    }
CAST(bool_to_float32, u8, float, 1, x != 0) CAST(bool_to_float64, u8, double, 1, x != 0)
CAST(float32_to_float64, float, double, 1, x) CAST(float64_to_float32, double, float, 1, x)
CAST(float32_to_complex64, float, float, 2, x) CAST(float64_to_complex128, double, double, 2, x)

/* A rectangle of elements, in some array. */
typedef struct {
    char *at;
    i64 down, across; /* bytes */
} Tile;

#define COPY(name, T) \
    static void name(Tile to, Tile from, i64 rows, i64 columns) { \
        for (; rows--; to.at += to.down, from.at += from.down) { \
            if (to.across == sizeof(T) && from.across == 0) { \
                const T x = *(T *)from.at; \
                VECTORISED (i64 i = 0; i < columns; i++) ((T *)to.at)[i] = x; \
            } else if (to.across == sizeof(T) && from.across == sizeof(T)) { \
                memcpy(to.at, from.at, columns * sizeof(T)); \
            } else if (to.across == sizeof(T) && from.across == -(i64)sizeof(T)) { \
                VECTORISED (i64 i = 0; i < columns; i++) ((T *)to.at)[i] = ((T *)from.at)[-i]; \
            } else { \
                for (i64 i = 0; i < columns; i++) \
                    *(T *)(to.at + i * to.across) = *(T *)(from.at + i * from.across); \
            } \
        } \
    }
COPY(copy_1, u8) COPY(copy_4, int) COPY(copy_8, i64) COPY(copy_16, Wide)

static Tile turned(Tile tile) { return (Tile){tile.at, tile.across, tile.down}; }

static void copy(Tile to, Tile from, i64 rows, i64 columns, i64 size) {
    void (*sized)(Tile, Tile, i64, i64) = size == 8 ? copy_8 : size == 4 ? copy_4 : size == 1 ? copy_1 : copy_16;
    if (columns < 8 && rows > columns)
        sized(turned(to), turned(from), columns, rows);
    else
        sized(to, from, rows, columns);
}

/* Every table begins so. A shape has at least two axes, and the slowest comes first. */
typedef struct {
    i64 kind, tasks, arrays;
} Head;

static void unravel(i64 flat, const i64 *shape, i64 axes, i64 *index) {
    for (i64 k = axes - 1; k > 0; k--) index[k] = flat % shape[k], flat /= shape[k];
    index[0] = flat;
}

static i64 offset_of(const i64 *index, const i64 *strides, i64 axes) {
    i64 offset = 0;
    for (i64 k = 0; k < axes; k++) offset += index[k] * strides[k];
    return offset;
}

/* Sweeps: each block of elements goes through all the instructions while it is in the cache. */

enum { APPLY, APPLY_ONCE, SPREAD, FETCH, STORE }; /* SPREAD fills a register from one element */

typedef struct {
    i64 code, count, places[4]; /* an array's position, or the complement of a register's */
    i64 steps[4];               /* in bytes. To move, they are the register's step and the size */
    Loop loop;
} Instruction;

typedef struct {
    Head head;
    i64 axes, shape[MAX_AXES], size;
    i64 block, is_within_row; /* otherwise a block is made of whole rows */
    i64 registers, register_bytes, instructions;
    i64 strides[][MAX_AXES]; /* of each array. The instructions follow */
} Sweep;

static void move(const Sweep *sweep, const Instruction *how, char *array, char *reg, const i64 *start, i64 n) {
    const i64 last = sweep->axes - 1, *shape = sweep->shape, *strides = sweep->strides[how->places[0]];
    const i64 columns = sweep->is_within_row ? n : shape[last];
    i64 index[MAX_AXES];
    memcpy(index, start, sizeof index);
    Tile near = {reg, columns * how->steps[0], how->steps[0]};
    for (i64 left = sweep->is_within_row ? 1 : n / columns, rows; left; left -= rows) {
        rows = least(left, shape[last - 1] - index[last - 1]);
        const Tile far = {array + offset_of(index, strides, last + 1), strides[last - 1], strides[last]};
        copy(how->code == FETCH ? near : far, how->code == FETCH ? far : near, rows, columns, how->steps[1]);
        near.at += rows * near.down;
        index[last - 1] = 0;
        for (i64 k = last - 2; k >= 0 && ++index[k] == shape[k]; k--) index[k] = 0;
    }
}

static void run_sweep(const Sweep *sweep, char *const *arrays, i64 task) {
    const Instruction *first = (Instruction *)sweep->strides[sweep->head.arrays];
    const i64 axes = sweep->axes, row = sweep->shape[axes - 1], one = 1;
    const i64 grain = sweep->is_within_row && (row > sweep->block || row == sweep->size) ? 64 : row;
    const i64 grains = (sweep->size + grain - 1) / grain, tasks = sweep->head.tasks;
    const i64 end = least(grains * (task + 1) / tasks * grain, sweep->size);
    char space[sweep->registers * sweep->register_bytes + REGISTER_ALIGNMENT];
    char *registers = space + (-(unsigned long long)space & (REGISTER_ALIGNMENT - 1));
    for (i64 position = grains * task / tasks * grain, n; position < end; position += n) {
        i64 index[MAX_AXES];
        unravel(position, sweep->shape, axes, index);
        n = least(sweep->block, end - position);
        if (sweep->is_within_row) n = least(n, row - index[axes - 1]);
        for (const Instruction *next = first; next < first + sweep->instructions; next++) {
            char *at[4];
            for (i64 i = 0; i < next->count; i++) {
                const i64 place = next->places[i];
                at[i] = place < 0 ? registers + ~place * sweep->register_bytes
                                  : arrays[place] + offset_of(index, sweep->strides[place], axes);
            }
            if (next->code <= APPLY_ONCE)
                next->loop.run(next->loop.context, at, next->code == APPLY ? &n : &one, next->steps, next->loop.data);
            else if (next->code == SPREAD)
                copy((Tile){at[1], 0, next->steps[1]}, (Tile){at[0], 0, 0}, 1, n, next->steps[1]);
            else
                move(sweep, next, arrays[next->places[0]], at[1], index, n);
        }
    }
}

/* Reductions. A fold takes a tile into the totals, which have a stride of 0 along one axis. */

#define FOLD(name) void name(const Loop *loop, Tile totals, Tile x, i64 rows, i64 columns)

enum { LANES = 8, PAIRWISE_BLOCK = 128 }; /* NumPy's pairwise sum has these */

static i64 first_half(i64 n) { return n / 2 - n / 2 % LANES; }

#define SUM(name, T) \
    static T pairwise_##name(const T *x, i64 n) { \
        if (n > PAIRWISE_BLOCK) \
            return pairwise_##name(x, first_half(n)) + pairwise_##name(x + first_half(n), n - first_half(n)); \
        typedef T Half __attribute__((vector_size(LANES / 2 * sizeof(T)), aligned(sizeof(T)))); \
        Half low = ((Half *)x)[0], high = ((Half *)x)[1]; \
        i64 i = LANES; \
        for (; i + LANES <= n; i += LANES) low += ((Half *)(x + i))[0], high += ((Half *)(x + i))[1]; \
        T sum = ((low[0] + low[1]) + (low[2] + low[3])) + ((high[0] + high[1]) + (high[2] + high[3])); \
        for (; i < n; i++) sum += x[i]; \
        return sum; \
    } \
    FOLD(name) { \
        for (; rows--; totals.at += totals.down, x.at += x.down) { \
            T *out = (T *)totals.at, *in = (T *)x.at, sum = *in; \
            if (totals.across) { \
                VECTORISED (i64 i = 0; i < columns; i++) out[i] += in[i]; \
                continue; \
            } \
            if (columns >= LANES) sum = pairwise_##name(in, columns); \
            else for (int i = 1; i < LANES && i < columns; i++) sum += in[i]; \
            *out += sum; \
        } \
    }
SUM(sum_float32, float) SUM(sum_float64, double)

FOLD(sum_bool) {
    for (; rows--; totals.at += totals.down, x.at += x.down) {
        i64 *out = (i64 *)totals.at, count = 0;
        if (totals.across) {
            VECTORISED (i64 i = 0; i < columns; i++) out[i] += x.at[i] != 0;
            continue;
        }
        VECTORISED (i64 i = 0; i < columns; i++) count += x.at[i] != 0;
        *out += count;
    }
}

static void fold_rows(const Loop *loop, Tile totals, Tile x, i64 rows, i64 columns) {
    const i64 steps[] = {totals.across, x.across, totals.across};
    for (; rows--; totals.at += totals.down, x.at += x.down)
        loop->run(loop->context, (char *[]){totals.at, x.at, totals.at}, &columns, steps, loop->data);
}

/* For a ufunc whose order does not matter. Short rows are taken some hundreds at a time. */
FOLD(fold_by_loop) {
    enum { SHORT = 24, MANY = 256 };
    if (columns >= SHORT) return fold_rows(loop, totals, x, rows, columns);
    for (; rows > 0; rows -= MANY, totals.at += MANY * totals.down, x.at += MANY * x.down)
        fold_rows(loop, turned(totals), turned(x), columns, least(rows, MANY));
}

typedef struct {
    Head head;
    i64 axes, shape[MAX_AXES], strides[2][MAX_AXES];
    i64 shared; /* the axis that the tasks share. If negative, each has a branch of a pairwise sum */
    FOLD((*fold));
    Loop loop;
} Reduction;

static void run_reduction(const Reduction *table, char *const *arrays, i64 task) {
    const i64 last = table->axes - 1, tasks = table->head.tasks, shared = table->shared;
    const i64 *in = table->strides[0], *out = table->strides[1];
    i64 shape[MAX_AXES], index[MAX_AXES], tiles = 1;
    memcpy(shape, table->shape, sizeof shape);
    char *x = arrays[0], *totals = arrays[1];
    if (shared < 0) {
        for (i64 bit = tasks / 2; bit; bit /= 2) {
            const i64 half = first_half(shape[last]);
            if (task & bit) x += half * in[last];
            shape[last] = task & bit ? shape[last] - half : half;
        }
        totals += task * out[0];
    } else {
        const i64 start = shape[shared] * task / tasks;
        shape[shared] = shape[shared] * (task + 1) / tasks - start;
        x += start * in[shared], totals += start * out[shared];
        if (!shape[shared]) return;
    }
    for (i64 k = 0; k < last - 1; k++) tiles *= shape[k];
    for (i64 tile = 0; tile < tiles; tile++) {
        unravel(tile, shape, last - 1, index);
        table->fold(&table->loop, (Tile){totals + offset_of(index, out, last - 1), out[last - 1], out[last]},
                    (Tile){x + offset_of(index, in, last - 1), in[last - 1], in[last]}, shape[last - 1], shape[last]);
    }
}

/* Running sums and products along the middle axis of (outer, length, row). The result has no gaps. */

typedef struct {
    Head head;
    i64 outer, length, row, strides[3], size, multiplies;
} Running;

#define RUN(T, OPERATOR) \
    for (i64 o = first; o < end; o++) { \
        const char *x = arrays[0] + o * strides[0]; \
        T *out = (T *)arrays[1] + o * length * row, total = *(T *)x; \
        for (i64 k = left; k < right; k++) out[k] = *(T *)(x + k * strides[2]); \
        if (row == 1) { \
            for (i64 i = 1; i < length; i++) out[i] = total = total OPERATOR *(T *)(x + i * strides[1]); \
            continue; \
        } \
        for (i64 i = 1; i < length; i++, out += row) \
            VECTORISED (i64 k = left; k < right; k++) \
                out[row + k] = out[k] OPERATOR *(T *)(x + i * strides[1] + k * strides[2]); \
    }

static void run_running(const Running *table, char *const *arrays, i64 task) {
    const i64 tasks = table->head.tasks, outer = table->outer, length = table->length, row = table->row;
    const i64 strides[] = {table->strides[0], table->strides[1], table->strides[2]};
    i64 first = 0, end = outer, left = 0, right = row;
    if (outer >= tasks) first = outer * task / tasks, end = outer * (task + 1) / tasks;
    else left = row * task / tasks, right = row * (task + 1) / tasks;
    if (table->size == 8 && table->multiplies) RUN(double, *)
    else if (table->size == 8) RUN(double, +)
    else if (table->multiplies) RUN(float, *)
    else RUN(float, +)
}

/* Indexing one axis by an array. The whole is (outer, length, row), and the part (outer, count, row). */

typedef struct {
    Head head;
    i64 outer, length, count, row, size; /* a row has `row` words of `size` bytes */
} Indexing;

static int is_in_bounds(const i64 *positions, i64 count, i64 length) {
    i64 outside = 0;
    VECTORISED (i64 i = 0; i < count; i++) outside |= (positions[i] < -length) | (positions[i] >= length);
    return !outside;
}

#define EACH_ROW(T, first, end, statement) \
    for (i64 o = 0; o < outer; o++) \
        for (i64 i = first; i < end; i++) { \
            T *whole = (T *)arrays[0] + (o * length + positions[i] + (positions[i] < 0 ? length : 0)) * row; \
            T *part = (T *)arrays[2] + (o * count + i) * row; \
            if (row <= 4) { \
                for (int k = 0; k < 4 && k < row; k++) statement; \
            } else { \
                VECTORISED (i64 k = 0; k < row; k++) statement; \
            } \
        }

static int run_indexing(const Indexing *table, char *const *arrays, i64 task, int adds) {
    const i64 outer = table->outer, length = table->length, count = table->count, row = table->row;
    const i64 first = count * task / table->head.tasks, end = count * (task + 1) / table->head.tasks;
    const i64 *positions = (i64 *)arrays[1];
    if (!is_in_bounds(positions + first, end - first, length)) return DECLINED;
    if (!adds && table->size == 8) EACH_ROW(i64, first, end, part[k] = whole[k])
    else if (!adds) EACH_ROW(int, first, end, part[k] = whole[k])
    else if (table->size == 8) EACH_ROW(double, first, end, whole[k] += part[k])
    else EACH_ROW(float, first, end, whole[k] += part[k])
    return 0;
}

/* Matrix products, by the loop of `np.matmul`. The tasks share the tiles of all the matrices. */

typedef struct {
    Head head;
    i64 axes, stack[MAX_AXES], strides[3][MAX_AXES], inner;
    i64 steps[9]; /* as the loop takes them: three that go unused, and then two for each array */
    Loop loop;
    i64 matrices, rows, columns;
    i64 cuts[]; /* the rows at which tiles start or end, and then the columns */
} Products;

static void run_products(const Products *table, char *const *arrays, i64 task) {
    const i64 each = table->rows * table->columns, tiles = table->matrices * each, *steps = table->steps;
    for (i64 tile = tiles * task / table->head.tasks; tile < tiles * (task + 1) / table->head.tasks; tile++) {
        const i64 *row = table->cuts + tile % each / table->columns;
        const i64 *column = table->cuts + table->rows + 1 + tile % table->columns;
        const i64 sides[] = {1, row[1] - row[0], table->inner, column[1] - column[0]};
        char *at[] = {arrays[0] + *row * steps[3], arrays[1] + *column * steps[6],
                      arrays[2] + *row * steps[7] + *column * steps[8]};
        i64 index[MAX_AXES];
        unravel(tile / each, table->stack, table->axes, index);
        for (int i = 0; i < 3; i++) at[i] += offset_of(index, table->strides[i], table->axes);
        table->loop.run(table->loop.context, at, sides, steps, table->loop.data);
    }
}

/* Many products of tiny matrices: (count, m, k) by (count, k, n). The result has no gaps. */

typedef struct {
    Head head;
    i64 count, m, k, n, a[3], b[3], size; /* `a` and `b` are strides */
} Stack;

#define MULTIPLY(T, K) \
    for (T *out = (T *)arrays[2] + first * s.m * s.n; first < end; first++) \
        for (i64 i = 0; i < s.m; i++) \
            for (i64 j = 0; j < s.n; j++) { \
                const char *a = arrays[0] + first * s.a[0] + i * s.a[1]; \
                const char *b = arrays[1] + first * s.b[0] + j * s.b[2]; \
                T sum = 0; \
                _Pragma("GCC unroll 4") for (i64 l = 0; l < K; l++) sum += *(T *)(a + l * s.a[2]) * *(T *)(b + l * s.b[1]); \
                *out++ = sum; \
            }
#define MULTIPLY_UNROLLED(T) \
    if (s.k == 2) MULTIPLY(T, 2) else if (s.k == 3) MULTIPLY(T, 3) else if (s.k == 4) MULTIPLY(T, 4) else MULTIPLY(T, s.k)

static void run_stack(const Stack s, char *const *arrays, i64 task) {
    i64 first = s.count * task / s.head.tasks;
    const i64 end = s.count * (task + 1) / s.head.tasks;
    if (s.size == 8) {
        MULTIPLY_UNROLLED(double)
    } else {
        MULTIPLY_UNROLLED(float)
    }
}

enum { SWEEP, REDUCTION, GATHER, SCATTER, PRODUCTS, RUNNING, STACK };

/* The arguments are the table, a word for the outcome, and the arrays. */
void run_task(char *const *arguments, const void *settings, i64 task, char *scratch) {
    const Head *head = (Head *)arguments[0];
    char *const *arrays = arguments + 2;
    const int watched = FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW | FE_INVALID;
    int outcome = 0;
    if (fetestexcept(watched)) feclearexcept(watched);
    if (head->kind == SWEEP) run_sweep((Sweep *)head, arrays, task);
    else if (head->kind == REDUCTION) run_reduction((Reduction *)head, arrays, task);
    else if (head->kind == PRODUCTS) run_products((Products *)head, arrays, task);
    else if (head->kind == RUNNING) run_running((Running *)head, arrays, task);
    else if (head->kind == STACK) run_stack(*(Stack *)head, arrays, task);
    else outcome = run_indexing((Indexing *)head, arrays, task, head->kind == SCATTER);
    const int raised = fetestexcept(watched);
    outcome |= (raised & FE_DIVBYZERO ? DIVIDED : 0) | (raised & FE_OVERFLOW ? OVERFLOWED : 0) |
               (raised & FE_UNDERFLOW ? UNDERFLOWED : 0) | (raised & FE_INVALID ? INVALID : 0);
    if (outcome) __atomic_fetch_or((i64 *)arguments[1], outcome, __ATOMIC_RELAXED);
}
