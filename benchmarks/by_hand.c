/* The value and gradient of two of field.py's problems, as someone who cares would write them. */

#include <math.h>
#include <string.h>

double lj(long atoms, long pairs, double box, const double *x, const long *first,
          const long *second, double *restrict gradient) {
    double energy = 0;
    memset(gradient, 0, 3 * atoms * sizeof *gradient);
    for (long p = 0; p < pairs; p++) {
        const long i = 3 * first[p], j = 3 * second[p];
        double d[3], r2 = 0;
        for (int k = 0; k < 3; k++) {
            d[k] = x[i + k] - x[j + k];
            d[k] -= box * rint(d[k] * (1 / box));
            r2 += d[k] * d[k];
        }
        if (r2 >= 2.5 * 2.5) continue;
        const double s2 = 1 / r2, s6 = s2 * s2 * s2, slope = 24 * s6 * (1 - 2 * s6) * s2;
        energy += 4 * s6 * (s6 - 1);
        for (int k = 0; k < 3; k++) gradient[i + k] += slope * d[k], gradient[j + k] -= slope * d[k];
    }
    return energy;
}

#define INTERIOR                      \
    for (long i = 1; i < n - 1; i++)  \
        for (long at = i * n + 1, inner = (i - 1) * (n - 2); at < i * n + n - 1; at++, inner++)
#define LAPLACIAN(u) (u[at - n] + u[at + n] + u[at - 1] + u[at + 1] - 4 * u[at])

/* `states` has room for every step's grid, and for one more to work in. */
double heat(long n, long steps, const double *start, const double *conductivity,
            const double *target, double *states, double *restrict g, double *restrict slope) {
    const long size = n * n;
    memcpy(states, start, size * sizeof *start);
    for (long step = 0; step < steps; step++) {
        const double *restrict u = states + step * size;
        double *restrict next = states + (step + 1) * size;
        for (long i = 0; i < n; i++) {
            next[i] = u[i], next[size - n + i] = u[size - n + i];
            next[i * n] = u[i * n], next[i * n + n - 1] = u[i * n + n - 1];
        }
        INTERIOR next[at] = u[at] + conductivity[inner] * LAPLACIAN(u);
    }
    double loss = 0, *restrict flow = states + (steps + 1) * size;
    for (long at = 0; at < size; at++) {
        const double error = states[steps * size + at] - target[at];
        loss += error * error, g[at] = 2 * error;
    }
    memset(slope, 0, (n - 2) * (n - 2) * sizeof *slope);
    memset(flow, 0, size * sizeof *flow);
    for (long step = steps - 1; step >= 0; step--) {
        const double *restrict u = states + step * size;
        INTERIOR slope[inner] += g[at] * LAPLACIAN(u), flow[at] = g[at] * conductivity[inner];
        INTERIOR g[at] += LAPLACIAN(flow);
        for (long i = 1; i < n - 1; i++) {
            g[i] += flow[n + i], g[size - n + i] += flow[size - 2 * n + i];
            g[i * n] += flow[i * n + 1], g[i * n + n - 1] += flow[i * n + n - 2];
        }
    }
    return loss;
}
