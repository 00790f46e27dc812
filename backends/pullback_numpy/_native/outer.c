/* Sums of outer products: a few rows of a, by a panel of b two vectors wide, in registers. */

enum { PANEL = 2 * LANES };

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
#define SIX(each) FOUR(each) each(4) each(5)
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
                __typeof__(outer_six) *multiply = m > 4 ? outer_six : outer_four;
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
