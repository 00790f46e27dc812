// What generated kernels share. It includes nothing, so NVRTC needs no headers.

typedef long long i64;
typedef unsigned long long u64;

constexpr int THREADS = 256;
constexpr int WARP = 32;

// Arithmetic on integers goes through an unsigned type, for only those are sure to wrap.
template <typename T> struct Wrapping { typedef T type; };
template <> struct Wrapping<short> { typedef unsigned type; };
template <> struct Wrapping<unsigned short> { typedef unsigned type; };
template <> struct Wrapping<int> { typedef unsigned type; };
template <> struct Wrapping<i64> { typedef u64 type; };
template <typename T> __device__ typename Wrapping<T>::type wrapping(T x) { return x; }

struct Sum {
    template <typename T> static __device__ T of(T a, T b) { return wrapping(a) + wrapping(b); }
};
struct Prod {
    template <typename T> static __device__ T of(T a, T b) { return wrapping(a) * wrapping(b); }
};
struct Max {
    template <typename T> static __device__ T of(T a, T b) { return a > b || a != a ? a : b; }
};
struct Min {
    template <typename T> static __device__ T of(T a, T b) { return a < b || a != a ? a : b; }
};

// The value that thread `threadIdx.x ^ distance` holds.
template <typename T> __device__ T exchange(T value, int distance) {
    if (distance < WARP) return (T)__shfl_xor_sync(0xffffffffu, +value, distance);
    __shared__ T values[THREADS];
    values[threadIdx.x] = value;
    __syncthreads();
    value = values[threadIdx.x ^ distance];
    __syncthreads();
    return value;
}

// Reduces over the threads whose indices differ only in the bits from FIRST up to END, and gives
// each of them the same result. Every thread of the block must call it.
template <typename Op, int FIRST, int END, typename T> __device__ T fold(T value) {
#pragma unroll
    for (int distance = FIRST; distance < END; distance *= 2) {
        T other = exchange(value, distance);
        value = threadIdx.x & distance ? Op::of(other, value) : Op::of(value, other);
    }
    return value;
}
