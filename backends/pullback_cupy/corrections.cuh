// NumPy's and SciPy's answers, for the ufuncs of CuPy that give others. _corrections.py says for
// which dtypes each runs. One that takes `found` mends CuPy's own result.

namespace pullback {

template <typename T> __device__ T not_a_number() { return T(CUDART_NAN); }

// Division with a remainder. `fmod` is exact, where `floor(a / b)` has rounded already.

template <typename T> __device__ bool needs_a_turn(T rest, T b) {
    return rest != 0 && (rest < 0) != (b < 0);
}

template <typename T> __device__ T remainder(T a, T b) {
    const T rest = ::fmod(a, b);
    return needs_a_turn(rest, b) ? rest + b : rest == 0 ? ::copysign(rest, b) : rest;
}

template <typename T> __device__ T floor_divide(T a, T b) {
    if (b == 0) return a / b;
    const T rest = ::fmod(a, b);
    const T nearly_whole = (a - rest) / b - needs_a_turn(rest, b), whole = ::floor(nearly_whole);
    if (nearly_whole == 0) return ::copysign(T(0), a / b);
    return whole + (nearly_whole - whole > T(0.5));
}

template <typename T> __device__ T fmod(T a, T b) {
    return b == 0 || (b < 0 && b == T(-1)) ? 0 : a % b;  // the least integer % -1 overflows
}

// Counts that do not fit.

template <typename T> __device__ bool is_within_width(T count) {
    return (unsigned long long)count < 8 * sizeof(T);
}

template <typename T> __device__ T left_shift(T a, T b) {
    return is_within_width(b) ? T((unsigned long long)a << b) : T(0);
}

template <typename T> __device__ T right_shift(T a, T b) {
    return is_within_width(b) ? T(a >> b) : T(a < 0 ? -1 : 0);
}

template <typename T, typename Count> __device__ T ldexp(T a, Count b) {
    return ::ldexp(a, int(b < -4096 ? -4096 : b > 4096 ? 4096 : b));
}

// Digits next to zero, and values that are not finite.

template <typename T> __device__ T logaddexp2(T a, T b) {
    if (a == b) return a + 1;
    return ::fmax(a, b) + ::log1p(::exp2(-::fabs(a - b))) * T(1.4426950408889634);
}

template <typename T> __device__ T sinc(T found, T a) { return a != a ? a : found; }

// For float16.
template <typename T> __device__ T nextafter(T found, T a, T b) {
    return !isinf(a) || b != b ? found : a == b ? a : ::copysign(T(65504), a);
}

// Complex numbers.

// Smith's algorithm, by which a finite number over an infinite one is 0.
template <typename T> __device__ complex<T> divide(complex<T> a, complex<T> b) {
    const T x = a.real(), y = a.imag(), c = b.real(), d = b.imag();
    if (c == 0 && d == 0) return complex<T>(x / ::fabs(c), y / ::fabs(d));
    const bool is_flat = ::fabs(c) >= ::fabs(d);
    const T slope = is_flat ? d / c : c / d;
    if (is_flat) return complex<T>(x + y * slope, y - x * slope) / (c + d * slope);
    return complex<T>(x * slope + y, y * slope - x) / (d + c * slope);
}

template <typename T> __device__ complex<T> reciprocal(complex<T> a) {
    return divide(complex<T>(1), a);
}

// A small whole power is a product, so that the square of a real number is real.
template <typename T> __device__ complex<T> power(complex<T> found, complex<T> a, complex<T> b) {
    const T n = ::fabs(b.real());
    if (a == T(0)) return b == T(0) ? T(1) : b.real() > 0 ? T(0) : not_a_number<T>();
    if (b.imag() != 0 || n == 0 || n != ::floor(n) || n >= 100) return found;
    complex<T> product = a;
    for (int bit = ::ilogb(n) - 1; bit >= 0; bit--) {
        product = product * product;
        if (int(n) >> bit & 1) product = product * a;
    }
    return b.real() < 0 ? reciprocal(product) : product;
}

template <typename T> __device__ complex<T> expm1(complex<T> a) {
    const T x = a.real(), y = a.imag(), half_sine = ::sin(y / 2);
    return complex<T>(::expm1(x) * ::cos(y) - 2 * half_sine * half_sine, ::exp(x) * ::sin(y));
}

// It keeps the sign of an imaginary zero, which picks the side of the branch cut.
template <typename T> __device__ complex<T> log1p(complex<T> a) {
    const T x = a.real(), y = a.imag();
    if (::fabs(x) + ::fabs(y) > T(0.5)) return thrust::log(complex<T>(1 + x, y));
    return complex<T>(::log1p(x * (2 + x) + y * y) / 2, ::atan2(y, 1 + x));
}

template <typename T> __device__ T log1p(T a) { return ::log1p(a); }

template <typename T> __device__ complex<T> sign(complex<T> found, complex<T> a) {
    const T x = a.real(), y = a.imag();
    if (isinf(x) == isinf(y)) return found;
    return isinf(x) ? complex<T>(::copysign(T(1), x), 0) : complex<T>(0, ::copysign(T(1), y));
}

// Special functions.

// CuPy multiplies the plain function by an exponential, and one of the two leaves the range.
// Hankel's expansion (DLMF 10.40) takes over, in x for K and in -x for I.
constexpr double HANKEL_FROM = 40;

inline __device__ double hankel(int order, double x) {
    double term = 1, total = 1;
    for (int k = 1; k <= 16; k++) {
        term *= (4 * order * order - (2 * k - 1) * (2 * k - 1)) / (8 * k * x);
        total += term;
    }
    return total / ::sqrt(2 * M_PI) / ::sqrt(::fabs(x));
}

template <typename T> __device__ T i0e(T found, T a) {
    return ::fabs(a) > HANKEL_FROM ? hankel(0, -::fabs(a)) : found;
}

template <typename T> __device__ T i1e(T found, T a) {
    return ::fabs(a) > HANKEL_FROM ? ::copysign(hankel(1, -::fabs(a)), double(a)) : found;
}

template <typename T> __device__ T k0e(T found, T a) {
    return a > HANKEL_FROM ? M_PI * hankel(0, a) : found;
}

template <typename T> __device__ T k1e(T found, T a) {
    return a > HANKEL_FROM ? M_PI * hankel(1, a) : found;
}

template <typename T> __device__ T exprel(T found, T a) {
    return a != a || (isinf(a) && a > 0) ? a : found;
}

template <typename T> __device__ T expi(T found, T a) { return isinf(a) && a > 0 ? a : found; }

template <typename T> __device__ T gammainc(T found, T a, T b) {
    return a != a || b != b ? not_a_number<T>() : found;
}

template <typename T> __device__ T gammaincc(T found, T a, T b) { return gammainc(found, a, b); }

template <typename T> __device__ T gammasgn(T found, T a) {
    return a == 0 ? ::copysign(T(1), a) : isinf(a) && a < 0 ? not_a_number<T>() : found;
}

// Whether gamma(a + b) alone has a pole, so that beta(a, b) is 0.
inline __device__ bool beta_vanishes(double a, double b) {
    return a + b <= 0 && a + b == ::floor(a + b) && a != ::floor(a) && b != ::floor(b);
}

template <typename T> __device__ T beta(T found, T a, T b) {
    return beta_vanishes(a, b) ? 0 : found;
}

template <typename T> __device__ T betaln(T found, T a, T b) {
    return beta_vanishes(a, b) ? -CUDART_INF : found;
}

template <typename T> __device__ T pseudo_huber(T a, T b) {
    if (a < 0) return CUDART_INF;
    if (a == 0 || b == 0) return 0;
    const double delta = a, ratio = b / delta;
    return delta * delta * ::expm1(::log1p(ratio * ratio) / 2);
}

// The quotient loses digits next to 1, and can leave the range.
template <typename T> __device__ T rel_entr(T found, T a, T b) {
    const double x = a, y = b, ratio = x / y;
    if (!(x > 0 && y > 0)) return found;
    if (ratio > 0.5 && ratio < 2) return x * ::log1p((x - y) / y);
    return ratio > 1e-300 && ratio < 1e300 ? found : x * (::log(x) - ::log(y));
}

template <typename T> __device__ T xlog1py(T a, T b) {
    return a == T(0) && b == b ? T(0) : a * pullback::log1p(b);
}

}  // namespace pullback
