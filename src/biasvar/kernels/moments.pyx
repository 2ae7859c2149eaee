# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Weighted, shifted moments of given rows. See moments.pxd for the interface.

Rows are packed into a small float64 block that BLAS then reads from cache, so no layout or type
needs a copy of the table. Row numbers are not checked.
"""

from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset
from scipy.linalg.cython_blas cimport dsyrk

cdef extern from *:
    """
    #if defined(__GNUC__)
    #define biasvar_prefetch(address) __builtin_prefetch(address)
    #else
    #define biasvar_prefetch(address)
    #endif
    """
    void prefetch "biasvar_prefetch"(const char* address) noexcept nogil

ctypedef fused real:
    float
    double

cdef enum:
    BLOCK_ROWS = 256
    ROWS_AHEAD = 6
    CACHE_LINE = 64
    PREFETCHED_BYTES = 512
    # Centring cancels digits once the squared offset is this many times the variance.
    MAX_OFFSET_RATIO = 256


cdef inline void _pack_by_row(
    const real* values, const Table* table, const int64_t* rows, int64_t count,
    const double* shift, const double* scales, double* out, int64_t out_stride,
) noexcept nogil:
    cdef int64_t i, j, width = table.n_columns
    cdef int64_t lines = min(width * <int64_t> sizeof(real), PREFETCHED_BYTES) // CACHE_LINE + 1
    cdef const real* row
    cdef double scale
    for i in range(count):
        if i + ROWS_AHEAD < count:
            for j in range(lines):
                prefetch(table.values + rows[i + ROWS_AHEAD] * table.row_stride + j * CACHE_LINE)
        row = <const real*> (<const char*> values + rows[i] * table.row_stride)
        scale = scales[i] if scales else 1.0
        for j in range(width):
            out[j] = scale * (row[j] - shift[j])
        out += out_stride


cdef inline void _pack_by_column(
    const real* values, const Table* table, const int64_t* rows, int64_t count,
    const double* shift, const double* scales, double* out, int64_t out_stride,
) noexcept nogil:
    cdef int64_t i, j, step = table.row_stride
    cdef const char* column
    cdef double centre, value
    for j in range(table.n_columns):
        column = <const char*> values + j * table.column_stride
        centre = shift[j]
        for i in range(count):
            prefetch(column + table.column_stride + rows[i] * step)
            value = (<const real*> (column + rows[i] * step))[0] - centre
            out[i * out_stride + j] = scales[i] * value if scales else value


cdef inline int64_t _index(const char* indices, int64_t size, int64_t place) noexcept nogil:
    return (<const int32_t*> indices)[place] if size == 4 else (<const int64_t*> indices)[place]


cdef inline void _pack_sparse(
    const real* values, const Table* table, const int64_t* rows, int64_t count,
    const double* shift, const double* scales, double* out, int64_t out_stride,
) noexcept nogil:
    cdef int64_t i, j, entry, size = table.index_size
    cdef double scale
    for i in range(count):
        scale = scales[i] if scales else 1.0
        for j in range(table.n_columns):
            out[j] = -scale * shift[j]
        for entry in range(
            _index(table.row_starts, size, rows[i]), _index(table.row_starts, size, rows[i] + 1)
        ):
            j = _index(table.columns, size, entry)
            out[j] = scale * (values[entry] - shift[j])
        out += out_stride


cdef inline void _pack(
    const real* values, const Table* table, const int64_t* rows, int64_t count,
    const double* shift, const double* scales, double* out, int64_t out_stride,
) noexcept nogil:
    if table.row_starts:
        _pack_sparse(values, table, rows, count, shift, scales, out, out_stride)
    elif table.column_stride == sizeof(real) and table.n_columns > 2:
        _pack_by_row(values, table, rows, count, shift, scales, out, out_stride)
    else:
        _pack_by_column(values, table, rows, count, shift, scales, out, out_stride)


cdef void pack_rows(
    const Table* table, const int64_t* rows, int64_t count,
    const double* shift, const double* scales, double* out, int64_t out_stride,
) noexcept nogil:
    if table.item_size == 4:
        _pack(<const float*> table.values, table, rows, count, shift, scales, out, out_stride)
    else:
        _pack(<const double*> table.values, table, rows, count, shift, scales, out, out_stride)


cdef void _pack_both(
    const Table* x, const Table* y, const int64_t* rows, int64_t count,
    const double* shift, const double* scales, double* out, int64_t out_stride,
) noexcept nogil:
    pack_rows(x, rows, count, shift, scales, out, out_stride)
    if y:
        pack_rows(y, rows, count, shift + x.n_columns, scales, out + x.n_columns, out_stride)


cdef void _choose_shift(
    const Table* x, const Table* y, const int64_t* rows, int64_t count, const double* weights,
    int64_t width, double* block, double* shift,
) noexcept nogil:
    """Take the median of three rows. Being a value of its column, it leaves a constant one at 0."""
    cdef int64_t[3] chosen
    cdef int64_t i, j, place
    cdef double low, high
    for i in range(3):
        place = i * count // 3
        for j in range(count):
            chosen[i] = rows[(place + j) % count]
            if not weights or weights[chosen[i]] > 0.0:
                break
    _pack_both(x, y, chosen, 3, shift, NULL, block, width)
    for j in range(width):
        low, high = min(block[j], block[width + j]), max(block[j], block[width + j])
        shift[j] = max(low, min(high, block[2 * width + j]))


cdef void _shifted_gram(
    const Table* x, const Table* y, const int64_t* rows, int64_t count, const double* weights,
    int size, const double* shift, double* block, double* gram,
) noexcept nogil:
    """Sum w v v' for v = (z - shift, 1): the last row holds the sums and the total weight."""
    cdef int64_t[BLOCK_ROWS] kept
    cdef double[BLOCK_ROWS] roots
    cdef int64_t i, place = 0
    cdef const double* scales = &roots[0] if weights else NULL
    cdef int filled
    cdef double one = 1.0, carried = 0.0
    while place < count:
        filled = 0
        while place < count and filled < BLOCK_ROWS:
            kept[filled] = rows[place]
            roots[filled] = sqrt(weights[rows[place]]) if weights else 1.0
            # A row of weight 0 may be corrupt, and is never read.
            filled += roots[filled] != 0.0
            place += 1
        _pack_both(x, y, kept, filled, shift, scales, block, size)
        for i in range(filled):
            block[i * size + size - 1] = roots[i]
        dsyrk("U", "N", &size, &filled, &one, block, &size, &carried, gram, &size)
        carried = 1.0


cdef double accumulate_moments(
    const Table* x, const Table* y, const int64_t* rows, int64_t count, const double* weights,
    double* shift, double* offset, double* scatter,
) noexcept nogil:
    cdef int64_t width = x.n_columns + (y.n_columns if y else 0), size = width + 1
    cdef int64_t i, j, attempt, block_rows = max(3, min(count, BLOCK_ROWS))
    cdef double* gram = <double*> malloc((size + block_rows) * size * sizeof(double))
    if not gram:
        return -1.0
    cdef double* block = gram + size * size
    cdef double* sums = gram + width * size
    cdef double weight = 0.0
    cdef bint is_far
    memset(shift, 0, width * sizeof(double))
    memset(offset, 0, width * sizeof(double))
    if count:
        _choose_shift(x, y, rows, count, weights, width, block, shift)
    for attempt in range(2 if count else 0):
        for j in range(width):
            shift[j] += offset[j]
        _shifted_gram(x, y, rows, count, weights, <int> size, shift, block, gram)
        weight = sums[width]
        is_far = False
        for i in range(width if weight else 0):
            offset[i] = sums[i] / weight
            for j in range(i + 1):
                scatter[i * width + j] = gram[i * size + j] - sums[i] * offset[j]
            is_far |= sums[i] * offset[i] > MAX_OFFSET_RATIO * scatter[i * width + i]
        if not is_far:
            break
    if weight == 0.0:
        memset(scatter, 0, width * width * sizeof(double))
    free(gram)
    return weight
