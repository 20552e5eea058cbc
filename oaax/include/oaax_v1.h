/* Version 1 of the OAAX runtime interface.
 *
 * Every struct, array, name, shape and data buffer of a request or a result is its own malloc
 * block. The runtime frees an accepted request. The host frees a refused one, and every result. */
#ifndef OAAX_V1_H
#define OAAX_V1_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef OAAX_V2_H /* Both versions have these enumerators, with the same values. */
typedef TensorElementType tensor_data_type;
#else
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
    DATA_TYPE_BFLOAT16 = 16
} tensor_data_type;
#endif

typedef struct {
    size_t num_tensors;
    char **names;
    tensor_data_type *data_types;
    size_t *ranks;
    size_t **shapes;
    void **data;
} tensors_struct;

/* What receive_output returns here while no result is ready. Other runtimes may differ. */
#define AXFUSE_NOT_READY 12

/* These return 0 on success. */
int runtime_initialization(void);
int runtime_initialization_with_args(int length, const char **keys, const void **values);
int runtime_model_loading(const char *path);
int send_input(tensors_struct *input);
/* Results come in the order of their requests. */
int receive_output(tensors_struct **output);
int runtime_destruction(void);

/* These strings belong to the runtime. */
const char *runtime_error_message(void);
const char *runtime_version(void);
const char *runtime_name(void);

#ifdef __cplusplus
}
#endif
#endif
