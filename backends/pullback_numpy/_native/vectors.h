/* Vectors of LANES elements of every dtype, in the extension that GCC and Clang share.
 *
 * The includer defines VECTOR_BYTES and WIDEST, the size of its widest element (4 or 8).
 * <immintrin.h> alone takes longer to compile than most kernels, so the few instructions that
 * have no operator are reached through builtins, each with a portable fallback.
 */

#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__
#error "fast-math would change the results, so take it out of PULLBACK_CC"
#endif

#define LANES (VECTOR_BYTES / WIDEST)
#define INLINE static inline __attribute__((always_inline))
#define EACH_LANE for (int lane = 0; lane < LANES; lane++)

/* `f32` is the element, `f32v` the vector, and `f32m` the vector at any address in memory. */
#define DECLARE(name, type)                                                  \
    typedef type name;                                                       \
    typedef type name##v __attribute__((vector_size(LANES * sizeof(type)))); \
    typedef name##v name##m __attribute__((aligned(1), may_alias));

DECLARE(i8, signed char)
DECLARE(i16, short)
DECLARE(i32, int)
DECLARE(i64, long long)
DECLARE(u8, unsigned char)
DECLARE(u16, unsigned short)
DECLARE(u32, unsigned)
DECLARE(u64, unsigned long long)
DECLARE(f32, float)
DECLARE(f64, double)

/* In registers, true is a lane of ones, as comparisons give. */
#if WIDEST == 8
typedef i64v boolv;
#else
typedef i32v boolv;
#endif

#if LANES == 2
#define REPEAT(x) x, x
#elif LANES == 4
#define REPEAT(x) x, x, x, x
#elif LANES == 8
#define REPEAT(x) x, x, x, x, x, x, x, x
#else
#define REPEAT(x) x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x
#endif

#define SPLAT(type, x) ((type){REPEAT(x)})
#define CONVERT(type, x) __builtin_convertvector(x, type)
#define SELECT(bits, mask, a, b) \
    ((__typeof__(a))(((bits)(mask) & (bits)(a)) | (~(bits)(mask) & (bits)(b))))

#ifdef __clang__
#define SHUFFLE_TWO(bits, x, y, ...) __builtin_shufflevector(x, y, __VA_ARGS__)
#else
#define SHUFFLE_TWO(bits, x, y, ...) __builtin_shuffle(x, y, (bits){__VA_ARGS__})
#endif
#define SHUFFLE(bits, x, ...) SHUFFLE_TWO(bits, x, x, __VA_ARGS__)

#if defined(__AVX2__) && defined(__FMA__) && VECTOR_BYTES == 32
#define AVX2 1
#if WIDEST == 4
#define X86_f32(name) __builtin_ia32_##name##ps256
#else
#define X86_f32(name) __builtin_ia32_##name##ps
#endif
#define X86_f64(name) __builtin_ia32_##name##pd256
#endif

/* Between a byte for each bool in memory and a lane for each. GCC would move them one by one. */
INLINE boolv load_bools(const u8 *from) {
#if defined(AVX2) && WIDEST == 4
    typedef u64 words __attribute__((vector_size(32)));
    u64 word;
    __builtin_memcpy(&word, from, LANES);
    boolv halves = SHUFFLE(boolv, (boolv)((words){word, word, word, word}), 0, 0, 0, 0, 5, 5, 5, 5);
    return (halves & (boolv){255, 255 << 8, 255 << 16, -1 ^ 0xffffff,
                             255, 255 << 8, 255 << 16, -1 ^ 0xffffff}) != 0;
#elif defined(AVX2)
    u32 word;
    __builtin_memcpy(&word, from, LANES);
    return (boolv)(((boolv)(i32 __attribute__((vector_size(32)))){REPEAT(word), REPEAT(word)} &
                    (boolv){255, 255 << 8, 255 << 16, 255u << 24}) != 0);
#else
    return (boolv)(CONVERT(boolv, *(const u8m *)from) != 0);
#endif
}

INLINE void store_bools(u8 *to, boolv mask) {
#ifdef AVX2
    const u64 ones = 0x0101010101010101;
#if WIDEST == 4
    u64 bits = X86_f32(movmsk)((f32v)mask);
#else
    u64 bits = X86_f64(movmsk)((f64v)mask);
#endif
    /* Byte i keeps bit i, and then a carry takes that to its top. */
    u64 bytes = ((bits * ones & 0x8040201008040201) + 0x7f * ones) >> 7 & ones;
    __builtin_memcpy(to, &bytes, LANES);
#else
    *(u8m *)to = CONVERT(u8v, -mask);
#endif
}

#ifndef __has_builtin
#define __has_builtin(name) 1 /* GCC before 10, which has all that are asked for here */
#endif

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
