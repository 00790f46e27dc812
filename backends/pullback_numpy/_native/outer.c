/* Sums of outer products: a few rows of a, by a panel of b a few vectors wide, in registers. */

/* AVX-512 has twice the registers, and can read and write the first lanes of a vector alone. */
#if VECTOR_BYTES == 64
#define MASKED(name) BY_TYPE(__builtin_ia32_##name##ps512_mask, __builtin_ia32_##name##pd512_mask)
#define LOAD_FIRST(from, count) MASKED(loadu)(from, R(0), (1u << (count)) - 1)
#define STORE_FIRST(to, x, count) MASKED(storeu)(to, x, (1u << (count)) - 1)
enum { VECTORS = 4, GRAIN = 1 };
#else
#define LOAD_FIRST(from, count) LOAD(from)
#define STORE_FIRST(to, x, count) *(realm *)(to) = x
enum { VECTORS = 2, GRAIN = LANES };
#endif
enum { PANEL = VECTORS * LANES };

/* c[m, n] = a[m, k] @ b[k, n], for n a multiple of GRAIN. b is read in whole vectors. */
typedef struct {
    const real *a, *b;
    real *c;
    i64 a_m, a_k, a_ahead, b_k, c_m, m, n, k, add;
} Block;

#define WIDTH_1(each, i) each(i, 0)
#define WIDTH_2(each, i) WIDTH_1(each, i) each(i, 1)
#define WIDTH_3(each, i) WIDTH_2(each, i) each(i, 2)
#define WIDTH_4(each, i) WIDTH_3(each, i) each(i, 3)
#define ROWS_4(each, WIDTH) each(0, WIDTH) each(1, WIDTH) each(2, WIDTH) each(3, WIDTH)
#define ROWS_6(each, WIDTH) ROWS_4(each, WIDTH) each(4, WIDTH) each(5, WIDTH)

/* Rows past the end repeat the last one, and are not stored. */
#define START_ROW(i, WIDTH) const i64 row##i = MIN(i, m - 1) * block->a_m; WIDTH(START, i)
#define START(i, j) realv sum##i##j = R(0);
#define FETCH(i, j)                             \
    const realv part##j = LOAD(b + j * LANES); \
    if (VECTOR_BYTES == 64 || j == 0) __builtin_prefetch(b + 2 * PANEL + j * LANES);
#define UPDATE_ROW(i, WIDTH) factor = R(a[row##i]); WIDTH(UPDATE, i)
#define UPDATE(i, j) sum##i##j = F(madd)(factor, part##j, sum##i##j);
#define PUT_ROW(i, WIDTH) if (i < m) { WIDTH(PUT, i) c += c_m; }
#define PUT(i, j) put(c + j * LANES, sum##i##j, j + 1 < width ? LANES : last, add);

INLINE void put(real *to, realv x, int count, int add) {
    if (__builtin_constant_p(count)) *(realm *)to = add ? x + LOAD(to) : x;
    else STORE_FIRST(to, add ? x + LOAD_FIRST(to, count) : x, count);
}

#define KERNEL(rows, vectors)                                               \
    static void multiply_##rows##_##vectors(const Block *block) {           \
        enum { width = vectors };                                           \
        const real *a = block->a, *b = block->b;                            \
        const i64 a_k = block->a_k, b_k = block->b_k, m = block->m;         \
        const i64 ahead = block->a_ahead;                                   \
        i64 k = block->k;                                                   \
        ROWS_##rows(START_ROW, WIDTH_##vectors)                             \
        do {                                                                \
            realv factor;                                                   \
            WIDTH_##vectors(FETCH, 0)                                       \
            __builtin_prefetch(a + ahead, 0, 2);                            \
            ROWS_##rows(UPDATE_ROW, WIDTH_##vectors)                        \
            a += a_k, b += b_k;                                             \
        } while (--k);                                                      \
        real *c = block->c;                                                 \
        const i64 c_m = block->c_m;                                         \
        const int last = block->n - (width - 1) * LANES, add = block->add;  \
        ROWS_##rows(PUT_ROW, WIDTH_##vectors)                               \
    }
KERNEL(4, 1) KERNEL(6, 1) KERNEL(4, 2) KERNEL(6, 2)
#if VECTOR_BYTES == 64
KERNEL(4, 3) KERNEL(6, 3) KERNEL(4, 4) KERNEL(6, 4)
#endif

static void (*const kernels[VECTORS][2])(const Block *) = {
    {multiply_4_1, multiply_6_1}, {multiply_4_2, multiply_6_2},
#if VECTOR_BYTES == 64
    {multiply_4_3, multiply_6_3}, {multiply_4_4, multiply_6_4},
#endif
};

/* LANES rows of one vector of a panel, from `count` columns that are each contiguous. */
static void transpose(realv *to, i64 width, const real *from, i64 b_n, i64 count) {
    realv rows[LANES];
    UNROLLED EACH_LANE {
        rows[lane] = LOAD(from);
        from += lane + 1 < count ? b_n : 0;
    }
    transpose_square(rows);
    UNROLLED EACH_LANE to[lane * width] = rows[lane];
}

/* Copy k rows of n columns into a panel, `width` vectors wide. Spare columns may hold anything. */
static void pack(realv *panel, i64 width, const real *b, i64 b_k, i64 b_n, i64 k, i64 n) {
    i64 l = 0;
    if (b_n == 1) /* a narrow panel reads on into its next rows, while there are any */
        for (; l * b_k + width * LANES <= (k - 1) * b_k + n && l < k; l++)
            for (i64 j = 0; j < width; j++) panel[l * width + j] = LOAD(b + l * b_k + j * LANES);
    else if (b_k == 1 && k >= LANES)
        for (; l < k; l += LANES) {
            l = MIN(l, k - LANES);
            for (i64 j = 0; j < width; j++)
                transpose(panel + l * width + j, width, b + l + j * LANES * b_n, b_n, n - j * LANES);
        }
    for (; l < k; l++) {
        real *row = (real *)(panel + l * width);
        panel[(l + 1) * width - 1] = R(0);
        for (i64 j = 0; j < n; j++) row[j] = b[l * b_k + j * b_n];
    }
}

void outer(char *const *arguments, const Product *p, i64 task, char *scratch) {
    const Tile t = find_tile(arguments, p, task);
    const i64 c_m = p->c_m, c_n = p->c_n;
    /* The processor does not foresee a walk down the columns of a. */
    Block x = {.a_m = p->a_m, .a_k = p->a_k};
    x.a_ahead = p->a_k == 1 ? 6 * p->a_m : p->tile_k * p->a_k;
    for (i64 l = 0; l < p->k; l += p->tile_k) {
        const int add = p->accumulate || l;
        x.k = MIN(p->tile_k, p->k - l);
        for (i64 j = 0; j < t.n; j += PANEL) {
            const i64 n = MIN(PANEL, t.n - j), width = (n + LANES - 1) / LANES;
            const int is_in_place = n % GRAIN == 0 && c_n == 1;
            real ragged[6][PANEL];
            x.b = t.b + l * p->b_k + j * p->b_n, x.b_k = p->b_k, x.n = n;
            if (p->pack_b || n % LANES) {
                pack((realv *)scratch, width, x.b, x.b_k, p->b_n, x.k, n);
                x.b = (real *)scratch, x.b_k = width * LANES;
            }
            x.c_m = is_in_place ? c_m : PANEL, x.add = is_in_place && add;
            for (i64 i = 0; i < t.m; i += x.m) {
                real *c = t.c + i * c_m + j * c_n;
                x.m = t.m - i == 8 ? 4 : MIN(6, t.m - i);
                x.a = t.a + i * x.a_m + l * x.a_k, x.c = is_in_place ? c : *ragged;
                kernels[width - 1][x.m > 4](&x);
                for (i64 row = 0; !is_in_place && row < x.m; row++, c += c_m)
                    for (i64 column = 0; column < n; column++)
                        c[column * c_n] = ragged[row][column] + (add ? c[column * c_n] : 0);
            }
        }
    }
}
