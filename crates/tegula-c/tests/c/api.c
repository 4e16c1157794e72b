// The C API, from C99. It runs under Valgrind, so it frees all that it is given.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tegula/tegula.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CHECK(condition) check(condition, #condition, __LINE__)
#define FAILS(code, call) expect(code, call, __LINE__)
#define OK(call) FAILS("OK", call)

static void check(bool holds, const char* what, int line) {
    if (holds) return;
    fprintf(stderr, "line %d: %s\n", line, what);
    exit(EXIT_FAILURE);
}

static void expect(const char* code, TegulaError* error, int line) {
    check(strcmp(tegula_error_code_name(error), code) == 0, error ? tegula_error_message(error) : "no error", line);
    tegula_error_free(error);
}

static TegulaTensor* row(float a, float b) {
    const float values[] = {a, b};
    const int64_t shape[] = {1, 2};
    TegulaTensor* tensor;
    OK(tegula_tensor_from_bytes(values, sizeof values, tegula_arg_ints(shape, 2), TEGULA_DTYPE_FLOAT32, &tensor));
    return tensor;
}

static bool holds(const TegulaTensor* tensor, float a, float b) {
    float values[2];
    OK(tegula_tensor_read(tensor, TEGULA_DTYPE_FLOAT32, values, sizeof values));
    return values[0] == a && values[1] == b;
}

static void arguments_that_are_left_out_take_their_defaults(void) {
    TegulaTensor *x = row(-100, 3), *y;
    const TegulaArgument just_x = tegula_arg_tensor(x), two = tegula_arg_int(2);
    OK(tegula_apply("leaky_relu", &just_x, 1, &y));
    CHECK(holds(y, -1, 3));
    tegula_tensor_free(y);

    OK(tegula_apply("ones", &two, 1, &y));
    CHECK(holds(y, 1, 1));
    OK(tegula_apply_in_place("fill_", y, &two, 1));
    CHECK(holds(y, 2, 2));
    tegula_tensor_free(y);

    const int64_t shift[] = {1, -1};
    const TegulaArgument pad[] = {just_x, tegula_arg_ints(shift, 2), tegula_arg_absent()};
    OK(tegula_apply("pad", pad, COUNT(pad), &y));
    CHECK(holds(y, 0, -100));
    tegula_tensor_free(y);

    TegulaTensorList* top;
    const TegulaArgument topk[] = {just_x, two};
    OK(tegula_apply_many("topk", topk, COUNT(topk), &top));
    CHECK(tegula_tensor_list_size(top) == 2 && tegula_tensor_list_get(top, 2) == NULL);
    CHECK(holds(tegula_tensor_list_get(top, 0), 3, -100));
    tegula_tensor_list_free(top);
    tegula_tensor_free(x);
}

static void mistakes_are_errors(void) {
    TegulaTensor *x = row(1, 2), *y = x;
    const TegulaArgument twice[] = {tegula_arg_tensor(x), tegula_arg_tensor(x)};
    FAILS("INVALID_ARGUMENT", tegula_apply("no_such_op", twice, 1, &y));
    CHECK(y == NULL);
    FAILS("INVALID_ARGUMENT", tegula_apply(NULL, twice, 1, &y));
    FAILS("INVALID_ARGUMENT", tegula_apply("relu", NULL, 1, &y));
    FAILS("INVALID_ARGUMENT", tegula_apply("relu", NULL, 0, &y));
    FAILS("INVALID_ARGUMENT", tegula_apply("relu", twice, 2, &y));
    FAILS("INVALID_ARGUMENT", tegula_apply("relu", twice, 1, NULL));
    FAILS("INVALID_ARGUMENT", tegula_apply("softmax", twice, 2, &y));
    FAILS("INVALID_ARGUMENT", tegula_apply("sort", twice, 1, &y));
    FAILS("INVALID_ARGUMENT", tegula_apply_in_place("relu", x, NULL, 0));
    FAILS("SIZE_OVERFLOW", tegula_apply("relu", twice, SIZE_MAX, &y));

    TegulaArgument odd = tegula_arg_tensor(NULL);
    FAILS("INVALID_ARGUMENT", tegula_apply("relu", &odd, 1, &y));
    odd.kind = 99;
    FAILS("INVALID_ARGUMENT", tegula_apply("relu", &odd, 1, &y));
    odd = tegula_arg_list(&odd, 1);
    FAILS("INVALID_ARGUMENT", tegula_apply("zeros", &odd, 1, &y));
    FAILS("INVALID_ARGUMENT", tegula_tensor_from_bytes("", 1, tegula_arg_int(1), 99, &y));
    FAILS("INVALID_ARGUMENT", tegula_trim((TegulaDevice){99, 0}));

    int64_t sizes[3];
    FAILS("SHAPE_MISMATCH", tegula_tensor_sizes(x, sizes, 3));
    FAILS("SHAPE_MISMATCH", tegula_tensor_read(x, TEGULA_DTYPE_FLOAT32, sizes, 4));
    FAILS("INVALID_ARGUMENT", tegula_tensor_read(NULL, TEGULA_DTYPE_FLOAT32, sizes, 8));
    tegula_tensor_free(x);
    tegula_tensor_free(NULL);
}

static TegulaError* square(void* calls, const TegulaTensorList* inputs, TegulaTensorList* outputs) {
    if (++*(int*)calls > 1) return tegula_error_new("once is enough");
    const TegulaArgument x = tegula_arg_tensor(tegula_tensor_list_get(inputs, 0));
    TegulaTensor* y;
    TegulaError* error = tegula_apply("square", &x, 1, &y);
    if (!error) error = tegula_tensor_list_push(outputs, y);
    tegula_tensor_free(y);
    return error;
}

static void a_traced_function_runs(void) {
    const TegulaArgument shape[] = {tegula_arg_text("batch"), tegula_arg_int(2)};
    const TegulaTensorSpec spec = {"x", TEGULA_DTYPE_FLOAT32, tegula_arg_list(shape, 2)};
    int calls = 0;
    TegulaGraph* graph;
    TegulaModel* model;
    OK(tegula_trace(&spec, 1, square, &calls, &graph));
    OK(tegula_graph_compile(graph, NULL, &model));
    tegula_graph_free(graph);
    FAILS("INVALID_ARGUMENT", tegula_trace(&spec, 1, square, &calls, &graph));
    FAILS("INVALID_ARGUMENT", tegula_trace(&spec, 1, NULL, NULL, &graph));

    TegulaTensor* x = row(2, 3);
    TegulaTensorList* outputs;
    OK(tegula_model_run(model, (const TegulaTensor*[]){x}, 1, NULL, &outputs));
    CHECK(holds(tegula_tensor_list_get(outputs, 0), 4, 9) && holds(x, 2, 3));
    tegula_tensor_list_free(outputs);
    tegula_tensor_free(x);
    tegula_model_free(model);
}

static void an_onnx_model_runs(void) {
    const TegulaOnnxLoadOptions options = {.threads = 1};
    TegulaOnnxModel* model;
    OK(tegula_onnx_model_load("affine.onnx", &options, &model));
    const TegulaOnnxModelInfo* info = tegula_onnx_model_info(model);
    CHECK(info->output_count == 2 && strcmp(info->inputs[0].value_type.shape[0].name, "batch") == 0);

    TegulaTensor *x = row(1, 2), *y;
    TegulaOnnxValue *input, *outputs[2];
    OK(tegula_onnx_value_from_tensor(x, &input));
    const TegulaOnnxValue* inputs[] = {input};
    FAILS("INVALID_ARGUMENT", tegula_onnx_model_run(model, inputs, 1, NULL, outputs, 1));
    OK(tegula_onnx_model_run(model, inputs, 1, NULL, outputs, 2));
    tegula_onnx_model_free(model);
    OK(tegula_onnx_value_tensor(outputs[0], &y));
    CHECK(holds(y, 12, 24));
    tegula_onnx_value_free(outputs[0]);
    tegula_onnx_value_free(outputs[1]);
    tegula_onnx_value_free(input);
    tegula_tensor_free(x);
    tegula_tensor_free(y);
}

int main(void) {
    arguments_that_are_left_out_take_their_defaults();
    mistakes_are_errors();
    a_traced_function_runs();
    an_onnx_model_runs();
    return EXIT_SUCCESS;
}
