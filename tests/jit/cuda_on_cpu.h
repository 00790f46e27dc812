// Enough of CUDA to run generated kernels on the CPU. Each thread of a block is a fibre, and the
// fibres take turns from one barrier or shuffle to the next.

#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__ inline
#define __shared__ static
#define __launch_bounds__(threads)

static struct { unsigned x, y; } threadIdx, blockIdx;

static struct Fibre {
    jmp_buf place;
    char stack[64 << 10];
} fibres[256];
static jmp_buf scheduler;
static void (*kernel)(void **);
static void **kernel_arguments;
static unsigned finished;

static __attribute__((noinline)) void __syncthreads() {
    if (!_setjmp(fibres[threadIdx.x].place)) _longjmp(scheduler, 1);
}

template <typename T> T __shfl_xor_sync(unsigned, T value, int distance) {
    static T values[256];
    if (distance >= 32) abort();
    values[threadIdx.x] = value;
    __syncthreads();
    value = values[threadIdx.x ^ distance];
    __syncthreads();
    return value;
}

template <typename T> void atomicAdd(T *to, T value) { *to += value; }

template <typename To, typename From> To from_bits(From bits) {
    To value;
    memcpy(&value, &bits, sizeof value);
    return value;
}
#define __int_as_float from_bits<float, int>
#define __longlong_as_double from_bits<double, long long>

static void serve() {
    for (;; finished++) {
        __syncthreads();
        kernel(kernel_arguments);
    }
}

static __attribute__((noinline)) void resume(ucontext_t *first_time) {
    if (_setjmp(scheduler)) return;
    if (first_time) setcontext(first_time);
    _longjmp(fibres[threadIdx.x].place, 1);
}

// Gives 1 if the threads of a block disagree on how many barriers there are: a GPU would hang.
extern "C" int launch(void (*entry)(void **), void **arguments, unsigned across, unsigned down,
                      unsigned threads) {
    static bool started;
    for (threadIdx.x = 0; !started && threadIdx.x < 256; threadIdx.x++) {
        ucontext_t context;
        getcontext(&context);
        context.uc_stack.ss_sp = fibres[threadIdx.x].stack;
        context.uc_stack.ss_size = sizeof fibres[0].stack;
        makecontext(&context, serve, 0);
        resume(&context);
    }
    started = true;
    kernel = entry, kernel_arguments = arguments;
    for (blockIdx.y = 0; blockIdx.y < down; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < across; blockIdx.x++) {
            for (finished = 0; !finished;)
                for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) resume(0);
            if (finished != threads) return 1;
        }
    return 0;
}

template <typename... Parameters> void unpack(void (*function)(Parameters...), void **arguments) {
    struct Call {
        Call(void (*function)(Parameters...), Parameters... values) { function(values...); }
    };
    Call{function, from_bits<Parameters>(*arguments++)...};  // braces evaluate in order
}
