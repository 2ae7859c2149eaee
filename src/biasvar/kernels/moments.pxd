from libc.stdint cimport int64_t

# A float32 or float64 matrix, read where it lies.
ctypedef struct Table:
    const char* values
    int64_t n_rows
    int64_t n_columns
    int64_t item_size  # 4 or 8
    int64_t row_stride  # In bytes, for a dense matrix.
    int64_t column_stride
    const char* row_starts  # For CSR, `indptr`; NULL for a dense matrix.
    const char* columns  # For CSR, `indices`, with no column repeated in a row.
    int64_t index_size  # 4 or 8

# Write scales[i] * (table[rows[i]] - shift) to out[i * out_stride], for each i below `count`.
# `scales` may be NULL.
cdef void pack_rows(
    const Table* table, const int64_t* rows, int64_t count,
    const double* shift, const double* scales, double* out, int64_t out_stride,
) noexcept nogil

# Accumulate the weighted moments of the rows z = (x, y), which have q columns in all, and return
# their total weight, or -1 if memory ran out. The mean is shift[q] + offset[q], in two parts so
# that a large mean costs no digits. The lower triangle of the C-ordered scatter[q, q] receives the
# sum of w (z - mean)(z - mean)', and the rest is set to 0. `weights` is indexed by row number.
# `y` and `weights` may be NULL.
cdef double accumulate_moments(
    const Table* x, const Table* y, const int64_t* rows, int64_t count, const double* weights,
    double* shift, double* offset, double* scatter,
) noexcept nogil
