/* Matrix products in the type that real.h last named. A task is one tile of one product.
 *
 * A large product goes to blocked.c, or by `blas` to NumPy's BLAS. outer.c and dots.c are for those
 * so small or so thin that packing the operands would take most of the time. _products.py chooses.
 */

typedef struct {
    i64 length, a, b, c;
} BatchAxis;

/* c[m, n] = a[m, k] @ b[k, n]. `a_k` is the stride of a along k, in elements, and so on. */
typedef struct {
    i64 m, n, k, a_m, a_k, b_k, b_n, c_m, c_n, accumulate;
    i64 tile_m, tile_n, tile_k, pack_b;
    void *gemm;
    i64 gemm_takes_i64, batch_axes;
    BatchAxis batch[];
} Product;

typedef struct {
    const real *a, *b;
    real *c;
    i64 m, n;
} Tile;

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define LOAD(p) (*(const realm *)(p))
#define FOUR(each) each(0) each(1) each(2) each(3)

static Tile find_tile(char *const *arguments, const Product *p, i64 task) {
    i64 across = (p->n + p->tile_n - 1) / p->tile_n, down = (p->m + p->tile_m - 1) / p->tile_m;
    i64 j = task % across * p->tile_n, i = task / across % down * p->tile_m;
    Tile tile = {(real *)arguments[0] + i * p->a_m, (real *)arguments[1] + j * p->b_n,
                 (real *)arguments[2] + i * p->c_m + j * p->c_n, MIN(p->tile_m, p->m - i),
                 MIN(p->tile_n, p->n - j)};
    task /= across * down;
    for (const BatchAxis *axis = p->batch + p->batch_axes; axis-- > p->batch; task /= axis->length) {
        i64 index = task % axis->length;
        tile.a += index * axis->a;
        tile.b += index * axis->b;
        tile.c += index * axis->c;
    }
    return tile;
}

void blas(char *const *arguments, const Product *p, i64 task, char *scratch) {
    enum { ROW_MAJOR = 101, PLAIN = 111, TRANSPOSED = 112 };
    Tile t = find_tile(arguments, p, task);
    int a_plain = p->a_k == 1 && p->a_m >= p->k, b_plain = p->b_n == 1 && p->b_k >= p->n;
#define GEMM(integer)                                                                            \
    ((void (*)(int, int, int, integer, integer, integer, real, const real *, integer,            \
               const real *, integer, real, real *, integer))p->gemm)(                           \
        ROW_MAJOR, a_plain ? PLAIN : TRANSPOSED, b_plain ? PLAIN : TRANSPOSED, t.m, t.n, p->k, 1, \
        t.a, a_plain ? p->a_m : p->a_k, t.b, b_plain ? p->b_k : p->b_n, p->accumulate, t.c, p->c_m)
    if (p->gemm_takes_i64)
        GEMM(i64);
    else
        GEMM(int);
}
