/* Elementary functions on vectors, for the type that real.h last named.
 *
 * Each reduces its argument to a short interval and applies a minimax polynomial there. A lane's
 * result never depends on its neighbours, so a value is the same wherever a loop meets it.
 */

#define MANTISSA BY_TYPE(23, 52)
#define BIAS BY_TYPE(127, 1023)
#define INF R(__builtin_inf())
#define LN2_HIGH BY_TYPE(0x1.62e4p-1, 0x1.62e42fefa4p-1) /* times any exponent, it is exact */
#define LN2_LOW BY_TYPE(0x1.7f7d1cp-20, -0x1.8432a1b0e2634p-43)
#define LOG2_E 1.4426950408889634
/* Adding this rounds to an integer, which is left in the low bits. */
#define ROUNDER R(BY_TYPE(0x1.8p23, 0x1.8p52))
#define MADD F(madd)
#define LINE(x, c0, c1) MADD(x, R(c1), R(c0))

/* Gives the lanes of `mask`, which ordinary data never reaches, to the C library. */
#define RARELY(mask, result, name, x)          \
    if (__builtin_expect(F(any)(mask), 0))     \
    result = F(by_lane)(mask, result, BY_TYPE(name##f, name), x)

real BY_TYPE(sinf, sin)(real), BY_TYPE(cosf, cos)(real), BY_TYPE(tanf, tan)(real);
real BY_TYPE(sinhf, sinh)(real), BY_TYPE(coshf, cosh)(real);

static __attribute__((noinline, cold, unused)) realv
F(by_lane)(intv mask, realv result, real (*function)(real), realv x) {
    EACH_LANE if (mask[lane]) result[lane] = function(x[lane]);
    return result;
}

#if defined(AVX2) && __has_builtin(__builtin_ia32_roundps256)
INLINE realv F(rint)(realv x) { return X86(round)(x, 8); }
INLINE realv F(floor)(realv x) { return X86(round)(x, 9); }
#else
INLINE realv F(rint)(realv x) {
    realv a = F(absolute)(x), whole = R(BY_TYPE(0x1p23, 0x1p52));
    return F(copysign)(F(select)((intv)(a < whole), (a + whole) - whole, a), x);
}

INLINE realv F(floor)(realv x) {
    realv near = F(rint)(x);
    return F(select)((intv)(near > x), near - R(1), near);
}
#endif

INLINE realv F(ceil)(realv x) { return -F(floor)(-x); }
INLINE realv F(trunc)(realv x) { return F(copysign)(F(floor)(F(absolute)(x)), x); }

/* Without the later half of its digits, so that a product of two is exact. */
INLINE realv F(leading_half)(realv x) {
    return (realv)((uintv)x >> BY_TYPE(12, 27) << BY_TYPE(12, 27));
}

INLINE realv F(sign)(realv x) {
    return F(select)((intv)(x != x), x, (realv)((intv)(x != R(0)) & (intv)F(copysign)(R(1), x)));
}

/* (exp(r) - 1 - r) / r² for |r| <= ln(2) / 2. Pairs of terms shorten the chain of operations. */
INLINE realv F(exp_curvature)(realv r) {
    realv r2 = r * r;
#if BITS == 32
    realv p = MADD(r2, R(0.0013941152), LINE(r, 0.041666374, 0.008363198));
    p = MADD(r2, p, LINE(r, 0.5, 0.16666576));
#else
    realv p = MADD(r2, R(2.092161277034124e-09),
                   LINE(r, 2.7557252841060725e-07, 2.510524575979146e-08));
    p = MADD(r2, p, LINE(r, 2.480158734741656e-05, 2.7557255330911855e-06));
    p = MADD(r2, p, LINE(r, 0.0013888888888874363, 0.0001984126987487546));
    p = MADD(r2, p, LINE(r, 0.041666666666666685, 0.00833333333332612));
    p = MADD(r2, p, LINE(r, 0.5, 0.1666666666666667));
#endif
    return p;
}

INLINE realv F(expm1_near_zero)(realv r) { return MADD(r * r, F(exp_curvature)(r), r); }

/* Gives p and the bits of ROUNDER + n, where exp(x) = 2^n (1 + p). */
INLINE realv F(split_exp)(realv x, uintv *exponent) {
    realv rounded = MADD(x, R(LOG2_E), ROUNDER), n = rounded - ROUNDER;
    *exponent = (uintv)rounded;
    return F(expm1_near_zero)(MADD(n, R(-LN2_LOW), MADD(n, R(-LN2_HIGH), x)));
}

INLINE realv F(power_of_two)(uintv exponent) { return (realv)((exponent + BIAS) << MANTISSA); }

/* 2^n (1 + p) in two steps, so that it overflows and underflows as it should. */
INLINE realv F(scale)(realv p, uintv exponent) {
    uintv half = exponent >> 1;
    realv first = F(power_of_two)(half);
    return MADD(p, first, first) * F(power_of_two)(exponent - half);
}

INLINE realv F(exp)(realv x) {
    /* Masked logits are common and underflow is slow, so zeros are selected, not computed. */
    intv zero = (intv)(x < R(BY_TYPE(-104, -746)));
    uintv exponent;
    x = F(below)(R(BY_TYPE(89, 710)), (realv)((intv)x & ~zero));
    realv p = F(split_exp)(x, &exponent);
    return (realv)((intv)F(scale)(p, exponent) & ~zero);
}

INLINE realv F(exp2)(realv x) {
    x = F(below)(R(BIAS + 2), F(above)(R(-BIAS - MANTISSA - 2), x));
    realv rounded = x + ROUNDER, r = (x - (rounded - ROUNDER)) * R(0.6931471805599453);
    return F(scale)(F(expm1_near_zero)(r), (uintv)rounded);
}

INLINE realv F(expm1)(realv x) {
    uintv exponent;
    realv p = F(split_exp)(F(below)(R(BY_TYPE(89, 710)), F(above)(R(-40), x)), &exponent);
    realv half = F(power_of_two)(exponent - 1); /* 2^n itself may overflow */
    realv y = MADD(p, half, half - R(0.5));
    return F(select)((intv)(F(absolute)(x) < R(0x1p-60)), x, y + y);
}

INLINE realv F(expit)(realv x) {
    realv e = F(exp)(-F(absolute)(x));
    return F(select)((intv)(x < R(0)), e, R(1)) / (R(1) + e);
}

INLINE realv F(tanh)(realv x) {
    uintv exponent;
    realv a = F(below)(R(20), F(absolute)(x));
    realv p = F(split_exp)(a + a, &exponent), t = F(power_of_two)(exponent);
    realv e = MADD(p, t, t - R(1));
    /* Near 1, computing the distance from 1 rounds better than e / (e + 2). */
    intv large = (intv)(a > R(0.55));
    realv q = F(select)(large, R(-2), e) / (e + R(2));
    return F(copysign)(q + (realv)(large & (intv)R(1)), x);
}

INLINE realv F(sinh)(realv x) {
    realv a = F(absolute)(x), e = F(expm1)(a);
    realv y = F(copysign)(R(0.5) * (e + e / (e + R(1))), x);
    RARELY((intv)(a > R(BY_TYPE(88, 709))), y, sinh, x);
    return y;
}

INLINE realv F(cosh)(realv x) {
    realv a = F(absolute)(x), e = F(exp)(a), y = MADD(R(0.5), e, R(0.5) / e);
    RARELY((intv)(a > R(BY_TYPE(88, 709))), y, cosh, x);
    return y;
}

/* For finite x > 0, gives k, f and the small c with log(x) = k log(2) + f + c. */
INLINE realv F(split_log)(realv x, realv *k, realv *f) {
    intv subnormal = (intv)(x < R(BY_TYPE(0x1p-126, 0x1p-1022)));
    uintv bits = (uintv)(x * F(select)(subnormal, R(0x1p60), R(1)));
    uintv biased = (bits + ((uintv)R(1) - (uintv)R(0.7071067811865476))) >> MANTISSA;
    *k = (realv)((uintv)ROUNDER + biased) - ROUNDER - F(select)(subnormal, R(BIAS + 60), R(BIAS));
    *f = (realv)(bits - ((biased - BIAS) << MANTISSA)) - R(1);
    /* log(1 + f) = 2 atanh(s), and 2 s = f - f²/2 + s f²/2 keeps the leading term exact. */
    realv s = *f / (R(2) + *f), z = s * s, z2 = z * z, half_square = R(0.5) * *f * *f;
#if BITS == 32
    realv p = MADD(z2, R(0.29582143), LINE(z, 0.66666687, 0.39988717));
#else
    realv p = MADD(z2, R(0.14617862349999605), LINE(z, 0.1818289319116462, 0.15331597826670554));
    p = MADD(z2, p, LINE(z, 0.28571428626396356, 0.22222211073253692));
    p = MADD(z2, p, LINE(z, 0.666666666666667, 0.3999999999989845));
#endif
    return MADD(s, MADD(z, p, half_square), -half_square);
}

INLINE realv F(log_edges)(realv x, realv y) {
    y = F(select)((intv)(x < INF), y, x);
    y = F(select)((intv)(x < R(0)), R(__builtin_nan("")), y);
    return F(select)((intv)(x == R(0)), -INF, y);
}

INLINE realv F(log)(realv x) {
    realv k, f, c = F(split_log)(x, &k, &f);
    return F(log_edges)(x, MADD(k, R(LN2_HIGH), MADD(k, R(LN2_LOW), c) + f));
}

INLINE realv F(log2)(realv x) {
    realv k, f, c = F(split_log)(x, &k, &f);
    return F(log_edges)(x, MADD(f + c, R(LOG2_E), k));
}

INLINE realv F(log1p)(realv x) {
    realv u = R(1) + x, k, f, c = F(split_log)(u, &k, &f);
    c += (x - (u - R(1))) / u; /* what rounding 1 + x lost */
    realv y = F(log_edges)(u, MADD(k, R(LN2_HIGH), MADD(k, R(LN2_LOW), c) + f));
    return F(select)((intv)(x == R(0)), x, y);
}

/* Gives n in the low bits, and the sine and cosine of a - n pi/2, for 0 <= a <= TRIG_LIMIT. */
#define TRIG_LIMIT R(BY_TYPE(0x1p13, 0x1p20))
INLINE uintv F(split_angle)(realv a, realv *sine, realv *cosine) {
    realv rounded = MADD(a, R(0.6366197723675814), ROUNDER), n = rounded - ROUNDER;
    /* pi/2 in pieces so short that their products with n are exact. */
    realv r = MADD(n, R(-BY_TYPE(0x1.92p0, 0x1.921fb544p0)), a);
    r = MADD(n, R(-BY_TYPE(0x1.fb4p-12, 0x1.0b4611a6p-34)), r);
    r = MADD(n, R(-BY_TYPE(0x1.444p-24, 0x1.3198a2ep-69)), r);
    r = MADD(n, R(-BY_TYPE(0x1.68c234p-39, 0x1.b839a252049c1p-104)), r);
    realv z = r * r, z2 = z * z;
#if BITS == 32
    realv s = MADD(z2, R(-0.00019586725), LINE(z, -0.16666664, 0.008332743));
    realv c = MADD(z2, R(2.4546753e-05), LINE(z, 0.041666664, -0.0013888298));
#else
    realv s = MADD(z2, LINE(z, -2.5051122083056302e-08, 1.591742624814403e-10),
                   LINE(z, -0.0001984126983666838, 2.7557316055721766e-06));
    s = MADD(z2, s, LINE(z, -0.16666666666666666, 0.008333333333330889));
    realv c = MADD(z2, LINE(z, 2.0876140146966875e-09, -1.13821916706831e-11),
                   LINE(z, 2.480158729870909e-05, -2.755731724235479e-07));
    c = MADD(z2, c, LINE(z, 0.041666666666666664, -0.001388888888888736));
#endif
    *sine = MADD(r * z, s, r);
    *cosine = MADD(z, MADD(z, c, R(-0.5)), R(1));
    return (uintv)rounded;
}

/* The sine of an angle that is n quarter turns further on. */
INLINE realv F(turn)(uintv n, realv sine, realv cosine) {
    return (realv)((uintv)F(select)(-(intv)(n & 1), cosine, sine) ^ ((n >> 1) << (BITS - 1)));
}

INLINE realv F(odd)(realv y, realv x) { return (realv)((intv)y ^ ((intv)x & (intv)R(-0.0))); }

INLINE realv F(sin)(realv x) {
    realv a = F(absolute)(x), s, c;
    uintv n = F(split_angle)(a, &s, &c);
    realv y = F(odd)(F(turn)(n, s, c), x);
    RARELY((intv)(a > TRIG_LIMIT), y, sin, x);
    return y;
}

INLINE realv F(cos)(realv x) {
    realv a = F(absolute)(x), s, c;
    uintv n = F(split_angle)(a, &s, &c);
    realv y = F(turn)(n + 1, s, c);
    RARELY((intv)(a > TRIG_LIMIT), y, cos, x);
    return y;
}

INLINE realv F(tan)(realv x) {
    realv a = F(absolute)(x), s, c;
    uintv n = F(split_angle)(a, &s, &c);
    realv y = F(odd)(F(turn)(n, s, c) / F(turn)(n + 1, s, c), x);
    RARELY((intv)(a > TRIG_LIMIT), y, tan, x);
    return y;
}

INLINE realv F(arctan)(realv x) {
    realv a = F(absolute)(x);
    intv far = (intv)(a > R(2.414213562373095)), middle = (intv)(a > R(0.41421356237309503));
    realv t = F(select)(far, R(-1), F(select)(middle, a - R(1), a)) /
              F(select)(far, a, F(select)(middle, a + R(1), R(1)));
    realv eighths = F(select)(far, R(2), F(select)(middle, R(1), R(0))), z = t * t, z2 = z * z;
#if BITS == 32
    realv p = MADD(z2, R(-0.06466507), LINE(z, -0.14264499, 0.107487604));
    p = MADD(z2, p, LINE(z, -0.3333333, 0.19999559));
#else
    realv p = MADD(z2, R(-0.019225863068296777),
                   LINE(z, -0.05086992410289108, 0.03927381921502842));
    p = MADD(z2, p, LINE(z, -0.06664549719411944, 0.05858461461025867));
    p = MADD(z2, p, LINE(z, -0.09090904712028001, 0.07692186091879483));
    p = MADD(z2, p, LINE(z, -0.1428571428471439, 0.1111111101880749));
    p = MADD(z2, p, LINE(z, -0.3333333333333333, 0.1999999999999577));
#endif
    realv small = MADD(t * z, p, eighths * R(BY_TYPE(-2.1855695e-08, 3.061616997868383e-17)));
    return F(copysign)(MADD(eighths, R(0.7853981633974483), small + t), x);
}

INLINE realv F(erf)(realv x) {
    /* Up to 1, erf(a) = a + a p(a²). Beyond, it is 1 - exp(-a²) q(t). */
    realv a = F(below)(R(BY_TYPE(4, 6)), F(absolute)(x)), z = a * a, z2 = z * z;
    realv t = R(1) / (a + R(2)) - R(0.25), t2 = t * t;
#if BITS == 32
    realv p = MADD(z2, R(7.8891324e-05), LINE(z, 0.0051895357, -0.0008020845));
    p = MADD(z2, p, LINE(z, 0.112836, -0.026854444));
    p = MADD(z2, p, LINE(z, 0.12837917, -0.37612626));
    realv q = MADD(t2, LINE(t, 0.9199392, -6.9489803), LINE(t, 3.866623, 5.0537505));
    q = MADD(t2, q, LINE(t, 0.25539565, 1.7087443));
#else
    realv p = MADD(z2, R(5.960694668779614e-11),
                   LINE(z, 1.4660329934243189e-08, -1.1374960859212245e-09));
    p = MADD(z2, p, LINE(z, 1.6461008490952578e-06, -1.6350396383911513e-07));
    p = MADD(z2, p, LINE(z, 0.00012055331132976754, -1.4925595772854553e-05));
    p = MADD(z2, p, LINE(z, 0.0052239776248284315, -0.0008548326981425884));
    p = MADD(z2, p, LINE(z, 0.11283791670954885, -0.026866170645077875));
    p = MADD(z2, p, LINE(z, 0.1283791670955126, -0.3761263890318375));
    realv q = MADD(t2, LINE(t, 1125.169067335407, 277.4516041872887),
                   LINE(t, -237.93560962420185, -124.53617825913585));
    q = MADD(t2, q, LINE(t, 28.901288549357623, 115.9147824370276));
    q = MADD(t2, q, LINE(t, 2.8542584150197023, -45.70846731175694));
    q = MADD(t2, q, LINE(t, -3.469898216736434, 16.088711966967818));
    q = MADD(t2, q, LINE(t, 0.9556204548132473, -7.165400818577363));
    q = MADD(t2, q, LINE(t, 3.8665311078798044, 5.05462918500329));
    q = MADD(t2, q, LINE(t, 0.2553956763105057, 1.7087433896558346));
#endif
    uintv exponent;
    realv e = F(split_exp)(-z, &exponent), scale = F(power_of_two)(exponent);
    realv far = MADD(-MADD(e, scale, scale), q, R(1));
    return F(copysign)(F(select)((intv)(a > R(1)), far, MADD(a, p, a)), x);
}

INLINE realv F(erfc)(realv x) {
    /* erfc(a) = exp(-a²) (1 + w s(w - 1/2)) / (1 + 2a), where w = a / (a + constant). */
    realv a = F(below)(R(BY_TYPE(10.1, 27.3)), F(absolute)(x));
    realv w = a / (a + R(BY_TYPE(2, 4))), u = w - R(0.5), u2 = u * u;
#if BITS == 32
    realv s = LINE(u, -0.228508913, -0.0360485569);
    s = MADD(u2, s, LINE(u, 0.280106268, -0.204296009));
    s = MADD(u2, s, LINE(u, -0.466013635, 0.414644059));
    s = MADD(u2, s, LINE(u, 1.62969887, -0.634465838));
    s = MADD(u2, s, LINE(u, 0.553956745, -1.47896982));
#else
    realv s = R(0.007598663216309144);
    s = MADD(u2, s, LINE(u, -0.029405464303887987, -0.0006321348847155579));
    s = MADD(u2, s, LINE(u, 0.05930826462746625, -0.0011116356098019916));
    s = MADD(u2, s, LINE(u, -0.10318243139304813, -0.010884203360145303));
    s = MADD(u2, s, LINE(u, 0.15170521264469783, 0.0709553518524933));
    s = MADD(u2, s, LINE(u, -0.07002748469295579, -0.259721907453812));
    s = MADD(u2, s, LINE(u, -0.7340571147174609, 0.6519602714568503));
    s = MADD(u2, s, LINE(u, 2.780834232793953, -0.4089312746785267));
    s = MADD(u2, s, LINE(u, 7.5259605079215595, -5.537037036417796));
    s = MADD(u2, s, LINE(u, 7.003512552886264, -8.008123665906048));
    s = MADD(u2, s, LINE(u, 3.1039671005498835, -5.118381333024487));
    s = MADD(u2, s, LINE(u, 0.465990237251105, -1.4904649418644604));
#endif
    realv scaled = MADD(w, s, R(1)) / MADD(a, R(2), R(1));
    /* The square of the high half of a is exact. exp would magnify the rounding of a² itself. */
    realv high = F(leading_half)(a);
    scaled = MADD(scaled, F(expm1_near_zero)((high - a) * (high + a)), scaled);
    realv tail = scaled * F(exp)(-(high * high));
    return F(select)((intv)(x < R(0)), R(2) - tail, tail);
}
