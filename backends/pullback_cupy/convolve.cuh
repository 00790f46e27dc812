// Convolution, one thread for each element of the result and each part of its sum:
//
//     out[part..., row, position..., group, column] =
//         the sum over taps and channels of
//             a[group, row, channel, element...] * b[channel, tap..., group, column]
//
// The includer defines RANK, the type T of the values, and the type Index. `b` and `out` are in C
// order, so neighbouring threads read and write neighbouring elements.

// `element * divisor = position * position_step + tap * tap_step + shift`, if there is one.
struct Axis {
    Index length, stride, positions, taps, parts, position_step, tap_step, shift, divisor;
};

struct Problem {
    Index threads, groups, rows, columns, channels, channel_parts;
    Index group_stride, row_stride, channel_stride;
    Axis axes[RANK];
};

// A part of a sum takes every so many of its terms, from these.
struct Place {
    Index positions[RANK], first_taps[RANK], first_channel;
};

// `tap` numbers the taps of the earlier axes together, and `taps` counts them.
template <int axis>
__device__ T total(const T *a, const T *b, const Problem &p, const Place &at, Index tap, Index taps) {
    T sum = T(0);
    if constexpr (axis == RANK) {
        const Index width = p.groups * p.columns;
        for (Index c = at.first_channel; c < p.channels; c += p.channel_parts)
            sum += a[c * p.channel_stride] * b[(c * taps + tap) * width];
    } else {
        const Axis x = p.axes[axis];
        for (Index k = at.first_taps[axis]; k < x.taps; k += x.parts) {
            Index element = at.positions[axis] * x.position_step + k * x.tap_step + x.shift;
            if (x.divisor > 1) element = element % x.divisor ? -1 : element / x.divisor;
            if (0 <= element && element < x.length)
                sum += total<axis + 1>(a + element * x.stride, b, p, at, tap * x.taps + k, taps * x.taps);
        }
    }
    return sum;
}

__device__ inline Index next_digit(Index &number, Index base) {
    const Index digit = number % base;
    number /= base;
    return digit;
}

__device__ inline void convolve(const T *a, const T *b, T *out, const Problem p) {
    const Index thread = (Index)blockIdx.x * (Index)blockDim.x + (Index)threadIdx.x;
    if (thread >= p.threads) return;
    Index rest = thread;
    Place at;
    const Index column = next_digit(rest, p.columns), group = next_digit(rest, p.groups);
    for (int i = RANK - 1; i >= 0; i--) at.positions[i] = next_digit(rest, p.axes[i].positions);
    const Index row = next_digit(rest, p.rows);
    for (int i = RANK - 1; i >= 0; i--) at.first_taps[i] = next_digit(rest, p.axes[i].parts);
    at.first_channel = rest;
    a += group * p.group_stride + row * p.row_stride;
    out[thread] = total<0>(a, b + group * p.columns + column, p, at, 0, 1);
}
