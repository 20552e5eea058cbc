/* The host of oaax.py. For each line on stdin, it prints the frames a second of one round. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "oaax_v2.h"

static int shape[] = {1, 3, SIZE, SIZE};
static float frame[3 * SIZE * SIZE];

static void check(int failed) {
    if (failed) {
        fprintf(stderr, "%s\n", runtime_get_error());
        exit(1);
    }
}

static void *copy(const void *bytes, size_t size) { return memcpy(malloc(size), bytes, size); }

static void send_frame(void) {
    TensorDescriptor x = {strdup(INPUT), DATA_TYPE_FLOAT, 4, copy(shape, sizeof shape),
                          sizeof frame, copy(frame, sizeof frame)};
    check(runtime_enqueue_input(0, copy(&(Tensors){0, 1, copy(&x, sizeof x)}, sizeof(Tensors))));
}

static void take_result(void) {
    Tensors *result;
    check(runtime_retrieve_output(&(int){0}, &result, -1));
    for (TensorDescriptor *x = result->tensors; result->num_tensors--; x++)
        free(x->name), free(x->shape), free(x->data);
    free(result->tensors), free(result);
}

static double seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    if (argc != 2 || fread(frame, sizeof frame, 1, stdin) != 1)
        return 2;
    check(runtime_init((Config){0}));
    check(runtime_load_models(1, &(ModelConfig){.file_path = argv[1]}));
    for (int frames, in_flight; scanf("%d %d", &frames, &in_flight) == 2; fflush(stdout)) {
        double start = seconds();
        for (int sent = 0, taken = 0; taken < frames; taken++, take_result())
            for (; sent < frames && sent < taken + in_flight; sent++)
                send_frame();
        printf("%f\n", frames / (seconds() - start));
    }
    return runtime_cleanup();
}
