// Squares three numbers.
#include <stdio.h>
#include <stdlib.h>

#include <tegula/tegula.h>

static void check(TegulaError* error) {
    if (error == NULL) return;
    fprintf(stderr, "%s: %s\n", tegula_error_code_name(error), tegula_error_message(error));
    tegula_error_free(error);
    exit(EXIT_FAILURE);
}

int main(void) {
    float values[] = {1, 2, 3};
    const int64_t shape[] = {3};
    TegulaTensor *x, *squares;
    check(tegula_tensor_from_bytes(values, sizeof values, tegula_arg_ints(shape, 1), TEGULA_DTYPE_FLOAT32, &x));

    const TegulaArgument operands[] = {tegula_arg_tensor(x), tegula_arg_tensor(x)};
    check(tegula_apply("mul", operands, 2, &squares));
    check(tegula_tensor_read(squares, TEGULA_DTYPE_FLOAT32, values, sizeof values));
    printf("%g %g %g\n", values[0], values[1], values[2]);

    tegula_tensor_free(squares);
    tegula_tensor_free(x);
    return EXIT_SUCCESS;
}
