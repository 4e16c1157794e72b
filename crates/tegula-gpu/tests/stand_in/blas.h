// cuBLASLt for f32, as its manual defines it: column-major, with a bias for each row of the result. Other types are
// refused, so that they reach Tegula's own kernels.

// Every descriptor is a table of attributes.
using Attributes = std::map<int, long long>;
enum { TYPE = 0, ROWS = 2, COLUMNS = 3, LEADING = 4, BATCH_COUNT = 5, BATCH_OFFSET = 6 };
enum { TRANSPOSE_A = 3, TRANSPOSE_B = 4, EPILOGUE = 7, BIAS_POINTER = 8, EPILOGUE_BIAS = 4 };
enum { REAL_32F = 0, BLAS_INVALID_VALUE = 7 };

static int set(Attributes* attributes, int name, const void* value, size_t bytes) {
  return memcpy(&((*attributes)[name] = 0), value, bytes), SUCCESS;
}

extern "C" {

int cublasLtCreate(void** handle) { return *handle = &everything, SUCCESS; }
int cublasLtMatmulDescCreate(Attributes** made, int, int) { return *made = new Attributes, SUCCESS; }
int cublasLtMatmulPreferenceCreate(Attributes** made) { return *made = new Attributes, SUCCESS; }

int cublasLtMatrixLayoutCreate(Attributes** made, int type, long long rows, long long columns, long long leading) {
  if (leading < rows) return BLAS_INVALID_VALUE;
  return *made = new Attributes{{TYPE, type}, {ROWS, rows}, {COLUMNS, columns}, {LEADING, leading}}, SUCCESS;
}

#define DESCRIPTOR(kind)                                                                                    \
  int cublasLt##kind##SetAttribute(Attributes* of, int name, void* value, size_t bytes) { return set(of, name, value, bytes); } \
  int cublasLt##kind##Destroy(Attributes* of) { return delete of, SUCCESS; }
DESCRIPTOR(MatmulDesc)
DESCRIPTOR(MatmulPreference)
DESCRIPTOR(MatrixLayout)

int cublasLtMatmulAlgoGetHeuristic(void*, void*, Attributes* a, void*, void*, void*, void*, int, void* best, int* found) {
  constexpr size_t RESULT_BYTES = 96;
  return memset(best, 0, RESULT_BYTES), *found = (*a)[TYPE] == REAL_32F, SUCCESS;
}

int cublasLtMatmul(void*, Attributes* description, float* alpha, float* a, Attributes* of_a, float* b, Attributes* of_b,
                   float* beta, void*, void*, float* d, Attributes* of_d, void*, void*, size_t, Stream* stream) {
  IN_CONTEXT;
  struct Matrix { float* first; long long rows, columns, down, across, apart; };
  const auto matrix = [](float* first, Attributes& of, bool transposed) {
    return transposed ? Matrix{first, of[COLUMNS], of[ROWS], of[LEADING], 1, of[BATCH_OFFSET]}
                      : Matrix{first, of[ROWS], of[COLUMNS], 1, of[LEADING], of[BATCH_OFFSET]};
  };
  Attributes& how = *description;
  const Matrix left = matrix(a, *of_a, how[TRANSPOSE_A]), right = matrix(b, *of_b, how[TRANSPOSE_B]), out = matrix(d, *of_d, false);
  const bool fits = left.rows == out.rows && left.columns == right.rows && right.columns == out.columns;
  if (!fits || *alpha != 1 || *beta != 0) return BLAS_INVALID_VALUE;
  const float* bias = how[EPILOGUE] == EPILOGUE_BIAS ? (float*)how[BIAS_POINTER] : nullptr;
  return stream->push([=, batch = (*of_d)[BATCH_COUNT]] {
    for (long long n = 0; n < batch; n++) {
      const auto at = [n](const Matrix& m, long long i, long long j) { return m.first + n * m.apart + i * m.down + j * m.across; };
      for (long long j = 0; j < out.columns; j++) {
        for (long long i = 0; i < out.rows; i++) {
          float sum = 0;
          for (long long k = 0; k < left.columns; k++) sum += *at(left, i, k) * *at(right, k, j);
          *at(out, i, j) = sum + (bias ? bias[i] : 0);
        }
      }
    }
  });
}

}  // extern "C"
