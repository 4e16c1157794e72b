// Do not edit: `cargo test --test headers` writes this from crates/tegula-c/src.
// clang-format off

// Tegula's C API. docs/c-and-cpp.md is the guide, and <tegula/tegula.hpp> is the same API for C++.
//
// - A function that can fail returns a `TegulaError *`: null for success, and otherwise yours to free. It gives its
//   result through its last parameter. After a failure, a handle there is null.
// - A handle that you are given is yours, unless it is `const`. Its `_free` function accepts null.
// - Arguments are only borrowed for the call, unless the function says otherwise. A pointer must be null or valid, and
//   one that comes with a count must point to that many items. Null is an error where a value is needed.
// - Text is UTF-8, and ends with a zero byte unless it comes with a size.
// - A struct of options that is all zeros holds the defaults, and a null pointer to one does too.
// - Any thread may use a handle, and several may at once if they all pass it as `const`.

#ifndef TEGULA_TEGULA_H
#define TEGULA_TEGULA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct DLManagedTensor;
struct DLManagedTensorVersioned;

// A size: a number, a symbolic expression in a trace, or one that a stream has still to compute.
typedef struct TegulaDim TegulaDim;

// What went wrong, where, and with which values.
typedef struct TegulaError TegulaError;

// A point in a stream's work.
typedef struct TegulaEvent TegulaEvent;

// A queue of work that runs in order, alongside its caller and other streams.
typedef struct TegulaStream TegulaStream;

// Text in UTF-8. A zero byte follows it, and it may also contain some.
typedef struct TegulaString TegulaString;

// An n-dimensional array. It behaves as a value: clones and views are cheap, and a write never shows through them.
typedef struct TegulaTensor TegulaTensor;

// A list of tensors.
typedef struct TegulaTensorList TegulaTensorList;

// Which field of a `TegulaArgument` is set: one of `TEGULA_ARG_*`.
typedef uint32_t TegulaArgumentKind;

// The type of a tensor's elements: one of `TEGULA_DTYPE_*`. The numbers are those of ONNX's `TensorProto.DataType`.
typedef uint32_t TegulaDataType;

// One of `TEGULA_DEVICE_*`.
typedef uint32_t TegulaDeviceKind;

// A processor with its memory.
typedef struct TegulaDevice {
    TegulaDeviceKind kind;
    // Which of the CUDA or Vulkan devices it is. It is 0 for other kinds.
    size_t ordinal;
} TegulaDevice;

// Where work goes: to `stream` or, if that is null, to the default stream of `device`.
typedef struct TegulaTarget {
    struct TegulaDevice device;
    const struct TegulaStream *stream;
} TegulaTarget;

// What a `TegulaArgument` holds.
typedef union TegulaArgumentValue {
    bool as_bool;
    int64_t as_int;
    uint64_t as_uint;
    double as_float;
    const char *as_text;
    const struct TegulaTensor *as_tensor;
    const struct TegulaDim *as_dim;
    TegulaDataType as_dtype;
    struct TegulaTarget as_target;
    const int64_t *as_ints;
    const struct TegulaArgument *as_list;
} TegulaArgumentValue;

// An argument of an op, or a shape. The `tegula_arg_*` functions make one, and all zeros is an absent one.
//
// It borrows what it points to.
typedef struct TegulaArgument {
    TegulaArgumentKind kind;
    // The number of items, for `TEGULA_ARG_INTS` and `TEGULA_ARG_LIST`.
    size_t count;
    union TegulaArgumentValue value;
} TegulaArgument;

// What a device offers.
typedef struct TegulaDeviceInfo {
    struct TegulaDevice device;
    // What its driver calls it, or `cpu`.
    const struct TegulaString *name;
    // Its memory in bytes, or 0 if its driver does not tell.
    uint64_t memory;
    // The instruction set in use, such as `avx2`, or a GPU's driver.
    const struct TegulaString *instruction_set;
    // Whether it is a driver that imitates a GPU on the CPU, far more slowly than the CPU itself.
    bool is_software;
} TegulaDeviceInfo;

// The broad kind of an error: one of `TEGULA_STATUS_*`. Later releases may add more.
typedef uint32_t TegulaStatus;

// How precisely a device computes the `float32` parts of a model: one of `TEGULA_PRECISION_*`.
typedef uint32_t TegulaPrecision;

// No value. A parameter that has a default takes that.
#define TEGULA_ARG_ABSENT 0

#define TEGULA_ARG_BOOL 1

#define TEGULA_ARG_INT 2

#define TEGULA_ARG_UINT 3

#define TEGULA_ARG_FLOAT 4

#define TEGULA_ARG_TEXT 5

#define TEGULA_ARG_TENSOR 6

#define TEGULA_ARG_DIM 7

#define TEGULA_ARG_DTYPE 8

#define TEGULA_ARG_TARGET 9

#define TEGULA_ARG_INTS 10

#define TEGULA_ARG_LIST 11

// Whichever device is the default: the CPU, until `tegula_set_default_device` or `TEGULA_DEVICE` says otherwise.
#define TEGULA_DEVICE_DEFAULT 0

#define TEGULA_DEVICE_CPU 1

#define TEGULA_DEVICE_CUDA 2

#define TEGULA_DEVICE_VULKAN 3

#define TEGULA_DEVICE_METAL 4

#define TEGULA_DTYPE_FLOAT32 1

#define TEGULA_DTYPE_UINT8 2

#define TEGULA_DTYPE_INT8 3

#define TEGULA_DTYPE_UINT16 4

#define TEGULA_DTYPE_INT16 5

#define TEGULA_DTYPE_INT32 6

#define TEGULA_DTYPE_INT64 7

// One byte. Any value but 0 is true.
#define TEGULA_DTYPE_BOOL 9

#define TEGULA_DTYPE_FLOAT16 10

#define TEGULA_DTYPE_FLOAT64 11

#define TEGULA_DTYPE_UINT32 12

#define TEGULA_DTYPE_UINT64 13

#define TEGULA_DTYPE_BFLOAT16 16

// As the model is written.
#define TEGULA_PRECISION_F32 0

// The operands of products may be rounded to 10 bits of mantissa. Only CUDA gains by it.
#define TEGULA_PRECISION_TF32 1

// Weights and activations are `float16`. It needs a GPU.
#define TEGULA_PRECISION_F16 2

// Weights and activations are `bfloat16`. A CPU rounds only the operands of products.
#define TEGULA_PRECISION_BF16 3

// There is no error.
#define TEGULA_STATUS_OK 0

// The call's arguments or the model's inputs are wrong.
#define TEGULA_STATUS_INVALID_ARGUMENT 1

// A file is malformed.
#define TEGULA_STATUS_INVALID_DATA 2

// The request is valid, but Tegula does not implement it.
#define TEGULA_STATUS_UNSUPPORTED 3

// A file or a model does not exist.
#define TEGULA_STATUS_NOT_FOUND 4

// A device or a service cannot be reached.
#define TEGULA_STATUS_UNAVAILABLE 5

// An allocation failed, or would exceed the memory limit.
#define TEGULA_STATUS_OUT_OF_MEMORY 6

// The run was cancelled or passed its deadline.
#define TEGULA_STATUS_INTERRUPTED 7

// The operating system refused a read or a write.
#define TEGULA_STATUS_IO 8

// A bug in Tegula.
#define TEGULA_STATUS_INTERNAL 9

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

struct TegulaArgument tegula_arg_absent(void);

struct TegulaArgument tegula_arg_bool(bool value);

struct TegulaArgument tegula_arg_int(int64_t value);

struct TegulaArgument tegula_arg_uint(uint64_t value);

struct TegulaArgument tegula_arg_float(double value);

// A string, such as the name of a mode. In the shape of a `TegulaTensorSpec`, it names a size.
struct TegulaArgument tegula_arg_text(const char *value);

struct TegulaArgument tegula_arg_tensor(const struct TegulaTensor *value);

struct TegulaArgument tegula_arg_dim(const struct TegulaDim *value);

struct TegulaArgument tegula_arg_dtype(TegulaDataType value);

struct TegulaArgument tegula_arg_target(struct TegulaTarget value);

// A list of integers, such as a shape or some axes.
struct TegulaArgument tegula_arg_ints(const int64_t *items, size_t count);

// A list of anything but lists, such as tensors, or a shape of integers and tensors.
struct TegulaArgument tegula_arg_list(const struct TegulaArgument *items, size_t count);

// Reads `cpu`, `cuda[:N]`, `vulkan[:N]` or `metal`. The device need not be present.
struct TegulaError *tegula_device_parse(const char *name, struct TegulaDevice *out);

// The name that `tegula_device_parse` reads.
struct TegulaError *tegula_device_to_string(struct TegulaDevice device, struct TegulaString **out);

// Where tensors are made unless a call says otherwise.
struct TegulaError *tegula_default_device(struct TegulaDevice *out);

// Fails if the device is absent.
struct TegulaError *tegula_set_default_device(struct TegulaDevice device);

// Calls `visit` with each device that is present. What it is given lasts until it returns.
struct TegulaError *tegula_devices(void (*visit)(void *context, const struct TegulaDeviceInfo *info), void *context);

// The size that an integer or a 0-D integer tensor stands for. Never waits.
struct TegulaError *tegula_dim_new(struct TegulaArgument size, struct TegulaDim **out);

// Combines two sizes by `'+'`, `'-'`, `'*'`, `'/'` or `'%'`. Division rounds down. Never waits.
struct TegulaError *tegula_dim_combine(struct TegulaArgument a,
                                       char sign,
                                       struct TegulaArgument b,
                                       struct TegulaDim **out);

// Whether the size is a plain number. Null is not.
bool tegula_dim_is_known(const struct TegulaDim *dim);

// The size as a number. Waits for a stream that has yet to compute it, and fails for a symbolic one.
struct TegulaError *tegula_dim_value(const struct TegulaDim *dim, int64_t *out);

// Whether two sizes are equal. Fails if that depends on a trace's inputs, since a guess would be baked into it.
struct TegulaError *tegula_dim_equals(struct TegulaArgument a, struct TegulaArgument b, bool *out);

// The number or the expression, such as `2*batch`.
struct TegulaError *tegula_dim_to_string(const struct TegulaDim *dim, struct TegulaString **out);

void tegula_dim_free(struct TegulaDim *dim);

// The name that messages use, such as `f32`.
struct TegulaError *tegula_dtype_to_string(TegulaDataType dtype, struct TegulaString **out);

// An error for a callback to return. Its code is `INVALID_ARGUMENT`.
struct TegulaError *tegula_error_new(const char *message);

// The broad kind of the error, or `TEGULA_STATUS_OK` for null.
TegulaStatus tegula_error_status(const struct TegulaError *error);

// The precise cause as a stable name, such as `NEGATIVE_EXTENT`, or `OK` for null. It lasts as long as the error.
const char *tegula_error_code_name(const struct TegulaError *error);

// A sentence for people, which is empty for null. It lasts as long as the error.
const char *tegula_error_message(const struct TegulaError *error);

void tegula_error_free(struct TegulaError *error);

// Applies an op that gives one tensor. <tegula/ops.hpp> lists the ops, and their parameters in order.
//
// Arguments that are absent, or left off the end, take their defaults.
struct TegulaError *tegula_apply(const char *op,
                                 const struct TegulaArgument *arguments,
                                 size_t count,
                                 struct TegulaTensor **out);

// As `tegula_apply`, for an op that may give several tensors, such as `topk` or `split`.
struct TegulaError *tegula_apply_many(const char *op,
                                      const struct TegulaArgument *arguments,
                                      size_t count,
                                      struct TegulaTensorList **out);

// As `tegula_apply`, for an op whose name ends in `_`, which writes into `target`. The arguments are its others.
//
// No other handle sees the write, even one that is a clone or a view.
struct TegulaError *tegula_apply_in_place(const char *op,
                                          struct TegulaTensor *target,
                                          const struct TegulaArgument *arguments,
                                          size_t count);

// Fails if the device is absent.
struct TegulaError *tegula_stream_new(struct TegulaDevice device, struct TegulaStream **out);

// The device that does the work.
struct TegulaError *tegula_stream_device(const struct TegulaStream *stream, struct TegulaDevice *out);

// Waits for all work so far, and gives the first error since the last call. The stream stays usable.
struct TegulaError *tegula_stream_synchronize(const struct TegulaStream *stream);

// An event that completes when all work so far has.
struct TegulaError *tegula_stream_record_event(const struct TegulaStream *stream, struct TegulaEvent **out);

// Holds back later work on the stream, but not the caller, until the event completes.
struct TegulaError *tegula_stream_wait_event(const struct TegulaStream *stream, const struct TegulaEvent *event);

// Work that is queued still runs, and the stream's tensors stay valid.
void tegula_stream_free(struct TegulaStream *stream);

// Whether the work before the event is done. Never waits.
struct TegulaError *tegula_event_is_complete(const struct TegulaEvent *event, bool *out);

// Waits until the work before the event is done.
struct TegulaError *tegula_event_synchronize(const struct TegulaEvent *event);

void tegula_event_free(struct TegulaEvent *event);

// As `tegula_stream_synchronize`, for a device's default stream.
struct TegulaError *tegula_synchronize(struct TegulaDevice device);

// The bytes, which last as long as the string. Null counts as empty.
const char *tegula_string_data(const struct TegulaString *string);

// The number of bytes before the final zero. Null counts as empty.
size_t tegula_string_size(const struct TegulaString *string);

void tegula_string_free(struct TegulaString *string);

// The library's version, such as `0.1.0`.
const char *tegula_version(void);

// A tensor on the CPU with a copy of `size` bytes, which hold its elements in row-major order.
struct TegulaError *tegula_tensor_from_bytes(const void *data,
                                             size_t size,
                                             struct TegulaArgument shape,
                                             TegulaDataType dtype,
                                             struct TegulaTensor **out);

// As the op `full`, but the shape and the value must be plain numbers.
struct TegulaError *tegula_tensor_full(struct TegulaArgument shape,
                                       struct TegulaArgument value,
                                       TegulaDataType dtype,
                                       struct TegulaTarget device,
                                       struct TegulaTarget pinned_for,
                                       struct TegulaTensor **out);

// Another handle to the same values. No element is copied.
struct TegulaError *tegula_tensor_clone(const struct TegulaTensor *tensor, struct TegulaTensor **out);

struct TegulaError *tegula_tensor_dtype(const struct TegulaTensor *tensor, TegulaDataType *out);

// The number of axes.
struct TegulaError *tegula_tensor_rank(const struct TegulaTensor *tensor, size_t *out);

// Writes the extent of each of the `rank` axes. Waits for any that a stream has yet to compute, and fails for
// symbolic ones.
struct TegulaError *tegula_tensor_sizes(const struct TegulaTensor *tensor, int64_t *out, size_t rank);

// The extent of one axis. A negative axis counts from the end. Never waits, and stays right in a trace.
struct TegulaError *tegula_tensor_dim(const struct TegulaTensor *tensor, int64_t axis, struct TegulaDim **out);

// The device that holds the elements.
struct TegulaError *tegula_tensor_device(const struct TegulaTensor *tensor, struct TegulaDevice *out);

// The GPU for which the memory is pinned, or all zeros if there is none. Waits for a stream.
struct TegulaError *tegula_tensor_pinned_for(const struct TegulaTensor *tensor, struct TegulaDevice *out);

// Whether the values will only exist when a traced graph runs.
struct TegulaError *tegula_tensor_is_traced(const struct TegulaTensor *tensor, bool *out);

// Copies the elements in row-major order, a bool as 0 or 1. Waits for a stream.
//
// `dtype` must be the tensor's own type, and `size` its size in bytes.
struct TegulaError *tegula_tensor_read(const struct TegulaTensor *tensor, TegulaDataType dtype, void *out, size_t size);

// The values and the type, for people to read. A large tensor is shortened.
struct TegulaError *tegula_tensor_to_string(const struct TegulaTensor *tensor, struct TegulaString **out);

// Queued work may still be using the tensor.
void tegula_tensor_free(struct TegulaTensor *tensor);

// Null counts as empty.
size_t tegula_tensor_list_size(const struct TegulaTensorList *list);

// One of the tensors, or null if there are too few. It lasts until the list is changed or freed.
const struct TegulaTensor *tegula_tensor_list_get(const struct TegulaTensorList *list, size_t index);

// Appends a clone of the tensor, which must not be one of the list's own.
struct TegulaError *tegula_tensor_list_push(struct TegulaTensorList *list, const struct TegulaTensor *tensor);

void tegula_tensor_list_free(struct TegulaTensorList *list);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TEGULA_TEGULA_H */
