/* Version 1 of the interface, on top of version 2. Names and data change hands without a copy. */
#include <limits.h>
#include <stdlib.h>

#include "core.h"
#include "oaax_v1.h"

/* Hosts poll in a loop, which this keeps from spinning. */
enum { RECEIVE_WAIT_MS = 100 };

/* These two free everything but the names and the data. */
static void free_v1_shell(tensors_struct *x) {
    for (size_t i = 0; i < x->num_tensors; i++)
        free(x->shapes[i]);
    free(x->names), free(x->data_types), free(x->ranks), free(x->shapes), free(x->data);
    free(x);
}

static void free_v2_shell(Tensors *x) {
    for (int i = 0; i < x->num_tensors; i++)
        x->tensors[i].name = x->tensors[i].data = NULL;
    free_tensors(x);
}

static RuntimeStatus to_v2(const tensors_struct *from, size_t i, TensorDescriptor *to) {
    size_t rank = from->ranks[i], *shape = from->shapes[i];
    if (rank > INT_MAX || (rank && !shape))
        return fail(RUNTIME_STATUS_INVALID_TENSOR, "input %zu has no shape", i);
    *to = (TensorDescriptor){.name = from->names[i], .data_type = from->data_types[i],
                             .rank = rank, .data = from->data[i]};
    if (!(to->shape = allocate(rank, sizeof *to->shape)))
        return out_of_memory();
    for (size_t axis = 0; axis < rank; axis++)
        to->shape[axis] = shape[axis] > INT_MAX ? -1 : (int)shape[axis];
    to->data_size = bytes_needed(to);
    return RUNTIME_STATUS_SUCCESS;
}

static bool append_to_v1(const TensorDescriptor *from, tensors_struct *to) {
    size_t *shape = allocate(from->rank, sizeof *shape);
    if (!shape)
        return false;
    for (int axis = 0; axis < from->rank; axis++)
        shape[axis] = from->shape[axis];
    size_t i = to->num_tensors++;
    to->names[i] = from->name, to->data_types[i] = from->data_type, to->data[i] = from->data;
    to->ranks[i] = from->rank, to->shapes[i] = shape;
    return true;
}

static bool has_arrays(const tensors_struct *x) {
    return x->names && x->data_types && x->ranks && x->shapes && x->data;
}

static tensors_struct *to_v1(const Tensors *from) {
    size_t count = from->num_tensors;
    tensors_struct *to = allocate(1, sizeof *to);
    if (!to)
        return NULL;
    to->names = allocate(count, sizeof *to->names);
    to->data_types = allocate(count, sizeof *to->data_types);
    to->ranks = allocate(count, sizeof *to->ranks);
    to->shapes = allocate(count, sizeof *to->shapes);
    to->data = allocate(count, sizeof *to->data);
    bool ok = has_arrays(to);
    for (size_t i = 0; ok && i < count; i++)
        ok = append_to_v1(&from->tensors[i], to);
    if (ok)
        return to;
    free_v1_shell(to);
    return NULL;
}

int runtime_initialization(void) { return runtime_init((Config){0}); }

int runtime_initialization_with_args(int length, const char **keys, const void **values) {
    return runtime_init((Config){length, keys, (const char **)values});
}

int runtime_model_loading(const char *path) {
    return runtime_load_models(1, &(ModelConfig){.file_path = path});
}

int send_input(tensors_struct *input) {
    if (!input || !has_arrays(input) || input->num_tensors > INT_MAX)
        return fail(RUNTIME_STATUS_INVALID_ARGUMENT, "the input or one of its arrays is NULL");
    Tensors *request = allocate(1, sizeof *request);
    if (!request)
        return out_of_memory();
    request->tensors = allocate(input->num_tensors, sizeof *request->tensors);
    RuntimeStatus status = request->tensors ? RUNTIME_STATUS_SUCCESS : out_of_memory();
    for (size_t i = 0; !status && i < input->num_tensors; i++)
        status = to_v2(input, i, &request->tensors[request->num_tensors++]);
    if (status || (status = runtime_enqueue_input(0, request)))
        free_v2_shell(request);
    else
        free_v1_shell(input);
    return status;
}

int receive_output(tensors_struct **output) {
    if (!output)
        return fail(RUNTIME_STATUS_INVALID_ARGUMENT, "the pointer for the result is NULL");
    *output = NULL;
    int model;
    Tensors *result;
    RuntimeStatus status = runtime_retrieve_output(&model, &result, RECEIVE_WAIT_MS);
    if (status)
        return status == AXFUSE_NOT_READY ? fail(status, "no result is ready yet") : status;
    if (!(*output = to_v1(result))) {
        free_tensors(result);
        return out_of_memory();
    }
    free_v2_shell(result);
    return RUNTIME_STATUS_SUCCESS;
}

int runtime_destruction(void) { return runtime_cleanup(); }

const char *runtime_error_message(void) {
    const char *message = runtime_get_error();
    return message ? message : "";
}

const char *runtime_version(void) { return runtime_get_version(); }

const char *runtime_name(void) { return runtime_get_name(); }
