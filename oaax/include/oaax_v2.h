/* Version 2 of the OAAX runtime interface.
 *
 * Every struct, array, name, shape and data buffer of a request or a result is its own malloc
 * block. The runtime frees an accepted request. The host frees a refused one, and every result. */
#ifndef OAAX_V2_H
#define OAAX_V2_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    DATA_TYPE_UNDEFINED = 0,
    DATA_TYPE_FLOAT = 1,
    DATA_TYPE_UINT8 = 2,
    DATA_TYPE_INT8 = 3,
    DATA_TYPE_UINT16 = 4,
    DATA_TYPE_INT16 = 5,
    DATA_TYPE_INT32 = 6,
    DATA_TYPE_INT64 = 7,
    DATA_TYPE_STRING = 8,
    DATA_TYPE_BOOL = 9,
    DATA_TYPE_FLOAT16 = 10,
    DATA_TYPE_DOUBLE = 11,
    DATA_TYPE_UINT32 = 12,
    DATA_TYPE_UINT64 = 13,
    DATA_TYPE_COMPLEX64 = 14,
    DATA_TYPE_COMPLEX128 = 15,
    DATA_TYPE_BFLOAT16 = 16,
    DATA_TYPE_FLOAT8E4M3FN = 17,
    DATA_TYPE_FLOAT8E4M3FNUZ = 18,
    DATA_TYPE_FLOAT8E5M2 = 19,
    DATA_TYPE_FLOAT8E5M2FNUZ = 20,
    DATA_TYPE_UINT4 = 21,
    DATA_TYPE_INT4 = 22,
    DATA_TYPE_FLOAT4E2M1 = 23,
    DATA_TYPE_FLOAT8E8M0 = 24,
    DATA_TYPE_UINT2 = 25,
    DATA_TYPE_INT2 = 26
} TensorElementType;

typedef enum {
    RUNTIME_STATUS_SUCCESS = 0,
    RUNTIME_STATUS_ERROR = 1,
    RUNTIME_STATUS_NOT_INITIALIZED = 2,
    RUNTIME_STATUS_ALREADY_INITIALIZED = 3,
    RUNTIME_STATUS_MODEL_NOT_LOADED = 4,
    RUNTIME_STATUS_INVALID_ARGUMENT = 5,
    RUNTIME_STATUS_INVALID_MODEL = 6,
    RUNTIME_STATUS_FILE_NOT_FOUND = 7,
    RUNTIME_STATUS_OUT_OF_MEMORY = 8,
    RUNTIME_STATUS_INVALID_TENSOR = 9,
    RUNTIME_STATUS_TENSOR_SHAPE_MISMATCH = 10,
    RUNTIME_STATUS_TENSOR_TYPE_MISMATCH = 11,
    RUNTIME_STATUS_NO_OUTPUT_AVAILABLE = 12,
    RUNTIME_STATUS_INFERENCE_ERROR = 13,
    RUNTIME_STATUS_NOT_IMPLEMENTED = 14,
    RUNTIME_STATUS_TIMEOUT = 15,
    RUNTIME_STATUS_DEVICE_ERROR = 16,
    RUNTIME_STATUS_UNKNOWN_ERROR = 17,
    RUNTIME_STATUS_INVALID_MODEL_ID = 18
} RuntimeStatus;

typedef struct {
    char *name;
    TensorElementType data_type;
    int rank;
    int *shape;
    size_t data_size; /* In bytes. */
    void *data;
} TensorDescriptor;

typedef struct {
    int id; /* The host's own; a result has that of its request. */
    int num_tensors;
    TensorDescriptor *tensors;
} Tensors;

typedef struct {
    int length;
    const char **keys;
    const char **values;
} Config;

typedef struct {
    const char *file_path; /* NULL for a model in memory. */
    const unsigned char *model_data;
    size_t model_size;
    Config config;
} ModelConfig;

RuntimeStatus runtime_init(Config config);
/* Loads all or none. A model's id is its index. */
RuntimeStatus runtime_load_models(int num_models, const ModelConfig *models);
/* Thread-safe, and never waits for the model. */
RuntimeStatus runtime_enqueue_input(int model_id, Tensors *input);
/* A timeout of 0 polls, and a negative one waits for ever. */
RuntimeStatus runtime_retrieve_output(int *model_id, Tensors **output, int timeout_ms);
/* Drops pending work. runtime_init may follow. */
RuntimeStatus runtime_cleanup(void);

/* These strings belong to the runtime, and last until the next call. */
const char *runtime_get_error(void);
const char *runtime_get_version(void);
const char *runtime_get_name(void);
const char *runtime_get_info(void);

#ifdef __cplusplus
}
#endif
#endif
