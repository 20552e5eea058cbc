/* The contract of version 1. */
#include "checks.h"
#include "oaax_v1.h"

_Static_assert(sizeof(tensors_struct) == 48 && offsetof(tensors_struct, data) == 40, "layout");

static tensors_struct *request(int id) {
    File input = inputs[id % 2];
    return COPY(tensors_struct,
                {1, COPY(char *, strdup(INPUT)), COPY(tensor_data_type, DATA_TYPE_FLOAT),
                 COPY(size_t, 4), COPY(size_t *, COPY(size_t, INPUT_SHAPE)),
                 COPY(void *, copy(input.bytes, input.size))});
}

static void release(tensors_struct *x) {
    free(x->names[0]), free(x->shapes[0]), free(x->data[0]);
    free(x->names), free(x->data_types), free(x->ranks), free(x->shapes), free(x->data), free(x);
}

static bool is_answered(int id) {
    tensors_struct *x;
    int status;
    while ((status = CALL(receive_output)(&x)) == AXFUSE_NOT_READY)
        continue;
    if (status)
        return false;
    size_t shape[] = {OUTPUT_SHAPE};
    bool right = x->num_tensors == 1 && !strcmp(x->names[0], OUTPUT) && x->ranks[0] == 3 &&
                 x->data_types[0] == DATA_TYPE_FLOAT &&
                 !memcmp(x->shapes[0], shape, sizeof shape) && holds(outputs[id % 2], x->data[0]);
    release(x);
    return right;
}

int main(int argc, char **argv) {
    start(argv[argc - 2]);
    tensors_struct *x = request(0), *result;
    CHECK("getters", *CALL(runtime_name)() && *CALL(runtime_version)());
    CHECK("too-early", CALL(send_input)(x) && CALL(runtime_model_loading)("model.oaax"));
    const char *keys[] = {"n_duplicates", "num_threads"};
    const void *values[] = {(void *)1, "2"}; /* Reading the first would crash. */
    CHECK("arguments", !CALL(runtime_initialization_with_args)(2, keys, values));
    CHECK("once", CALL(runtime_initialization)() && *CALL(runtime_error_message)());
    CHECK("load", !CALL(runtime_model_loading)("model.oaax"));
    CHECK("one-model", CALL(runtime_model_loading)("model.oaax"));
    CHECK("idle", CALL(receive_output)(&result) == AXFUSE_NOT_READY && !result);
    CHECK("null", CALL(send_input)(NULL) && CALL(receive_output)(NULL));
    x->shapes[0][0] += (size_t)1 << 32;
    CHECK("refusal", CALL(send_input)(x) && strstr(CALL(runtime_error_message)(), INPUT));
    CHECK("refusal", holds(inputs[0], x->data[0]));
    release(x);
    for (int id = 0; id < 24; id++)
        CHECK("send", !CALL(send_input)(request(id)));
    for (int id = 0; id < 12; id++)
        CHECK("order", is_answered(id));
    CHECK("destruction", !CALL(runtime_destruction)() && CALL(receive_output)(&result));
    CHECK("again", !CALL(runtime_initialization)() && !CALL(runtime_destruction)());
}
