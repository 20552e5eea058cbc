/* What the files of the core share. The version scripts keep all of it private. */
#ifndef AXFUSE_CORE_H
#define AXFUSE_CORE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "oaax_v2.h"

/* error.c */

/* Records the message for runtime_get_error, and returns the status. */
RuntimeStatus fail(RuntimeStatus status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
RuntimeStatus out_of_memory(void);
void clear_error(void);

/* settings.c */

typedef struct {
    char python[4096];
    int threads;      /* 0 leaves the choice to the worker. */
    int load_seconds; /* For each model; 0 waits for ever. */
    bool trust;
} Settings;

Settings default_settings(void);
RuntimeStatus apply_config(Settings *settings, Config config);

/* tensors.c */

/* calloc that gives a block of its own even for no items. */
void *allocate(size_t count, size_t size);
void free_tensors(Tensors *tensors);
/* What the type and shape call for, or SIZE_MAX if nothing could hold it. */
size_t bytes_needed(const TensorDescriptor *tensor);
/* In `expected`, -1 stands for any rank or any size. */
RuntimeStatus validate(const Tensors *given, const Tensors *expected);

/* process.c */

typedef struct {
    pid_t pid;
    int socket, memory;
    double deadline; /* When to stop waiting for it, in monotonic seconds; 0 for never. */
} Worker;

RuntimeStatus start_worker(Worker *worker, const Settings *settings);
/* Ends every read and write on the socket, and thereby the worker. */
void hang_up(const Worker *worker);
void reap_worker(Worker *worker);

/* protocol.c */

typedef struct {
    int count;
    Tensors **inputs; /* For each model, without data. */
    char *json;
    int slots; /* How many requests the worker may hold at once. */
} Models;

typedef struct Request {
    struct Request *next;
    int model, id;
    Tensors *tensors; /* The inputs until they are sent; later the outputs. */
    char *failure;    /* Why there are no outputs. */
} Request;

RuntimeStatus load_models(Worker worker, const Settings *settings, int count,
                          const ModelConfig *configs, Models *models);
void free_models(Models *models);
/* After a false from either, the worker is of no further use. */
bool send_request(const Worker *worker, const Request *request, int slot);
bool receive_reply(const Worker *worker, Request *request);

/* exchange.c */

/* Between these two calls, the exchange borrows the worker and the models. */
RuntimeStatus open_exchange(const Worker *worker, const Models *models);
void close_exchange(void);
/* Without an open exchange, these return MODEL_NOT_LOADED and leave the message to the caller. */
RuntimeStatus submit(int model, Tensors *input);
RuntimeStatus collect(int *model, Tensors **output, int timeout_ms);
long requests_in_flight(void);

#endif
