// Enough of CUDA to compile CuPy's elementwise source, with CuPy's own headers, for the CPU.

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <cassert>
#include <cstddef>
#include <type_traits>

#define __host__
#define __device__
#define __constant__
#define __forceinline__ inline
#define __noinline__

template <typename To, typename From> To from_bits(From bits) {
    To value;
    memcpy(&value, &bits, sizeof value);
    return value;
}
#define __int_as_float from_bits<float, int>
#define __longlong_as_double from_bits<double, long long>
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define __float2half_rn(x) from_bits<unsigned short>((_Float16)(x))
#define __half2float(x) (float)from_bits<_Float16>(x)
#define __half_as_ushort(half) __half_raw(half).x
#define __ushort_as_half(x) __half_raw{x}

#define EXTREMES(T, least, greatest)            \
    inline T min(T a, T b) { return least; }    \
    inline T max(T a, T b) { return greatest; }
EXTREMES(int, a < b ? a : b, a > b ? a : b)
EXTREMES(unsigned, a < b ? a : b, a > b ? a : b)
EXTREMES(long long, a < b ? a : b, a > b ? a : b)
EXTREMES(unsigned long long, a < b ? a : b, a > b ? a : b)
EXTREMES(float, fminf(a, b), fmaxf(a, b))
EXTREMES(double, fmin(a, b), fmax(a, b))

// What CUDA's math library has and C's lacks. Python points the first five at SciPy's.
#define FROM_SCIPY(name, scipys)                              \
    extern "C" { double (*scipy_##scipys)(double); }          \
    inline double name(double x) { return scipy_##scipys(x); } \
    inline float name(float x) { return scipy_##scipys(x); }
FROM_SCIPY(cyl_bessel_i0, i0)
FROM_SCIPY(cyl_bessel_i1, i1)
FROM_SCIPY(erfcx, erfcx)
FROM_SCIPY(erfinv, erfinv)
FROM_SCIPY(normcdfinv, ndtri)
inline double erfcinv(double x) { return -M_SQRT1_2 * normcdfinv(x / 2); }
inline double normcdf(double x) { return erfc(-M_SQRT1_2 * x) / 2; }
inline double sine_of_pi_times(double x) {
    const double whole = rint(x);
    return sin(M_PI * (x - whole)) * (fmod(whole, 2) ? -1 : 1);
}
#define sinpi sine_of_pi_times
#define cospi(x) sinpi((x) + 0.5)
#define __float2ll_rn llrintf
#define cyl_bessel_i0f cyl_bessel_i0
#define cyl_bessel_i1f cyl_bessel_i1
#define erfcxf erfcx
#define normcdff normcdf
#define normcdfinvf normcdfinv

#include <cupy/complex.cuh>
#include <cupy/carray.cuh>
#include <cupy/float16.cuh>
#include <cupy/math_constants.h>
