/* Matrix products in the type that real.h last named. A task is one tile of one product.
 *
 * `blas` hands a product to NumPy's BLAS. The other two are for products so small or so thin that
 * BLAS would spend its time packing operands and waking threads. _products.py chooses.
 */

typedef struct {
    i64 length, a, b, c;
} BatchAxis;

/* c[m, n] = a[m, k] @ b[k, n]. `a_k` is the stride of a along k, in elements, and so on. */
typedef struct {
    i64 m, n, k, a_m, a_k, b_k, b_n, c_m, c_n, accumulate;
    i64 tile_m, tile_n, tile_k, pack_b;
    void *gemm;
    i64 gemm_takes_i64, batch_axes;
    BatchAxis batch[];
} Product;

typedef struct {
    const real *a, *b;
    real *c;
    i64 m, n;
} Tile;

enum { PANEL = 2 * LANES };

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define LOAD(p) (*(const realm *)(p))

static Tile find_tile(char *const *arguments, const Product *p, i64 task) {
    i64 across = (p->n + p->tile_n - 1) / p->tile_n, down = (p->m + p->tile_m - 1) / p->tile_m;
    i64 j = task % across * p->tile_n, i = task / across % down * p->tile_m;
    Tile tile = {(real *)arguments[0] + i * p->a_m, (real *)arguments[1] + j * p->b_n,
                 (real *)arguments[2] + i * p->c_m + j * p->c_n, MIN(p->tile_m, p->m - i),
                 MIN(p->tile_n, p->n - j)};
    task /= across * down;
    for (const BatchAxis *axis = p->batch + p->batch_axes; axis-- > p->batch; task /= axis->length) {
        i64 index = task % axis->length;
        tile.a += index * axis->a;
        tile.b += index * axis->b;
        tile.c += index * axis->c;
    }
    return tile;
}

void blas(char *const *arguments, const Product *p, i64 task, char *scratch) {
    enum { ROW_MAJOR = 101, PLAIN = 111, TRANSPOSED = 112 };
    Tile t = find_tile(arguments, p, task);
    int a_plain = p->a_k == 1 && p->a_m >= p->k, b_plain = p->b_n == 1 && p->b_k >= p->n;
#define GEMM(integer)                                                                            \
    ((void (*)(int, int, int, integer, integer, integer, real, const real *, integer,            \
               const real *, integer, real, real *, integer))p->gemm)(                           \
        ROW_MAJOR, a_plain ? PLAIN : TRANSPOSED, b_plain ? PLAIN : TRANSPOSED, t.m, t.n, p->k, 1, \
        t.a, a_plain ? p->a_m : p->a_k, t.b, b_plain ? p->b_k : p->b_n, p->accumulate, t.c, p->c_m)
    if (p->gemm_takes_i64)
        GEMM(i64);
    else
        GEMM(int);
}

/* Sums of outer products: a few rows of a, by a panel of b two vectors wide, in registers. */

/* Rows past the end repeat the last one, and are not stored. */
#define START(i)                           \
    realv left##i = R(0), right##i = R(0); \
    const i64 row##i = MIN(i, m - 1) * a_m;
#define UPDATE(i)                                 \
    factor = R(a[row##i]);                        \
    left##i = F(madd)(factor, left, left##i);     \
    right##i = F(madd)(factor, right, right##i);
#define PUT(i)                                              \
    if (i < m) {                                            \
        realm *out = (realm *)(c + i * c_m);                \
        if (add) left##i += out[0], right##i += out[1];     \
        out[0] = left##i, out[1] = right##i;                \
    }
#define OUTER(name, ROWS)                                                                        \
    static __attribute__((noinline)) void name(const real *a, i64 a_m, i64 a_k, const real *b,   \
                                               i64 b_k, real *c, i64 c_m, i64 m, i64 k, int add) { \
        ROWS(START)                                                                              \
        do {                                                                                     \
            realv left = LOAD(b), right = LOAD(b + LANES), factor;                               \
            __builtin_prefetch(b + 2 * PANEL);                                                   \
            ROWS(UPDATE)                                                                         \
            a += a_k, b += b_k;                                                                  \
        } while (--k);                                                                           \
        ROWS(PUT)                                                                                \
    }
#define TWO(each) each(0) each(1)
#define FOUR(each) TWO(each) each(2) each(3)
#define SIX(each) FOUR(each) each(4) each(5)
OUTER(outer_two, TWO)
OUTER(outer_four, FOUR)
OUTER(outer_six, SIX)

/* Transposing is cheap within 16 bytes, so a 32-byte vector holds two such squares side by side. */
enum { SIDE = 16 / sizeof(real) };
#if BITS == 32 && LANES == 8
#define LOW(x, y) SHUFFLE_TWO(intv, x, y, 0, 8, 1, 9, 4, 12, 5, 13)
#define HIGH(x, y) SHUFFLE_TWO(intv, x, y, 2, 10, 3, 11, 6, 14, 7, 15)
#elif BITS == 32
#define LOW(x, y) SHUFFLE_TWO(intv, x, y, 0, 4, 1, 5)
#define HIGH(x, y) SHUFFLE_TWO(intv, x, y, 2, 6, 3, 7)
#elif LANES == 4
#define LOW(x, y) SHUFFLE_TWO(intv, x, y, 0, 4, 2, 6)
#define HIGH(x, y) SHUFFLE_TWO(intv, x, y, 1, 5, 3, 7)
#else
#define LOW(x, y) SHUFFLE_TWO(intv, x, y, 0, 2)
#define HIGH(x, y) SHUFFLE_TWO(intv, x, y, 1, 3)
#endif

INLINE realv load_sides(const real *column, i64 b_n) {
#if LANES * BITS == 128
    return LOAD(column);
#else
    typedef double side __attribute__((vector_size(16), aligned(1), may_alias));
    typedef double both __attribute__((vector_size(32)));
    side low = *(const side *)column, high = *(const side *)(column + SIDE * b_n);
#if defined(__clang__) || __GNUC__ >= 12
    return (realv)(both)__builtin_shufflevector(low, high, 0, 1, 2, 3);
#else
    return (realv)(both){low[0], low[1], high[0], high[1]};
#endif
#endif
}

/* SIDE rows of one half of a panel, from LANES columns that are each contiguous. */
INLINE void transpose(realv *rows, const real *b, i64 b_n) {
    realv c0 = load_sides(b, b_n), c1 = load_sides(b + b_n, b_n);
#if BITS == 32
    realv c2 = load_sides(b + 2 * b_n, b_n), c3 = load_sides(b + 3 * b_n, b_n);
    rows[4] = LOW(HIGH(c0, c2), HIGH(c1, c3)), rows[6] = HIGH(HIGH(c0, c2), HIGH(c1, c3));
    c0 = LOW(c0, c2), c1 = LOW(c1, c3);
#endif
    rows[0] = LOW(c0, c1), rows[2] = HIGH(c0, c1);
}

/* Copy k rows of n columns into a contiguous panel. Its spare columns may hold anything. */
static void pack(real *panel, const real *b, i64 b_k, i64 b_n, i64 k, i64 n) {
    realv *rows = (realv *)panel;
    i64 l = 0;
    if (b_n == 1) /* a narrow panel reads on into its next rows, while there are any */
        for (; l * b_k + PANEL <= (k - 1) * b_k + n && l < k; l++) {
            rows[2 * l] = LOAD(b + l * b_k);
            rows[2 * l + 1] = LOAD(b + l * b_k + LANES);
        }
    else if (n == PANEL && b_k == 1)
        for (; l + SIDE <= k; l += SIDE) {
            transpose(rows + 2 * l, b + l, b_n);
            transpose(rows + 2 * l + 1, b + l + LANES * b_n, b_n);
        }
    for (; l < k; l++) {
        rows[2 * l] = rows[2 * l + 1] = R(0);
        for (i64 j = 0; j < n; j++) panel[l * PANEL + j] = b[l * b_k + j * b_n];
    }
}

void outer(char *const *arguments, const Product *p, i64 task, char *scratch) {
    const Tile t = find_tile(arguments, p, task);
    const i64 a_m = p->a_m, a_k = p->a_k, c_m = p->c_m, c_n = p->c_n;
    for (i64 l = 0; l < p->k; l += p->tile_k) {
        const i64 k = MIN(p->tile_k, p->k - l), add = p->accumulate || l;
        for (i64 j = 0; j < t.n; j += PANEL) {
            i64 n = MIN(PANEL, t.n - j), b_k = p->b_k;
            const real *b = t.b + l * b_k + j * p->b_n;
            if (p->pack_b || n < PANEL) {
                pack((real *)scratch, b, b_k, p->b_n, k, n);
                b = (real *)scratch, b_k = PANEL;
            }
            for (i64 i = 0, m; i < t.m; i += m) {
                m = t.m - i == 8 ? 4 : MIN(6, t.m - i);
                __typeof__(outer_six) *multiply = m > 4 ? outer_six : m > 2 ? outer_four : outer_two;
                const real *a = t.a + i * a_m + l * a_k;
                real *c = t.c + i * c_m + j * c_n, ragged[6][PANEL];
                if (n == PANEL && c_n == 1) {
                    multiply(a, a_m, a_k, b, b_k, c, c_m, m, k, add);
                    continue;
                }
                multiply(a, a_m, a_k, b, b_k, *ragged, PANEL, m, k, 0);
                for (i64 row = 0; row < m; row++, c += c_m)
                    for (i64 column = 0; column < n; column++)
                        c[column * c_n] = ragged[row][column] + (add ? c[column * c_n] : 0);
            }
        }
    }
}

/* Dot products, four rows of a by up to three columns of b, where both are contiguous along k. */

INLINE real total(realv v) {
#if LANES == 8
    v += SHUFFLE(intv, v, 4, 5, 6, 7, 0, 1, 2, 3);
    v += SHUFFLE(intv, v, 2, 3, 0, 1, 6, 7, 4, 5);
#elif LANES == 4
    v += SHUFFLE(intv, v, 2, 3, 0, 1);
#endif
    return v[0] + v[1];
}

#define DOT_START(i)                                   \
    realv first##i = R(0), second##i = R(0), third##i = R(0); \
    const real *a##i = a + MIN(i, m - 1) * p->a_m;
#define DOT_UPDATE(i) {                                \
    realv row = LOAD(a##i + l);                        \
    IN_REGISTER(row);                                  \
    first##i = F(madd)(row, first, first##i);          \
    if (wide) second##i = F(madd)(row, second, second##i), third##i = F(madd)(row, third, third##i); }
#define DOT_TOTAL(i)                                   \
    sums[i][0] = total(first##i);                      \
    if (wide) sums[i][1] = total(second##i), sums[i][2] = total(third##i);
#ifdef AVX2 /* or the compiler loads the row anew for each use */
#define IN_REGISTER(v) __asm__("" : "+x"(v))
#else
#define IN_REGISTER(v)
#endif

INLINE void dot_block(const Product *p, const real *a, const real *b, real *c, i64 m, i64 n, i64 k,
                      int add, int wide) {
    FOUR(DOT_START)
    const real *b1 = b + MIN(1, n - 1) * p->b_n, *b2 = b + MIN(2, n - 1) * p->b_n;
    i64 l = 0;
    for (; l + LANES <= k; l += LANES) {
        realv first = LOAD(b + l), second = LOAD(b1 + l), third = LOAD(b2 + l);
        FOUR(DOT_UPDATE)
    }
    real sums[4][3];
    FOUR(DOT_TOTAL)
    for (i64 i = 0; i < m; i++)
        for (i64 j = 0; j < (wide ? n : 1); j++) {
            real sum = sums[i][j], *out = c + i * p->c_m + j * p->c_n;
            for (i64 rest = l; rest < k; rest++) sum += a[i * p->a_m + rest] * b[j * p->b_n + rest];
            *out = add ? *out + sum : sum;
        }
}

void dots(char *const *arguments, const Product *p, i64 task, char *scratch) {
    Tile t = find_tile(arguments, p, task);
    for (i64 l = 0; l < p->k; l += p->tile_k)
        for (i64 j = 0; j < t.n; j += 3)
            for (i64 i = 0; i < t.m; i += 4) {
                const real *a = t.a + i * p->a_m + l, *b = t.b + j * p->b_n + l;
                real *c = t.c + i * p->c_m + j * p->c_n;
                i64 m = MIN(4, t.m - i), n = MIN(3, t.n - j), k = MIN(p->tile_k, p->k - l);
                if (n == 1)
                    dot_block(p, a, b, c, m, n, k, p->accumulate || l, 0);
                else
                    dot_block(p, a, b, c, m, n, k, p->accumulate || l, 1);
            }
}
