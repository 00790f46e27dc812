/* Names and exact operations for one floating type. Included once for each, with BITS defined. */

#undef real
#undef realv
#undef realm
#undef intv
#undef uintv
#undef F
#undef R
#undef X86
#undef BY_TYPE
#define real PASTE(f, BITS)
#define realv PASTE(real, v)
#define realm PASTE(real, m)
#define intv PASTE(PASTE(i, BITS), v)
#define uintv PASTE(PASTE(u, BITS), v)
#define F(name) PASTE(name##_, real)
#define R(x) SPLAT(realv, (real)(x))
#define X86 PASTE(X86_, real)
#if BITS == 32
#define BY_TYPE(for_float, for_double) for_float
#else
#define BY_TYPE(for_float, for_double) for_double
#endif

/* a * b + c. It is sure to be rounded only once if HAS_FMA is defined. */
INLINE realv F(madd)(realv a, realv b, realv c) {
#if defined(AVX2) && __has_builtin(__builtin_ia32_vfmaddps256)
#define HAS_FMA
    return X86(vfmadd)(a, b, c);
#elif VECTOR_BYTES == 64 && __has_builtin(__builtin_ia32_vfmaddps512_mask)
#define HAS_FMA
    enum { ALL_LANES = -1, USUAL_ROUNDING = 4 };
    return BY_TYPE(__builtin_ia32_vfmaddps512_mask,
                   __builtin_ia32_vfmaddpd512_mask)(a, b, c, ALL_LANES, USUAL_ROUNDING);
#elif defined(__clang__) && (defined(__FMA__) || defined(__ARM_FEATURE_FMA))
#pragma clang fp contract(on)
    return a * b + c;
#elif defined(__aarch64__) && VECTOR_BYTES == 16 && __has_builtin(__builtin_aarch64_fmav4sf)
#define HAS_FMA
    return BY_TYPE(__builtin_aarch64_fmav4sf, __builtin_aarch64_fmav2df)(a, b, c);
#else
    return a * b + c;
#endif
}

INLINE realv F(select)(intv mask, realv a, realv b) {
#ifdef AVX2
    return X86(blendv)(b, a, (realv)mask);
#else
    return SELECT(intv, mask, a, b);
#endif
}

/* Zeros where the mask is false. Those addresses may be out of bounds. */
INLINE realv F(load_where)(const real *from, intv mask) {
#if defined(AVX2) && __has_builtin(__builtin_ia32_maskloadps256)
    return X86(maskload)((const realv *)from, mask);
#else
    realv loaded = {0};
    EACH_LANE if (mask[lane]) loaded[lane] = from[lane];
    return loaded;
#endif
}

INLINE int F(any)(intv mask) {
#ifdef AVX2
    return X86(movmsk)((realv)mask);
#else
    int found = 0;
    EACH_LANE found |= (int)mask[lane];
    return found;
#endif
}

INLINE realv F(sqrt)(realv x) {
#if defined(AVX2) && __has_builtin(__builtin_ia32_sqrtps256)
    return X86(sqrt)(x);
#else
    EACH_LANE x[lane] = BY_TYPE(__builtin_sqrtf, __builtin_sqrt)(x[lane]);
    return x;
#endif
}

/* Each of these two gives b if either is NaN. */
INLINE realv F(above)(realv a, realv b) {
#ifdef AVX2
    return X86(max)(a, b);
#else
    return F(select)((intv)(a > b), a, b);
#endif
}

INLINE realv F(below)(realv a, realv b) {
#ifdef AVX2
    return X86(min)(a, b);
#else
    return F(select)((intv)(a < b), a, b);
#endif
}

INLINE realv F(maximum)(realv a, realv b) { return F(select)((intv)(a != a), a, F(above)(a, b)); }
INLINE realv F(minimum)(realv a, realv b) { return F(select)((intv)(a != a), a, F(below)(a, b)); }
INLINE realv F(absolute)(realv x) { return (realv)((intv)x & ~(intv)R(-0.0)); }

INLINE realv F(copysign)(realv x, realv sign) {
    return (realv)((intv)F(absolute)(x) | ((intv)sign & (intv)R(-0.0)));
}

/* total += x, with what rounding loses gathered in `lost` (Knuth's two-sum). */
INLINE void F(add_compensated)(realv *total, realv *lost, realv x) {
    realv sum = *total + x, taken = sum - *total;
    *lost += (*total - (sum - taken)) + (x - taken);
    *total = sum;
}

/* `lost` is NaN once the total has been infinite. */
INLINE realv F(compensate)(realv total, realv lost) {
    return F(select)((intv)(lost == lost), total + lost, total);
}
