/* Transposing a square of vectors in registers. */

#if LANES == 2
#define EACH_INDEX(f, s) f(0, s), f(1, s)
#elif LANES == 4
#define EACH_INDEX(f, s) f(0, s), f(1, s), f(2, s), f(3, s)
#elif LANES == 8
#define EACH_INDEX(f, s) f(0, s), f(1, s), f(2, s), f(3, s), f(4, s), f(5, s), f(6, s), f(7, s)
#else
#define EACH_INDEX(f, s)                                                                    \
    f(0, s), f(1, s), f(2, s), f(3, s), f(4, s), f(5, s), f(6, s), f(7, s), f(8, s), f(9, s), \
        f(10, s), f(11, s), f(12, s), f(13, s), f(14, s), f(15, s)
#endif
#define UPPER(i, s) (i & s ? LANES + i - s : i)
#define LOWER(i, s) (i & s ? LANES + i : i + s)
#define UNROLLED _Pragma("GCC unroll 16")
/* Exchange the off-diagonal squares of side s. Doing so for each power of two transposes. */
#define EXCHANGE(rows, s)                                                 \
    UNROLLED EACH_LANE if (!(lane & s)) {                                 \
        realv x = rows[lane], y = rows[lane + s];                         \
        rows[lane] = SHUFFLE_TWO(intv, x, y, EACH_INDEX(UPPER, s));       \
        rows[lane + s] = SHUFFLE_TWO(intv, x, y, EACH_INDEX(LOWER, s));   \
    }

INLINE void transpose_square(realv rows[LANES]) {
    EXCHANGE(rows, 1)
#if LANES > 2
    EXCHANGE(rows, 2)
#endif
#if LANES > 4
    EXCHANGE(rows, 4)
#endif
#if LANES > 8
    EXCHANGE(rows, 8)
#endif
}
