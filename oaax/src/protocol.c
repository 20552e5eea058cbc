/* The messages to and from the worker. channel.py describes them. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "core.h"

/* The shared file is sparse, so a slot costs only the pages that are written. */
#define SLOT_BYTES ((int64_t)1 << 36)
#define ALIGNMENT ((int64_t)1 << 16)

typedef enum { SEND, RECEIVE, STORE, FETCH } Move;

static double seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static bool is_late(const Worker *worker) {
    return worker->deadline && seconds_now() > worker->deadline;
}

/* The socket's own timeouts would start again with each of the host's signals. */
static bool is_ready_in_time(const Worker *worker, Move how) {
    struct pollfd socket = {.fd = worker->socket, .events = how == SEND ? POLLOUT : POLLIN};
    while (poll(&socket, 1, 100) <= 0)
        if (is_late(worker))
            return false;
    return true;
}

/* Moves all the bytes, over the socket or at an offset of the shared memory. */
static bool move(const Worker *worker, Move how, void *bytes, size_t size, off_t offset) {
    int flags = worker->deadline ? MSG_DONTWAIT : 0;
    for (char *at = bytes; size;) {
        ssize_t done = how == SEND      ? send(worker->socket, at, size, flags | MSG_NOSIGNAL)
                       : how == RECEIVE ? recv(worker->socket, at, size, flags)
                       : how == STORE   ? pwrite(worker->memory, at, size, offset)
                                        : pread(worker->memory, at, size, offset);
        if (done < 0 && (errno == EINTR || (errno == EAGAIN && is_ready_in_time(worker, how))))
            continue;
        if (done <= 0)
            return false;
        at += done, offset += done, size -= done;
    }
    return true;
}

static bool put(const Worker *worker, int64_t number) {
    return move(worker, SEND, &number, sizeof number, 0);
}

static bool put_bytes(const Worker *worker, const void *bytes, size_t size) {
    return put(worker, size) && move(worker, SEND, (void *)bytes, size, 0);
}

static bool get(const Worker *worker, int64_t *number) {
    return move(worker, RECEIVE, number, sizeof *number, 0);
}

/* A malloc block with a zero after the bytes, or NULL. */
static void *get_bytes(const Worker *worker) {
    int64_t size;
    char *bytes = get(worker, &size) ? calloc(size + 1, 1) : NULL;
    if (bytes && move(worker, RECEIVE, bytes, size, 0))
        return bytes;
    free(bytes);
    return NULL;
}

static bool put_tensor(const Worker *worker, const TensorDescriptor *x, int64_t offset) {
    return move(worker, STORE, x->data, x->data_size, offset) &&
           put_bytes(worker, x->name, strlen(x->name)) && put(worker, x->data_type) &&
           put(worker, x->rank) && put_bytes(worker, x->shape, x->rank * sizeof *x->shape) &&
           put(worker, offset) && put(worker, x->data_size);
}

static bool get_tensor(const Worker *worker, TensorDescriptor *x) {
    int64_t type, rank, offset, size;
    if (!((x->name = get_bytes(worker)) && get(worker, &type) && get(worker, &rank) &&
          (x->shape = get_bytes(worker)) && get(worker, &offset) && get(worker, &size)))
        return false;
    x->data_type = type, x->rank = rank, x->data_size = size;
    return (x->data = malloc(size ? size : 1)) && move(worker, FETCH, x->data, size, offset);
}

static Tensors *get_tensors(const Worker *worker) {
    int64_t count;
    Tensors *all = allocate(1, sizeof *all);
    bool ok = all && get(worker, &count) && (all->tensors = allocate(count, sizeof *all->tensors));
    while (ok && all->num_tensors < count)
        ok = get_tensor(worker, &all->tensors[all->num_tensors++]);
    if (ok)
        return all;
    free_tensors(all);
    return NULL;
}

static RuntimeStatus lost_while_loading(const Worker *worker, const Settings *settings) {
    if (is_late(worker))
        return fail(RUNTIME_STATUS_TIMEOUT,
                    "the worker did not load the model in %d s; raise load_timeout if it is large",
                    settings->load_seconds);
    return fail(RUNTIME_STATUS_DEVICE_ERROR,
                "the worker ended while loading; see stderr, and check that %s has axfuse",
                settings->python);
}

static RuntimeStatus load_model(Worker *worker, Settings settings, const ModelConfig *model,
                                Tensors **inputs) {
    RuntimeStatus refusal = apply_config(&settings, model->config);
    if (refusal)
        return refusal;
    bool in_memory = model->model_data && model->model_size;
    if (!in_memory && !model->file_path)
        return fail(RUNTIME_STATUS_INVALID_ARGUMENT, "a model needs a path, or data and a size");
    worker->deadline = settings.load_seconds ? seconds_now() + settings.load_seconds : 0;
    int64_t status;
    if (!(put(worker, settings.trust) && put(worker, in_memory) &&
          (in_memory ? put_bytes(worker, model->model_data, model->model_size)
                     : put_bytes(worker, model->file_path, strlen(model->file_path))) &&
          get(worker, &status)))
        return lost_while_loading(worker, &settings);
    if (!status)
        return (*inputs = get_tensors(worker)) ? RUNTIME_STATUS_SUCCESS
                                               : lost_while_loading(worker, &settings);
    char *message = get_bytes(worker);
    refusal = message ? fail(status, "%s", message) : lost_while_loading(worker, &settings);
    free(message);
    return refusal;
}

/* Only this copy of the worker gets a deadline, so requests have none. */
RuntimeStatus load_models(Worker worker, const Settings *settings, int count,
                          const ModelConfig *configs, Models *models) {
    if (!put(&worker, count))
        return lost_while_loading(&worker, settings);
    if (!(models->inputs = allocate(count, sizeof *models->inputs)))
        return out_of_memory();
    models->count = count;
    for (int i = 0; i < count; i++) {
        RuntimeStatus status = load_model(&worker, *settings, &configs[i], &models->inputs[i]);
        if (status)
            return status;
    }
    int64_t slots;
    if (!get(&worker, &slots) || !(models->json = get_bytes(&worker)))
        return lost_while_loading(&worker, settings);
    models->slots = slots;
    return RUNTIME_STATUS_SUCCESS;
}

void free_models(Models *models) {
    for (int i = 0; i < models->count; i++)
        free_tensors(models->inputs[i]);
    free(models->inputs);
    free(models->json);
    *models = (Models){0};
}

bool send_request(const Worker *worker, const Request *request, int slot) {
    const Tensors *inputs = request->tensors;
    int64_t offset = slot * SLOT_BYTES;
    bool ok = put(worker, request->model) && put(worker, inputs->num_tensors);
    for (int i = 0; ok && i < inputs->num_tensors; i++) {
        ok = put_tensor(worker, &inputs->tensors[i], offset);
        offset += (inputs->tensors[i].data_size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    }
    return ok && put(worker, offset);
}

bool receive_reply(const Worker *worker, Request *request) {
    int64_t status;
    if (!get(worker, &status))
        return false;
    if (status)
        return (request->failure = get_bytes(worker));
    return (request->tensors = get_tensors(worker));
}
