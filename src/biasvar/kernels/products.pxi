# Adds the outer products of a block's rows to a lower triangle. Included by moments.pyx.
#
# BLAS's dsyrk packs the block again and reaches half its rate on a narrow one, so processors with
# AVX2 or AVX-512 sum tiles of the triangle in registers instead. The choice is made at run time.

from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport malloc
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport dsyrk

cdef extern from *:
    """
    #if defined(__GNUC__)
    #define biasvar_prefetch(address) __builtin_prefetch(address)
    #define biasvar_prefetch_for_later(address) __builtin_prefetch(address, 0, 2)
    #else
    #define biasvar_prefetch(address)
    #define biasvar_prefetch_for_later(address)
    #endif

    #if defined(__GNUC__) && defined(__x86_64__) && !defined(_WIN32)
    #define BIASVAR_VECTOR(count) __attribute__((vector_size(8 * count), may_alias))
    #define BIASVAR_WITH(features) __attribute__((target(features), flatten))
    #define BIASVAR_HAS_AVX2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    #define BIASVAR_HAS_AVX512 __builtin_cpu_supports("avx512f")
    #else
    #define BIASVAR_VECTOR(count)
    #define BIASVAR_WITH(features)
    #define BIASVAR_HAS_AVX2 0
    #define BIASVAR_HAS_AVX512 0
    #endif
    typedef double biasvar_four BIASVAR_VECTOR(4);
    typedef double biasvar_eight BIASVAR_VECTOR(8);
    """
    # Doubles that act as one. Cython takes them for a number, and leaves the rest to C.
    ctypedef double four_lanes "biasvar_four"
    ctypedef long double eight_lanes "biasvar_eight"  # Or Cython could not tell the two apart.
    const bint HAS_AVX2 "BIASVAR_HAS_AVX2"
    const bint HAS_AVX512 "BIASVAR_HAS_AVX512"
    void prefetch "biasvar_prefetch"(const void* address) noexcept nogil
    void prefetch_for_later "biasvar_prefetch_for_later"(const void* address) noexcept nogil

ctypedef fused lanes:
    four_lanes
    eight_lanes

cdef enum:
    CACHE_LINE = 64
    MAX_LANES = 8
    # Rows in a block. A tile's three vectors of each stay in the first cache.
    TILE_ROWS = 64
    BLAS_ROWS = 256
    # BLAS is the faster beyond this many columns.
    MAX_SIZE_FOR_AVX2 = 1000
    MAX_SIZE_FOR_AVX512 = 2000
    # On fewer columns, eight lanes would hold mostly padding.
    MIN_SIZE_FOR_AVX512 = 13
    MIN_SPARSE_SIZE = 48

ctypedef struct Sums:
    void* memory  # NULL if there was not enough.
    int64_t size  # Columns in use. The rest of a row is padding, and 0.
    int64_t stride  # Of both `gram` and `block`.
    int64_t block_rows
    double* gram
    double* block
    int64_t* places  # Room for one row's column numbers.

# Cache lines to load while tiles are summed: starts[i] + j * step, for each j below n_steps.
ctypedef struct Fetch:
    const char* starts[TILE_ROWS]
    int64_t n_starts
    int64_t step
    int64_t n_steps


cdef inline int tile_lanes(int64_t size) noexcept nogil:
    """Return the width of the vectors to sum tiles in, or 0 for BLAS."""
    if HAS_AVX512 and MIN_SIZE_FOR_AVX512 <= size <= MAX_SIZE_FOR_AVX512:
        return 8
    return 4 if HAS_AVX2 and size <= MAX_SIZE_FOR_AVX2 else 0


cdef inline int64_t _padded(int64_t size) noexcept nogil:
    return (size + MAX_LANES - 1) // MAX_LANES * MAX_LANES


cdef Sums new_sums(int64_t size, int64_t block_rows) noexcept nogil:
    cdef Sums sums
    # Rows that are an odd number of cache lines apart do not compete for places in the cache.
    sums.size, sums.stride, sums.block_rows = size, ((size + 7) // 8 | 1) * 8, block_rows
    sums.memory = malloc((_padded(size) + block_rows + 1) * sums.stride * 8 + CACHE_LINE)
    sums.gram = <double*> ((<uintptr_t> sums.memory | (CACHE_LINE - 1)) + 1)
    sums.block = sums.gram + _padded(size) * sums.stride
    sums.places = <int64_t*> (sums.block + block_rows * sums.stride)
    return sums


cdef void clear_sums(Sums sums) noexcept nogil:
    cdef int64_t i
    for i in range(_padded(sums.size)):
        memset(sums.gram + i * sums.stride, 0, _padded(i + 1) * sizeof(double))
    memset(sums.block, 0, sums.block_rows * sums.stride * sizeof(double))


cdef inline bint _add_if_sparse(Sums sums, const double* row) noexcept nogil:
    """Add only the products of a row's nonzero values, if that is quicker."""
    cdef int64_t i, j, count = 0
    cdef double* target
    cdef double value
    for j in range(sums.size):
        sums.places[count] = j
        count += row[j] != 0.0
    if 5 * count > sums.size - MIN_SPARSE_SIZE // 2:
        return False
    for i in range(count):
        target, value = sums.gram + sums.places[i] * sums.stride, row[sums.places[i]]
        for j in range(i + 1):
            target[sums.places[j]] += value * row[sums.places[j]]
    return True


cdef inline int64_t add_sparse_rows(Sums sums, int64_t count) noexcept nogil:
    """Add the block's sparse rows, if its last row is one. Return how many rows are left in it."""
    cdef int64_t i, left = count
    cdef double* row
    for i in reversed(range(count if sums.size >= MIN_SPARSE_SIZE else 0)):
        row = sums.block + i * sums.stride
        if _add_if_sparse(sums, row):
            left -= 1
            if i < left:
                memcpy(row, sums.block + left * sums.stride, sums.size * sizeof(double))
        elif left == count:
            break
    return left


cdef inline void add_by_blas(Sums sums, int count) noexcept nogil:
    cdef int size = sums.size, stride = sums.stride
    cdef double one = 1.0
    dsyrk("U", "N", &size, &count, &one, sums.block, &stride, &one, sums.gram, &stride)


cdef inline void _add_tile(
    Sums sums, const lanes* block, int64_t count, int64_t top, int64_t left, int n_vectors
) noexcept nogil:
    """Sum up to three squares of the triangle in registers. `top` and `left` count squares."""
    cdef lanes[MAX_LANES][3] tile
    cdef int64_t i, j, k, width = sizeof(lanes) // sizeof(double), stride = sums.stride // width
    cdef lanes* corner = <lanes*> sums.gram + top * sums.stride + left
    for i in range(width):
        for j in range(n_vectors):
            prefetch(corner + i * stride + j)
            tile[i][j] = (<const double*> (block + top))[i] * block[left + j]
    for k in range(1, count):
        block += stride
        for i in range(width):
            for j in range(n_vectors):
                tile[i][j] += (<const double*> (block + top))[i] * block[left + j]
    for i in range(width):
        for j in range(n_vectors):
            corner[i * stride + j] += tile[i][j]


cdef inline void add_by_tiles(
    Sums sums, const lanes* block, int64_t count, const Fetch* fetch
) noexcept nogil:
    """Add the block's rows. The next block is fetched meanwhile, a few lines for each tile."""
    cdef int64_t top, left, line, start = 0, step = 0
    cdef int64_t n_squares = (sums.size * sizeof(double) + sizeof(lanes) - 1) // sizeof(lanes)
    cdef int64_t n_tiles = (n_squares + 1) * (n_squares + 2) // 6
    cdef int64_t lines = (fetch.n_starts * fetch.n_steps + n_tiles - 1) // n_tiles
    for left in range(0, n_squares if count else 0, 3):
        for top in range(left, n_squares):
            for line in range(lines):
                if start < fetch.n_starts:
                    prefetch_for_later(fetch.starts[start] + step * fetch.step)
                    step += 1
                    if step == fetch.n_steps:
                        start, step = start + 1, 0
            if top == left:
                _add_tile[lanes](sums, block, count, top, left, 1)
            elif top == left + 1:
                _add_tile[lanes](sums, block, count, top, left, 2)
            else:
                _add_tile[lanes](sums, block, count, top, left, 3)
