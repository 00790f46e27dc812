/* Copying an array into another layout, or adding up several into one. _restride.py plans it.
 *
 * The last axis is the target's fastest, and the one before it the source's if that is another.
 * A block is a rectangle of those two, and a task is a run of blocks.
 */

typedef struct {
    i64 length, from, to; /* the last two are strides */
} Axis;

typedef struct {
    i64 parts, part_stride; /* the arrays to add up. None gives zeros */
    i64 source_end;         /* the offset past the last element of the first */
    i64 height, width, blocks, blocks_per_task, axis_count;
    Axis axes[];
} Copy;

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define LOAD(p) (*(const realm *)(p))

INLINE realv sum_of_parts(const Copy *p, const real *from) {
    realv sum = LOAD(from);
    for (i64 part = 1; part < p->parts; part++) sum += LOAD(from + part * p->part_stride);
    return sum;
}

/* `height` is at most a vector, but a whole one is read. */
static void transpose(const Copy *p, real *to, i64 row_stride, const real *from, i64 stride, i64 height) {
    realv rows[LANES];
    UNROLLED EACH_LANE {
        rows[lane] = LOAD(from + lane * stride);
        __builtin_prefetch(from + lane * stride + 4 * LANES, 0, 2);
    }
    for (i64 part = 1; part < p->parts; part++) {
        from += p->part_stride;
        UNROLLED EACH_LANE rows[lane] += LOAD(from + lane * stride);
    }
    transpose_square(rows);
    UNROLLED EACH_LANE if (lane < height) *(realm *)(to + lane * row_stride) = rows[lane];
}

/* A ragged row ends with a vector that overlaps the one before. */
#define EACH_VECTOR(j) for (i64 next = 0, j; j = MIN(next, width - LANES), next < width; next += LANES)

static void copy_block(const Copy *p, real *to, const real *from, i64 height, i64 width, const real *end) {
    const Axis down = p->axes[p->axis_count - 2], across = p->axes[p->axis_count - 1];
    const int is_wide = across.to == 1 && width >= LANES;
    for (i64 rows; height; height -= rows, to += rows * down.to, from += rows * down.from) {
        rows = 1;
        if (is_wide && !p->parts) {
            EACH_VECTOR(j) *(realm *)(to + j) = R(0);
        } else if (is_wide && across.from == 1) {
            EACH_VECTOR(j) *(realm *)(to + j) = sum_of_parts(p, from + j);
        } else if (is_wide && across.from == 0 && p->parts == 1) {
            EACH_VECTOR(j) *(realm *)(to + j) = R(*from);
        } else if (is_wide && down.from == 1 && across.from > 0 && from + (width - 1) * across.from + LANES <= end) {
            rows = MIN(height, LANES);
            EACH_VECTOR(j) transpose(p, to + j, down.to, from + j * across.from, across.from, rows);
        } else if (p->parts == 1) {
            for (i64 j = 0; j < width; j++) to[j * across.to] = from[j * across.from];
        } else {
            for (i64 j = 0; j < width; j++) {
                real sum = 0;
                for (i64 part = 0; part < p->parts; part++) sum += from[j * across.from + part * p->part_stride];
                to[j * across.to] = sum;
            }
        }
    }
}

void restride(char *const *arguments, const Copy *p, i64 task, char *scratch) {
    const i64 last = p->axis_count - 1;
    const real *from = (const real *)arguments[0], *const end = from + p->source_end;
    real *to = (real *)arguments[1];
    i64 steps[p->axis_count], index[p->axis_count], block = task * p->blocks_per_task;
    const i64 count = MIN(p->blocks_per_task, p->blocks - block);
    for (i64 i = last; i >= 0; i--) {
        steps[i] = i == last ? p->width : i == last - 1 ? p->height : 1;
        const i64 blocks = (p->axes[i].length + steps[i] - 1) / steps[i];
        index[i] = block % blocks * steps[i], block /= blocks;
        from += index[i] * p->axes[i].from, to += index[i] * p->axes[i].to;
    }
    for (i64 n = 0; n < count; n++) {
        const i64 height = MIN(p->height, p->axes[last - 1].length - index[last - 1]);
        copy_block(p, to, from, height, MIN(p->width, p->axes[last].length - index[last]), end);
        for (i64 i = last; i >= 0; i--) {
            const i64 move = index[i] + steps[i] < p->axes[i].length ? steps[i] : -index[i];
            index[i] += move, from += move * p->axes[i].from, to += move * p->axes[i].to;
            if (move > 0) break;
        }
    }
}
