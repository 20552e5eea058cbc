/* Runs a model that has one float input on zeros, through version 2 of the interface.
 *
 *     cc host.c -o host -ldl
 *     ./host ./libRuntimeLibrary.so model.oaax images 1 3 640 640
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "oaax_v2.h"

#define CALL(function) ((__typeof__(&function))dlsym(library, #function))

static void *library;

static void check(RuntimeStatus status) {
    if (status == RUNTIME_STATUS_SUCCESS)
        return;
    fprintf(stderr, "status %d: %s\n", status, CALL(runtime_get_error)());
    exit(1);
}

static Tensors *zeros(int id, const char *name, int rank, char **sizes) {
    TensorDescriptor *x = malloc(sizeof *x);
    *x = (TensorDescriptor){strdup(name), DATA_TYPE_FLOAT, rank, calloc(rank, sizeof(int)),
                            sizeof(float), NULL};
    for (int axis = 0; axis < rank; axis++)
        x->data_size *= x->shape[axis] = atoi(sizes[axis]);
    x->data = calloc(x->data_size, 1);
    Tensors *request = malloc(sizeof *request);
    *request = (Tensors){id, 1, x};
    return request;
}

static void print_and_free(Tensors *result) {
    for (int i = 0; i < result->num_tensors; i++) {
        TensorDescriptor *x = &result->tensors[i];
        printf("request %d: %s", result->id, x->name);
        for (int axis = 0; axis < x->rank; axis++)
            printf(" %d", x->shape[axis]);
        printf("\n");
        free(x->name), free(x->shape), free(x->data);
    }
    free(result->tensors), free(result);
}

int main(int argc, char **argv) {
    if (argc < 5 || !(library = dlopen(argv[1], RTLD_NOW))) {
        fprintf(stderr, "%s\n", argc < 5 ? "usage: host LIBRARY MODEL INPUT SIZE..." : dlerror());
        return 2;
    }
    check(CALL(runtime_init)((Config){0}));
    check(CALL(runtime_load_models)(1, &(ModelConfig){.file_path = argv[2]}));
    for (int id = 0; id < 3; id++) /* Each now belongs to the runtime. */
        check(CALL(runtime_enqueue_input)(0, zeros(id, argv[3], argc - 4, argv + 4)));
    for (int received = 0; received < 3; received++) {
        int model;
        Tensors *result;
        check(CALL(runtime_retrieve_output)(&model, &result, -1));
        print_and_free(result);
    }
    check(CALL(runtime_cleanup)());
    return dlclose(library);
}
