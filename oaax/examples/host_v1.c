/* Runs a model that has one float input on zeros, through version 1 of the interface.
 *
 *     cc host.c -o host -ldl
 *     ./host ./libRuntimeLibrary.so model.oaax images 1 3 640 640
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "oaax_v1.h"

#define CALL(function) ((__typeof__(&function))dlsym(library, #function))
#define NEW(pointer) ((pointer) = malloc(sizeof *(pointer)))

static void *library;

static void check(int status) {
    if (status == 0)
        return;
    fprintf(stderr, "status %d: %s\n", status, CALL(runtime_error_message)());
    exit(1);
}

static tensors_struct *zeros(const char *name, size_t rank, char **sizes) {
    size_t count = 1, *shape = calloc(rank, sizeof *shape);
    for (size_t axis = 0; axis < rank; axis++)
        count *= shape[axis] = atoi(sizes[axis]);
    tensors_struct *x;
    NEW(x)->num_tensors = 1;
    *NEW(x->names) = strdup(name);
    *NEW(x->data_types) = DATA_TYPE_FLOAT;
    *NEW(x->ranks) = rank;
    *NEW(x->shapes) = shape;
    *NEW(x->data) = calloc(count, sizeof(float));
    return x;
}

static void print_and_free(int request, tensors_struct *x) {
    for (size_t i = 0; i < x->num_tensors; i++) {
        printf("request %d: %s", request, x->names[i]);
        for (size_t axis = 0; axis < x->ranks[i]; axis++)
            printf(" %zu", x->shapes[i][axis]);
        printf("\n");
        free(x->names[i]), free(x->shapes[i]), free(x->data[i]);
    }
    free(x->names), free(x->data_types), free(x->ranks), free(x->shapes), free(x->data), free(x);
}

int main(int argc, char **argv) {
    if (argc < 5 || !(library = dlopen(argv[1], RTLD_NOW))) {
        fprintf(stderr, "%s\n", argc < 5 ? "usage: host LIBRARY MODEL INPUT SIZE..." : dlerror());
        return 2;
    }
    check(CALL(runtime_initialization)());
    check(CALL(runtime_model_loading)(argv[2]));
    for (int request = 0; request < 3; request++) /* Each now belongs to the runtime. */
        check(CALL(send_input)(zeros(argv[3], argc - 4, argv + 4)));
    for (int request = 0; request < 3; request++) {
        tensors_struct *result;
        int status;
        while ((status = CALL(receive_output)(&result)) == AXFUSE_NOT_READY)
            continue;
        check(status);
        print_and_free(request, result);
    }
    check(CALL(runtime_destruction)());
    return dlclose(library);
}
