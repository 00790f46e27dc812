/* Contractions over sliding windows, as _contraction.py plans them.
 *
 * A box is a nest of loops, `c[position] += a[position, term] * b[position, term]`, in which every
 * address is affine. It is done as an indirect matrix product: the offsets of its rows and of its
 * terms are listed in tables, so no operand is unfolded, and padding is never touched.
 *
 * Vectors lie along the positions of one axis, the lane axis. There `b` and `c` move, and so does
 * `a` if ELEMENTWISE. A box too narrow for that is done as dot products.
 */

typedef struct {
    i64 a, b, c;
} Offsets;

/* Some positions of an axis that have the same terms. */
typedef struct {
    i64 positions, terms;
    Offsets first;
} Span;

/* A task takes one piece of each axis, and a box one span of each piece. */
typedef struct {
    Offsets position, term; /* strides */
    i64 pieces, bounds, spans; /* the last two count fields from the start of the settings */
} Axis;

typedef struct {
    i64 lane_axis, least_width, dot_axis, depth, accumulate, axis_count;
    Axis axes[];
} Contraction;

typedef struct {
    i64 length;
    Offsets stride;
} Loop;

typedef struct {
    i64 size, count;
    Loop *loops;
} Nest;

/* What a kernel is given. Where `rows` are fewer than it makes, it repeats the last. */
typedef struct {
    const real *a, *b;
    real *c;
    const Offsets *rows, *terms;
    i64 row_count, term_count, add;
} Tile;

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define LOAD(p) (*(const realm *)(p))
#define NOINLINE static __attribute__((noinline))

/* Loops that the preprocessor unrolls, so that the arrays which they index can be registers. */
#define TURN(i, n, count, ...) { enum { i = n }; if (i < count) { __VA_ARGS__; } }
#define FOUR_TURNS(i, ...) \
    TURN(i, 0, __VA_ARGS__) TURN(i, 1, __VA_ARGS__) TURN(i, 2, __VA_ARGS__) TURN(i, 3, __VA_ARGS__)
#define EACH_VECTOR(...) FOUR_TURNS(v, vectors, __VA_ARGS__)
#define EACH_ROW(...) \
    FOUR_TURNS(r, rows, __VA_ARGS__) TURN(r, 4, rows, __VA_ARGS__) TURN(r, 5, rows, __VA_ARGS__)
/* GCC would otherwise take a pointer apart, and add it up again in the inner loop. */
#define SETTLE(x) __asm__("" : "+r"(x))

/* A tile's sums fill the registers. The includer defines VECTORS, its width. */
enum { ROWS = 6 };

#define START_ROWS                                                      \
    const real *a[ROWS];                                                \
    realv sums[ROWS][4];                                                \
    EACH_ROW(a[r] = t->a + t->rows[MIN(r, t->row_count - 1)].a; SETTLE(a[r]); \
             EACH_VECTOR(sums[r][v] = R(0)))
#define EACH_TERM for (const Offsets *term = t->terms, *end = term + t->term_count; term != end; term++)

/* `last` is where the last vector starts. It overlaps the one before, if the width is ragged. */
INLINE void multiply(const Tile *t, const i64 last, const int rows, const int vectors) {
#define AT(v) (v == vectors - 1 ? last : v * LANES)
    START_ROWS
    EACH_TERM {
        const real *b = t->b + term->b;
        i64 i = term->a, i_last = i + last;
        realv factors[4];
        SETTLE(b);
        EACH_VECTOR(factors[v] = LOAD(b + AT(v)))
#if ELEMENTWISE
        SETTLE(i_last);
#define FIRST_FACTOR LOAD(v == vectors - 1 ? a[r] + i_last : a[r] + i + v * LANES)
#else
#define FIRST_FACTOR R(a[r][i])
#endif
        EACH_ROW(EACH_VECTOR(sums[r][v] = F(madd)(FIRST_FACTOR, factors[v], sums[r][v])))
    }
    EACH_ROW(if (r < t->row_count) {
        real *const c = t->c + t->rows[r].c;
        if (t->add) { EACH_VECTOR(sums[r][v] += LOAD(c + AT(v))) }
        EACH_VECTOR(*(realm *)(c + AT(v)) = sums[r][v])
    })
}

#define KERNEL(rows, vectors) \
    NOINLINE void multiply_##rows##_##vectors(const Tile *t, i64 last) { multiply(t, last, rows, vectors); }
#define KERNELS(vectors) KERNEL(1, vectors) KERNEL(3, vectors) KERNEL(6, vectors)
#define NAMES(vectors) {multiply_1_##vectors, multiply_3_##vectors, multiply_6_##vectors},
#if VECTORS == 4
#define EACH_WIDTH(each) each(1) each(2) each(3) each(4)
#else
#define EACH_WIDTH(each) each(1) each(2)
#endif
EACH_WIDTH(KERNELS)
static void (*const kernels[VECTORS][3])(const Tile *, i64) = {EACH_WIDTH(NAMES)};

/* Some rows of `width` results that lie `stride` apart. Less than a vector reads past its end. */
static void multiply_rows(Tile t, i64 width, i64 stride) {
    const int height = (t.row_count > 1) + (t.row_count > 3);
    i64 left = (width + LANES - 1) / LANES;
    for (i64 panels = (left + VECTORS - 1) / VECTORS; panels; panels--) {
        const i64 vectors = left == panels * VECTORS ? VECTORS : left / panels;
        const i64 columns = MIN(width, vectors * LANES), last = columns < LANES ? 0 : columns - LANES;
        if (stride == 1 && columns >= LANES) {
            kernels[vectors - 1][height](&t, last);
        } else {
            real sums[ROWS][VECTORS * LANES];
            Offsets rows[ROWS];
            for (i64 r = 0; r < t.row_count; r++) rows[r] = (Offsets){t.rows[r].a, 0, sums[r] - *sums};
            kernels[vectors - 1][height](&(Tile){t.a, t.b, *sums, rows, t.terms, t.row_count, t.term_count}, last);
            for (i64 r = 0; r < t.row_count; r++) {
                real *c = t.c + t.rows[r].c;
                for (i64 j = 0; j < columns; j++, c += stride) *c = t.add ? *c + sums[r][j] : sums[r][j];
            }
        }
        t.a += ELEMENTWISE * columns, t.b += columns, t.c += columns * stride;
        width -= columns, left -= vectors;
    }
}

INLINE real sum_of_lanes(realv x) {
#define OPPOSITE(i, s) (i ^ s)
#define FOLD(s) if (s < LANES) x += SHUFFLE(intv, x, EACH_INDEX(OPPOSITE, s % LANES));
    FOLD(8) FOLD(4) FOLD(2) FOLD(1)
    return x[0];
}

INLINE void put(const Tile *t, int r, real sum) {
    real *const c = t->c + t->rows[r].c;
    *c = t->add ? *c + sum : sum;
}

/* Each term stands for a run of `length` elements, which is at least a vector. */
INLINE void dot(const Tile *t, const i64 length, const int rows, const int vectors) {
#define ADD_VECTOR                                                                       \
    const realv factor = LOAD(b);                                                        \
    EACH_ROW(sums[r][v] = F(madd)(LOAD(a[r] + i), factor, sums[r][v])) \
    left -= LANES, i += LANES, b += LANES
#define LANE_NUMBER(i, s) i
    /* The last vector of a run overlaps the one before. */
    const intv is_new = (intv){EACH_INDEX(LANE_NUMBER, )} >= (int)(LANES - length % LANES);
    START_ROWS
    EACH_TERM {
        const real *b = t->b + term->b;
        i64 i = term->a, left = length;
        while (left >= vectors * LANES) { EACH_VECTOR(ADD_VECTOR) }
        EACH_VECTOR(if (v + 1 < vectors && left >= LANES) { ADD_VECTOR; })
        if (!left) continue;
        const realv factor = LOAD(b + left - LANES);
        EACH_ROW(sums[r][0] += (realv)((intv)(LOAD(a[r] + i + left - LANES) * factor) & is_new))
    }
    EACH_ROW(if (r < t->row_count) {
        EACH_VECTOR(if (v) sums[r][0] += sums[r][v])
        put(t, r, sum_of_lanes(sums[r][0]));
    })
}

INLINE void dot_scalars(const Tile *t, const int rows) {
    const real *a[ROWS];
    real sums[ROWS];
    EACH_ROW(a[r] = t->a + t->rows[MIN(r, t->row_count - 1)].a; SETTLE(a[r]); sums[r] = 0)
    EACH_TERM { EACH_ROW(sums[r] += a[r][term->a] * t->b[term->b]) }
    EACH_ROW(if (r < t->row_count) put(t, r, sums[r]))
}

NOINLINE void dot_rows(const Tile *t, i64 length) {
    if (length < LANES)
        t->row_count > 1 ? dot_scalars(t, ROWS) : dot_scalars(t, 1);
    else if (t->row_count > 3)
        dot(t, length, ROWS, 1);
    else
        t->row_count > 1 ? dot(t, length, 3, 2) : dot(t, length, 1, 4);
}

INLINE Offsets moved(Offsets at, Offsets stride, i64 steps) {
    return (Offsets){at.a + steps * stride.a, at.b + steps * stride.b, at.c + steps * stride.c};
}

INLINE void nest_inside(Nest *nest, i64 length, Offsets stride) {
    nest->size *= length;
    if (length > 1) nest->loops[nest->count++] = (Loop){length, stride};
}

/* The offsets of `count` points of a nest, from the one numbered `start`. */
static void list_points(Offsets *to, const Nest *nest, i64 start, i64 count) {
    if (!nest->count) {
        *to = (Offsets){0};
        return;
    }
    const i64 inner = nest->count - 1;
    const Loop *const loops = nest->loops, line = loops[inner];
    i64 index[nest->count];
    Offsets at = {0};
    for (i64 i = inner; i >= 0; i--) {
        index[i] = start ? start % loops[i].length : 0;
        start = start ? start / loops[i].length : 0;
        at = moved(at, loops[i].stride, index[i]);
    }
    while (count) {
        const i64 run = MIN(count, line.length - index[inner]);
        for (i64 n = 0; n < run; n++, at = moved(at, line.stride, 1)) *to++ = at;
        count -= run, index[inner] += run;
        for (i64 i = inner; i && index[i] == loops[i].length; i--) {
            at = moved(moved(at, loops[i].stride, -index[i]), loops[i - 1].stride, 1);
            index[i] = 0, index[i - 1]++;
        }
    }
}

static void run_box(char *const *arguments, const Contraction *p, const Span *const *spans, Offsets *tables) {
    const i64 axes = p->axis_count;
    const int is_wide = p->lane_axis >= 0 && spans[p->lane_axis]->positions >= p->least_width;
    const int has_runs = !is_wide && p->dot_axis >= 0 && spans[p->dot_axis]->terms >= LANES;
    const i64 length = has_runs ? spans[p->dot_axis]->terms : 1;

    /* Rows share `b`. Dot products are symmetric, so they give that part to the better operand. */
    i64 sharing_a = 1, sharing_b = 1;
    for (i64 i = 0; i < axes; i++) {
        sharing_a *= p->axes[i].position.a ? 1 : spans[i]->positions;
        sharing_b *= p->axes[i].position.b ? 1 : spans[i]->positions;
    }
    const int swaps = !is_wide && sharing_b < MIN(ROWS, sharing_a);
#define FACING(x) (swaps ? (Offsets){(x).b, (x).a, (x).c} : (x))

    Loop loops[3][axes];
    Nest rows = {1, 0, loops[0]}, others = {1, 0, loops[1]}, terms = {1, 0, loops[2]};
    Offsets first = {0};
    for (i64 i = 0; i < axes; i++) {
        const Offsets position = FACING(p->axes[i].position);
        first = moved(first, FACING(spans[i]->first), 1);
        if (!is_wide || i != p->lane_axis) nest_inside(position.b ? &others : &rows, spans[i]->positions, position);
        if (!has_runs || i != p->dot_axis) nest_inside(&terms, spans[i]->terms, FACING(p->axes[i].term));
    }
    Offsets *const term_at = tables, *const row_at = term_at + p->depth, *const other_at = row_at + rows.size;
    list_points(row_at, &rows, 0, rows.size);
    list_points(other_at, &others, 0, others.size);

    /* With no terms there is still one pass, which writes zeros. */
    const i64 passes = terms.size <= p->depth ? 1 : (terms.size + p->depth - 1) / p->depth;
    for (i64 pass = 0, done = 0; pass < passes; pass++) {
        Tile t = {.terms = term_at, .term_count = (terms.size - done) / (passes - pass), .add = pass || p->accumulate};
        list_points(term_at, &terms, done, t.term_count);
        done += t.term_count;
        for (i64 other = 0; other < others.size; other++) {
            const Offsets at = moved(first, other_at[other], 1);
            t.a = (real *)arguments[swaps] + at.a;
            t.b = (real *)arguments[!swaps] + at.b;
            t.c = (real *)arguments[2] + at.c;
            for (i64 row = 0; row < rows.size; row += ROWS) {
                t.rows = row_at + row, t.row_count = MIN(ROWS, rows.size - row);
                if (is_wide)
                    multiply_rows(t, spans[p->lane_axis]->positions, p->axes[p->lane_axis].position.c);
                else
                    dot_rows(&t, length);
            }
        }
    }
}

void contract(char *const *arguments, const Contraction *p, i64 task, char *scratch) {
    const i64 axes = p->axis_count, *const fields = (const i64 *)p;
    const Span *firsts[axes], *ends[axes], *spans[axes];
    for (i64 i = axes - 1; i >= 0; task /= p->axes[i--].pieces) {
        const i64 *const bounds = fields + p->axes[i].bounds + task % p->axes[i].pieces;
        const Span *const all = (const Span *)(fields + p->axes[i].spans);
        spans[i] = firsts[i] = all + bounds[0], ends[i] = all + bounds[1];
    }
    for (i64 i = 0; i >= 0;) {
        run_box(arguments, p, spans, (Offsets *)scratch);
        for (i = axes - 1; i >= 0 && ++spans[i] == ends[i]; i--) spans[i] = firsts[i];
    }
}
