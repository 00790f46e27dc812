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
