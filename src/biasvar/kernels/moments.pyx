# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Weighted, shifted moments of given rows. See moments.pxd for the interface.

Rows are packed into a small float64 block whose products are then summed from cache, so no layout
or type needs a copy of the table. Row numbers are not checked.
"""

from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport free, llabs
from libc.string cimport memset

include "products.pxi"

ctypedef fused real:
    float
    double

cdef enum:
    ROWS_AHEAD = 6
    PREFETCHED_BYTES = 512
    # Centring cancels digits once the squared offset is this many times the variance.
    MAX_OFFSET_RATIO = 256

# Some rows to pack, and where: out[i * stride] = scales[i] * (table[rows[i]] - shift).
ctypedef struct Packing:
    const int64_t* rows
    int64_t count
    const double* shift
    const double* scales
    double* out
    int64_t stride
    bint is_fetched  # Whether the rows are already on their way to the cache.

# What is summed: w v v' over the rows, for v = (x - shift, y - shift, 1).
ctypedef struct Terms:
    const Table* x
    const Table* y
    const int64_t* rows
    int64_t count
    const double* weights
    double* shift


cdef inline void _pack_by_row(const real* values, const Table* table, Packing job) noexcept nogil:
    cdef int64_t i, j, width = table.n_columns, step = table.row_stride
    cdef int64_t lines = min(width * <int64_t> sizeof(real), PREFETCHED_BYTES) // CACHE_LINE + 1
    cdef const real* row
    cdef double scale
    for i in range(job.count):
        if not job.is_fetched and i + ROWS_AHEAD < job.count:
            for j in range(lines):
                prefetch(table.values + job.rows[i + ROWS_AHEAD] * step + j * CACHE_LINE)
        row = <const real*> (<const char*> values + job.rows[i] * step)
        scale = job.scales[i] if job.scales else 1.0
        for j in range(width):
            job.out[j] = scale * (row[j] - job.shift[j])
        job.out += job.stride


cdef inline void _pack_columns(
    const real* values, const Table* table, Packing job, int64_t first, int n_columns
) noexcept nogil:
    """Pack up to four neighbouring columns."""
    cdef int64_t i, j, step = table.row_stride, across = table.column_stride
    cdef const char* start = <const char*> values + first * across
    cdef const char* row
    cdef double[4] shift, packed
    cdef double scale
    for j in range(n_columns):
        shift[j] = job.shift[first + j]
    for i in range(job.count):
        row = start + job.rows[i] * step
        scale = job.scales[i] if job.scales else 1.0
        if not job.is_fetched:
            prefetch(row + (n_columns + i % n_columns) * across)
        for j in range(n_columns):
            packed[j] = scale * ((<const real*> (row + j * across))[0] - shift[j])
        for j in range(n_columns):
            job.out[i * job.stride + first + j] = packed[j]


cdef inline void _pack_by_column(
    const real* values, const Table* table, Packing job
) noexcept nogil:
    cdef int64_t j, whole = table.n_columns // 4 * 4
    for j in range(0, whole, 4):
        _pack_columns(values, table, job, j, 4)
    for j in range(whole, table.n_columns):
        _pack_columns(values, table, job, j, 1)


cdef inline int64_t _index(const char* indices, int64_t size, int64_t place) noexcept nogil:
    return (<const int32_t*> indices)[place] if size == 4 else (<const int64_t*> indices)[place]


cdef inline void _pack_sparse(const real* values, const Table* table, Packing job) noexcept nogil:
    cdef int64_t i, j, row, entry, size = table.index_size
    cdef double scale
    for i in range(job.count):
        row, scale = job.rows[i], job.scales[i] if job.scales else 1.0
        for j in range(table.n_columns):
            job.out[j] = -scale * job.shift[j]
        for entry in range(
            _index(table.row_starts, size, row), _index(table.row_starts, size, row + 1)
        ):
            j = _index(table.columns, size, entry)
            job.out[j] = scale * (values[entry] - job.shift[j])
        job.out += job.stride


cdef inline void _pack_values(const real* values, const Table* table, Packing job) noexcept nogil:
    if table.row_starts:
        _pack_sparse(values, table, job)
    elif table.column_stride == sizeof(real) and table.n_columns >= 8:
        _pack_by_row(values, table, job)
    else:
        _pack_by_column(values, table, job)


cdef inline void _pack(const Table* table, Packing job) noexcept nogil:
    if table.item_size == 4:
        _pack_values(<const float*> table.values, table, job)
    else:
        _pack_values(<const double*> table.values, table, job)


cdef void pack_rows(
    const Table* table, const int64_t* rows, int64_t count,
    const double* shift, const double* scales, double* out, int64_t out_stride,
) noexcept nogil:
    _pack(table, Packing(rows, count, shift, scales, out, out_stride, False))


cdef inline void _pack_both(Terms terms, Packing job) noexcept nogil:
    _pack(terms.x, job)
    if terms.y:
        job.shift += terms.x.n_columns
        job.out += terms.x.n_columns
        _pack(terms.y, job)


cdef void _choose_shift(Terms terms, int64_t width, double* block) noexcept nogil:
    """Take the median of three rows. Being a value of its column, it leaves a constant one at 0."""
    cdef int64_t[3] chosen
    cdef int64_t i, j, place
    cdef double low, high
    for i in range(3):
        place = i * terms.count // 3
        for j in range(terms.count):
            chosen[i] = terms.rows[(place + j) % terms.count]
            if not terms.weights or terms.weights[chosen[i]] > 0.0:
                break
    _pack_both(terms, Packing(&chosen[0], 3, terms.shift, NULL, block, width, False))
    for j in range(width):
        low, high = min(block[j], block[width + j]), max(block[j], block[width + j])
        terms.shift[j] = max(low, min(high, block[2 * width + j]))


cdef inline void _plan_fetch(
    const Table* table, const int64_t* rows, int64_t count, Fetch* fetch
) noexcept nogil:
    """List the cache lines that hold these rows of a dense table."""
    cdef int64_t i, start, last = -CACHE_LINE
    fetch.n_starts, fetch.step, fetch.n_steps = 0, table.column_stride, table.n_columns
    if table.column_stride == table.item_size:
        fetch.step = CACHE_LINE
        fetch.n_steps = (table.n_columns * table.item_size - 1) // CACHE_LINE + 2
    if table.row_starts:
        return
    for i in range(count):
        start = rows[i] * table.row_stride
        if llabs(start - last) >= CACHE_LINE:
            fetch.starts[fetch.n_starts], last = table.values + start, start
            fetch.n_starts += 1


cdef inline void _sum_terms(Terms terms, Sums sums, int n_lanes) noexcept nogil:
    cdef int64_t[BLAS_ROWS] kept
    cdef double[BLAS_ROWS] roots
    cdef Fetch fetch
    cdef Packing job = Packing(&kept[0], 0, terms.shift, NULL, sums.block, sums.stride, False)
    cdef int64_t i, start = 0, stop, step = TILE_ROWS if n_lanes else BLAS_ROWS
    while start < terms.count:
        stop = min(start + step, terms.count)
        if terms.weights:
            job.count, job.scales = 0, &roots[0]
            for i in range(start, stop):
                kept[job.count], roots[job.count] = terms.rows[i], terms.weights[terms.rows[i]]
                # A row of weight 0 may be corrupt, and is never read.
                job.count += roots[job.count] != 0.0
            for i in range(job.count):
                roots[i] = sqrt(roots[i])
        else:
            job.rows, job.count = terms.rows + start, stop - start
        _pack_both(terms, job)
        for i in range(job.count):
            sums.block[i * sums.stride + sums.size - 1] = roots[i] if terms.weights else 1.0
        job.count = add_sparse_rows(sums, job.count)
        if n_lanes:
            _plan_fetch(terms.x, terms.rows + stop, min(step, terms.count - stop), &fetch)
            job.is_fetched = True
        if n_lanes == 8:
            add_by_tiles[eight_lanes](sums, <eight_lanes*> sums.block, job.count, &fetch)
        elif n_lanes == 4:
            add_by_tiles[four_lanes](sums, <four_lanes*> sums.block, job.count, &fetch)
        else:
            add_by_blas(sums, job.count)
        start = stop


# Only these two are compiled for newer processors, each together with all that it calls.
cdef extern from *:
    """
    BIASVAR_WITH("avx2,fma") static void biasvar_sum_with_avx2(void*, void*);
    BIASVAR_WITH("avx512f,fma") static void biasvar_sum_with_avx512(void*, void*);
    """


cdef void _sum_with_avx2 "biasvar_sum_with_avx2"(void* terms, void* sums) noexcept nogil:
    _sum_terms((<Terms*> terms)[0], (<Sums*> sums)[0], 4)


cdef void _sum_with_avx512 "biasvar_sum_with_avx512"(void* terms, void* sums) noexcept nogil:
    _sum_terms((<Terms*> terms)[0], (<Sums*> sums)[0], 8)


cdef double accumulate_moments(
    const Table* x, const Table* y, const int64_t* rows, int64_t count, const double* weights,
    double* shift, double* offset, double* scatter,
) noexcept nogil:
    cdef int64_t i, j, attempt, width = x.n_columns + (y.n_columns if y else 0)
    cdef Terms terms = Terms(x, y, rows, count, weights, shift)
    cdef bint is_far
    cdef int n_lanes = tile_lanes(width + 1)
    cdef Sums sums = new_sums(width + 1, max(3, min(count, TILE_ROWS if n_lanes else BLAS_ROWS)))
    if not sums.memory:
        return -1.0
    # The column of ones makes the last row hold the sums and the total weight.
    cdef double* totals = sums.gram + width * sums.stride
    cdef double weight = 0.0
    memset(shift, 0, width * sizeof(double))
    memset(offset, 0, width * sizeof(double))
    if count:
        _choose_shift(terms, width, sums.block)
    for attempt in range(2 if count else 0):
        for j in range(width):
            shift[j] += offset[j]
        clear_sums(sums)
        if n_lanes == 8:
            _sum_with_avx512(&terms, &sums)
        elif n_lanes == 4:
            _sum_with_avx2(&terms, &sums)
        else:
            _sum_terms(terms, sums, 0)
        weight = totals[width]
        is_far = False
        for i in range(width if weight else 0):
            offset[i] = totals[i] / weight
            for j in range(i + 1):
                scatter[i * width + j] = sums.gram[i * sums.stride + j] - totals[i] * offset[j]
            is_far |= totals[i] * offset[i] > MAX_OFFSET_RATIO * scatter[i * width + i]
        if not is_far:
            break
    for i in range(width):
        j = i + 1 if weight else 0
        memset(scatter + i * width + j, 0, (width - j) * sizeof(double))
    free(sums.memory)
    return weight
