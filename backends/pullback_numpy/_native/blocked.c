/* Large products, by Goto's method: blocks of a and b are packed into panels that the cache holds,
 * and a kernel multiplies ROWS rows of a by a panel of b, two vectors wide, in registers. */

/* The kernel fills the registers, of which AVX-512 has 32 and AVX2 has 16. */
#if VECTOR_BYTES == 64
#define EACH_ROW(each) FOUR(each) each(4) each(5) each(6) each(7) each(8) each(9) each(10) each(11)
#define FEW_ROWS FOUR
enum { ROWS = 12, FEW = 4 };
#else
#define EACH_ROW(each) FOUR(each) each(4) each(5)
#define FEW_ROWS(each) each(0) each(1)
enum { ROWS = 6, FEW = 2 };
#endif
enum { PANEL = 2 * LANES, LINE = 64 / sizeof(real) };

#define START(i)                                                  \
    realv left##i = R(0), right##i = R(0);                        \
    __builtin_prefetch(c + i * c_m, 1, 2);                        \
    __builtin_prefetch(c + i * c_m + LANES, 1, 2);
#define UPDATE(i)                             \
    factor = R(a[i]);                         \
    left##i = F(madd)(factor, left, left##i); \
    right##i = F(madd)(factor, right, right##i);
#define PUT(i)                                      \
    out = (realm *)(c + i * c_m);                   \
    if (add) left##i += out[0], right##i += out[1]; \
    out[0] = left##i, out[1] = right##i;
#define KERNEL(name, EACH)                                                                       \
    static __attribute__((noinline)) void name(const real *a, const real *b, real *c, i64 c_m,   \
                                               i64 k, int add) {                                 \
        EACH(START)                                                                              \
        do {                                                                                     \
            realv left = LOAD(b), right = LOAD(b + LANES), factor;                               \
            __builtin_prefetch(b + 8 * PANEL);                                                   \
            if (VECTOR_BYTES == 64) __builtin_prefetch(b + 8 * PANEL + LANES);                   \
            __builtin_prefetch(a + 8 * ROWS);                                                    \
            EACH(UPDATE)                                                                         \
            a += ROWS, b += PANEL;                                                               \
        } while (--k);                                                                           \
        realm *out;                                                                              \
        EACH(PUT)                                                                                \
    }
KERNEL(multiply_rows, EACH_ROW)
KERNEL(multiply_few_rows, FEW_ROWS)

/* The corner of a tile, where there are fewer rows or columns than the kernel makes. */
static void multiply_ragged(const real *a, const real *b, real *c, i64 c_m, i64 m, i64 n, i64 k,
                            int add) {
    real whole[FEW][PANEL];
    for (i64 i = 0; i < m; i += FEW, c += FEW * c_m) {
        if (i + FEW <= m && n == PANEL) {
            multiply_few_rows(a + i, b, c, c_m, k, add);
            continue;
        }
        multiply_few_rows(a + i, b, *whole, PANEL, k, 0);
        for (i64 row = 0; row < MIN(FEW, m - i); row++)
            for (i64 j = 0; j < n; j++)
                c[row * c_m + j] = add ? c[row * c_m + j] + whole[row][j] : whole[row][j];
    }
}

/* to[l * width + i] = from[i * stride + l] for l < LANES. Lanes past `count` repeat the last. */
static void transpose(real *to, i64 width, const real *from, i64 stride, i64 count) {
    realv rows[LANES];
    UNROLLED EACH_LANE {
        rows[lane] = LOAD(from);
        __builtin_prefetch(from + 4 * LANES);
        from += lane + 1 < count ? stride : 0;
    }
    transpose_square(rows);
    UNROLLED EACH_LANE *(realm *)(to + lane * width) = rows[lane];
}

/* panel[l * width + i] = from[i * stride + l * k_stride], for l < k and i < count. One stride is 1.
 * The spare lines repeat others, and their products are never stored. A panel that is narrower
 * than a vector is written in ascending order, each vector over the spill of the last. */
INLINE void pack(real *panel, i64 width, const real *from, i64 count, i64 stride, i64 k,
                 i64 k_stride) {
    for (i64 next = 0; next < width; next += LANES) {
        const i64 i = MIN(next, width < LANES ? 0 : width - LANES), first = MIN(i, count - 1);
        const i64 lanes = MIN(MIN(LANES, width), count - first);
        const real *lines = from + first * stride;
        i64 l = 0;
        if (k_stride == 1)
            for (; l + LANES <= k; l += LANES)
                transpose(panel + l * width + i, width, lines + l, stride, lanes);
        else if (stride == 1) /* a short run reads on into the next ones, while there are any */
            for (; l < k && l * k_stride + LANES <= (k - 1) * k_stride + lanes; l++)
                *(realm *)(panel + l * width + i) = LOAD(lines + l * k_stride);
        for (; l < k; l++)
            EACH_LANE panel[l * width + i + lane] =
                lines[MIN(lane, lanes - 1) * stride + l * k_stride];
    }
}

/* k rows of n columns of b, as panels. Where rows are contiguous they are read a few at a time. */
static void pack_block(real *block, const Product *p, const real *b, i64 k, i64 n) {
    const i64 whole = p->b_n == 1 ? n / PANEL * PANEL : 0;
    for (i64 start = 0; start < k; start += 8)
        for (i64 j = 0; j < whole; j += PANEL)
            for (i64 l = start; l < MIN(start + 8, k); l++)
                for (i64 i = 0; i < PANEL; i += LANES) {
                    const real *from = b + l * p->b_k + j + i;
                    __builtin_prefetch(from + 8 * p->b_k, 0, 2);
                    *(realm *)(block + j * k + l * PANEL + i) = LOAD(from);
                }
    for (i64 j = whole; j < n; j += PANEL)
        pack(block + j * k, PANEL, b + j * p->b_n, MIN(PANEL, n - j), p->b_n, k, p->b_k);
}

/* Ask for elements `start` to `end` of ROWS rows of a. */
static void prefetch_rows(const Product *p, const real *a, i64 start, i64 end) {
    if (p->a_k == 1)
        for (i64 l = (start + LINE - 1) / LINE * LINE; l < end; l += LINE)
            for (int i = 0; i < ROWS; i++) __builtin_prefetch(a + i * p->a_m + l, 0, 2);
    else
        for (i64 l = start; l < end; l++)
            for (int i = ROWS - 1; i >= 0; i -= LINE) __builtin_prefetch(a + l * p->a_k + i, 0, 2);
}

void blocked(char *const *arguments, const Product *p, i64 task, char *scratch) {
    const Tile t = find_tile(arguments, p, task);
    const i64 panels = (t.n + PANEL - 1) / PANEL;
    const i64 depth = p->tile_k / (VECTOR_BYTES == 64 ? 1 : 2); /* narrower cores cache less */
    real *const block = (real *)scratch, *const rows = block + panels * PANEL * depth;
    for (i64 l = 0; l < p->k; l += depth) {
        const i64 k = MIN(depth, p->k - l), add = p->accumulate || l;
        pack_block(block, p, t.b + l * p->b_k, k, t.n);
        for (i64 i = 0; i < t.m; i += ROWS) {
            const real *a = t.a + i * p->a_m + l * p->a_k;
            const i64 m = MIN(ROWS, t.m - i), share = (k + panels - 1) / panels;
            pack(rows, ROWS, a, m, p->a_m, k, p->a_k);
            for (i64 j = 0, fetched = 0; j < t.n; j += PANEL, fetched += share) {
                /* The next rows come from memory a share at a time, behind the arithmetic. */
                prefetch_rows(p, a + ROWS * p->a_m, fetched, MIN(fetched + share, k));
                real *c = t.c + i * p->c_m + j;
                const i64 n = MIN(PANEL, t.n - j);
                if (m == ROWS && n == PANEL)
                    multiply_rows(rows, block + j * k, c, p->c_m, k, add);
                else
                    multiply_ragged(rows, block + j * k, c, p->c_m, m, n, k, add);
            }
        }
    }
}
