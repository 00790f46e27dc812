/* Functions on vectors that are built from those of functions.h. */

/* As RARELY, for a function of two. */
#define RARELY_OF_TWO(mask, result, name, x, y) \
    if (__builtin_expect(F(any)(mask), 0))      \
    result = F(by_lane_of_two)(mask, result, BY_TYPE(name##f, name), x, y)

real BY_TYPE(powf, pow)(real, real), BY_TYPE(fmodf, fmod)(real, real);

static __attribute__((noinline, cold, unused)) realv
F(by_lane_of_two)(intv mask, realv result, real (*function)(real, real), realv x, realv y) {
    EACH_LANE if (mask[lane]) result[lane] = function(x[lane], y[lane]);
    return result;
}

INLINE realv F(hypot)(realv x, realv y) {
    realv a = F(absolute)(x), b = F(absolute)(y), shift = R(BY_TYPE(0x1p90, 0x1p600));
    intv large = (intv)(a + b > R(BY_TYPE(0x1p50, 0x1p400)));
    intv small = (intv)(a + b < R(BY_TYPE(0x1p-40, 0x1p-400)));
    realv there = F(select)(large, R(1) / shift, F(select)(small, shift, R(1)));
    realv back = F(select)(large, shift, F(select)(small, R(1) / shift, R(1)));
    realv longer = F(above)(a, b) * there, shorter = F(below)(b, a) * there; /* one has any NaN */
    realv length = F(sqrt)(MADD(longer, longer, shorter * shorter)) * back;
    return F(select)((intv)(a == INF) | (intv)(b == INF), INF, length);
}

INLINE realv F(arctan2)(realv y, realv x) {
    realv a = F(absolute)(y), b = F(absolute)(x), pi = R(3.141592653589793);
    intv steep = (intv)(a > b);
    realv ratio = F(select)(steep, b, a) / F(select)(steep, a, b);
    realv angle = F(arctan)(F(select)((intv)(a == b), F(sign)(a), ratio));
    angle = F(select)(steep, R(0.5) * pi - angle, angle);
    return F(copysign)(F(select)((intv)((intv)x < 0), pi - angle, angle), y);
}

INLINE realv F(other_side)(realv x) { return F(sqrt)((R(1) - x) * (R(1) + x)); }
INLINE realv F(arcsin)(realv x) { return F(arctan)(x / F(other_side)(x)); }
INLINE realv F(arccos)(realv x) { return F(arctan2)(F(other_side)(x), x); }

/* log(1 + near), or where the squares in that would overflow, log(2 a). */
INLINE realv F(area)(realv a, realv near) {
    intv far = (intv)(a > R(0x1p60));
    return F(log1p)(F(select)(far, a, near)) + (realv)(far & (intv)R(0.6931471805599453));
}

INLINE realv F(arcsinh)(realv x) {
    realv a = F(absolute)(x);
    return F(copysign)(F(area)(a, a + a * a / (R(1) + F(sqrt)(MADD(a, a, R(1))))), x);
}

INLINE realv F(arccosh)(realv x) {
    realv t = x - R(1), y = F(area)(x, t + F(sqrt)(MADD(t, t, t + t)));
    return F(select)((intv)(t < R(0)), R(__builtin_nan("")), y);
}

INLINE realv F(arctanh)(realv x) {
    realv a = F(absolute)(x);
    return F(copysign)(R(0.5) * F(log1p)((a + a) / (R(1) - a)), x);
}

/* Powers. A logarithm with twice the digits makes them exact wherever the result is a float. */

#define wide PASTE(real, _wide)
typedef struct {
    realv high, low;
} wide;
#define WIDE(high, low) ((wide){R(high), R((high) - (real)(high) + (low))})

INLINE wide F(exact_product)(realv a, realv b) {
    realv product = a * b;
#ifdef HAS_FMA
    return (wide){product, MADD(a, b, -product)};
#else
    realv a1 = F(leading_half)(a), b1 = F(leading_half)(b), a2 = a - a1, b2 = b - b1;
    return (wide){product, a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2};
#endif
}

/* For |a| >= |b|, or a = 0. */
INLINE wide F(exact_sum)(realv a, realv b) { return (wide){a + b, b - ((a + b) - a)}; }

INLINE wide F(wide_product)(wide a, wide b) {
    wide product = F(exact_product)(a.high, b.high);
    return (wide){product.high, MADD(a.high, b.low, MADD(a.low, b.high, product.low))};
}

/* For finite x > 0: k log(2) + 2 atanh(s), by the Taylor series, whose first two terms are wide. */
INLINE wide F(wide_log)(realv x) {
    realv k, f;
    F(split_log)(x, &k, &f);
    wide below = F(exact_sum)(R(2), f), s = {f / below.high, R(0)};
    wide back = F(exact_product)(s.high, below.high);
    s.low = MADD(-s.high, below.low, (f - back.high) - back.low) * LINE(s.high, 0.5, -0.5);
    wide square = F(wide_product)(s, s), cube = F(wide_product)(square, s);
    wide second = F(wide_product)(cube, WIDE(2.0 / 3, 3.700743415417188e-17));
    realv z = square.high, z2 = z * z;
#if BITS == 32
    realv p = LINE(z, 2.0 / 9, 2.0 / 11 + 0.004);
#else
    realv p = MADD(z2, LINE(z, 2.0 / 21, 2.0 / 23), LINE(z, 2.0 / 17, 2.0 / 19));
    p = MADD(z2, p, LINE(z, 2.0 / 13, 2.0 / 15));
    p = MADD(z2, p, LINE(z, 2.0 / 9, 2.0 / 11));
#endif
    p = MADD(z2, p, LINE(z, 2.0 / 5, 2.0 / 7));
    wide series = F(exact_sum)(s.high + s.high, second.high);
    wide total = F(exact_sum)(k * R(LN2_HIGH), series.high);
    realv low = MADD(k, R(LN2_LOW), MADD(s.low, R(2), second.low)) + (series.low + total.low);
    return F(exact_sum)(total.high, MADD(cube.high * z, p, low));
}

INLINE realv F(exp_of_wide)(wide x) {
    realv high = F(below)(R(BY_TYPE(89, 710)), F(above)(R(BY_TYPE(-104, -746)), x.high));
    realv rounded = MADD(high, R(LOG2_E), ROUNDER), n = rounded - ROUNDER;
    realv exact = MADD(n, R(-LN2_HIGH), high);
    realv low = MADD(n, R(-LN2_LOW), (realv)((intv)x.low & (intv)(high == x.high)));
    realv r = exact + low;
    wide one_more = F(exact_sum)(R(1), exact);
    realv y = one_more.high + MADD(r * r, F(exp_curvature)(r), one_more.low + low);
    uintv half = (uintv)rounded >> 1;
    return y * F(power_of_two)(half) * F(power_of_two)((uintv)rounded - half);
}

INLINE realv F(power)(realv x, realv y) {
    realv a = F(absolute)(x), half = R(0.5) * y;
    realv size = F(exp_of_wide)(F(wide_product)(F(wide_log)(a), (wide){y, R(0)}));
    realv at_zero = F(select)((intv)(y < R(0)), INF, (realv)((intv)(y == R(0)) & (intv)R(1)));
    size = F(select)((intv)(a == R(0)), at_zero, size);
    intv whole = (intv)(y == F(rint)(y)), odd = whole & (intv)(half != F(rint)(half));
    realv result = F(odd)(size, (realv)((intv)x & odd));
    result = F(select)((intv)(x < R(0)) & ~whole, R(__builtin_nan("")), result);
    RARELY_OF_TWO(~((intv)(a < INF) & (intv)(F(absolute)(y) < R(0x1p60))), result, pow, x, y);
    return result;
}

INLINE realv F(log10)(realv x) {
    wide y = F(wide_product)(F(wide_log)(x), WIDE(0.4342944819032518, 1.098319650216765e-17));
    return F(log_edges)(x, y.high + y.low);
}

INLINE realv F(cbrt)(realv x) {
    realv a = F(absolute)(x);
    wide third = F(wide_product)(F(wide_log)(a), WIDE(1.0 / 3, 1.850371707708594e-17));
    return F(select)((intv)(a > R(0)) & (intv)(a < INF), F(copysign)(F(exp_of_wide)(third), x), x);
}

/* Remainders, which are exact. The last two are NumPy's, as in a plan's expressions. */

INLINE realv F(fmod)(realv x, realv y) {
    realv a = F(absolute)(x), b = F(absolute)(y), count = F(floor)(a / b);
    realv rest = MADD(-count, b, a); /* negative if the quotient was rounded up to a whole number */
    rest = F(copysign)(rest + (realv)((intv)(rest < R(0)) & (intv)b), x);
#ifdef HAS_FMA
    intv is_exact = (intv)(count < R(BY_TYPE(0x1p23, 0x1p52))) & (intv)(b < INF);
#else
    intv is_exact = (intv)(count < R(2)) & (intv)(b < INF);
#endif
    RARELY_OF_TWO(~is_exact, rest, fmod, x, y);
    return rest;
}

INLINE intv F(rounds_up)(realv rest, realv y) {
    return (intv)(rest != R(0)) & ((intv)(rest < R(0)) ^ (intv)(y < R(0)));
}

INLINE realv F(remainder)(realv x, realv y) {
    realv rest = F(fmod)(x, y);
    return F(select)(F(rounds_up)(rest, y), rest + y, F(copysign)(rest, y));
}

INLINE realv F(floor_divide)(realv x, realv y) {
    realv rest = F(fmod)(x, y), ratio = x / y;
    realv near = (x - rest) / y - (realv)(F(rounds_up)(rest, y) & (intv)R(1));
    realv whole = F(floor)(near);
    whole += (realv)((intv)(near - whole > R(0.5)) & (intv)R(1));
    return F(select)((intv)(y == R(0)), ratio, F(copysign)(whole, ratio));
}
