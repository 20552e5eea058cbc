/* Sizing, checking and freeing tensors. */
#include <stdlib.h>
#include <string.h>

#include "core.h"

static const unsigned char ELEMENT_BYTES[] = {
    [DATA_TYPE_BOOL] = 1,   [DATA_TYPE_INT8] = 1,    [DATA_TYPE_UINT8] = 1, [DATA_TYPE_INT16] = 2,
    [DATA_TYPE_UINT16] = 2, [DATA_TYPE_FLOAT16] = 2, [DATA_TYPE_INT32] = 4, [DATA_TYPE_UINT32] = 4,
    [DATA_TYPE_FLOAT] = 4,  [DATA_TYPE_DOUBLE] = 8,  [DATA_TYPE_INT64] = 8, [DATA_TYPE_UINT64] = 8,
};

void *allocate(size_t count, size_t size) { return calloc(count ? count : 1, size); }

void free_tensors(Tensors *tensors) {
    if (!tensors)
        return;
    for (int i = 0; i < tensors->num_tensors; i++) {
        free(tensors->tensors[i].name);
        free(tensors->tensors[i].shape);
        free(tensors->tensors[i].data);
    }
    free(tensors->tensors);
    free(tensors);
}

size_t bytes_needed(const TensorDescriptor *tensor) {
    size_t type = tensor->data_type, bytes = type < sizeof ELEMENT_BYTES ? ELEMENT_BYTES[type] : 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] < 0 || __builtin_mul_overflow(bytes, tensor->shape[axis], &bytes))
            return SIZE_MAX;
    return bytes;
}

static RuntimeStatus check_shape(const TensorDescriptor *x, const TensorDescriptor *expected) {
    if (expected->rank >= 0 && x->rank != expected->rank)
        return fail(RUNTIME_STATUS_TENSOR_SHAPE_MISMATCH,
                    "input '%s' has rank %d, but the model takes rank %d", x->name, x->rank,
                    expected->rank);
    for (int axis = 0; axis < expected->rank; axis++)
        if (expected->shape[axis] >= 0 && x->shape[axis] != expected->shape[axis])
            return fail(RUNTIME_STATUS_TENSOR_SHAPE_MISMATCH,
                        "input '%s' has size %d on axis %d, but the model takes %d", x->name,
                        x->shape[axis], axis, expected->shape[axis]);
    return RUNTIME_STATUS_SUCCESS;
}

static RuntimeStatus check_tensor(const TensorDescriptor *x, const TensorDescriptor *expected) {
    if (x->rank < 0 || (x->rank && !x->shape))
        return fail(RUNTIME_STATUS_INVALID_TENSOR, "input '%s' has no shape", x->name);
    if (x->data_type != expected->data_type)
        return fail(RUNTIME_STATUS_TENSOR_TYPE_MISMATCH,
                    "input '%s' has element type %d, but the model takes type %d", x->name,
                    (int)x->data_type, (int)expected->data_type);
    RuntimeStatus status = check_shape(x, expected);
    if (status)
        return status;
    size_t needed = bytes_needed(x), given = x->data ? x->data_size : 0;
    if (needed == SIZE_MAX)
        return fail(RUNTIME_STATUS_TENSOR_SHAPE_MISMATCH,
                    "input '%s' has a negative or excessive size", x->name);
    if (given != needed || x->data_size != needed)
        return fail(RUNTIME_STATUS_INVALID_TENSOR,
                    "input '%s' has %zu bytes of data, but its type and shape need %zu", x->name,
                    given, needed);
    return RUNTIME_STATUS_SUCCESS;
}

static const TensorDescriptor *find(const Tensors *tensors, const char *name) {
    for (int i = 0; i < tensors->num_tensors; i++)
        if (tensors->tensors[i].name && !strcmp(tensors->tensors[i].name, name))
            return &tensors->tensors[i];
    return NULL;
}

RuntimeStatus validate(const Tensors *given, const Tensors *expected) {
    if (!given || (given->num_tensors && !given->tensors))
        return fail(RUNTIME_STATUS_INVALID_ARGUMENT, "the request or its tensors are NULL");
    if (given->num_tensors != expected->num_tensors)
        return fail(RUNTIME_STATUS_INVALID_TENSOR,
                    "the request has %d tensor(s), but the model takes %d", given->num_tensors,
                    expected->num_tensors);
    RuntimeStatus status = RUNTIME_STATUS_SUCCESS;
    for (int i = 0; !status && i < expected->num_tensors; i++) {
        const TensorDescriptor *wanted = &expected->tensors[i], *x = find(given, wanted->name);
        status = x ? check_tensor(x, wanted)
                   : fail(RUNTIME_STATUS_INVALID_TENSOR,
                          "the request has no tensor named '%s', which the model takes",
                          wanted->name);
    }
    return status;
}
