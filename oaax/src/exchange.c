/* The queues, and the two threads that copy to and from the worker while it computes.
 * A request passes through `waiting`, `running` and `finished`, and never overtakes another. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "core.h"

typedef struct {
    Request *first, *last;
} Queue;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static unsigned closings; /* Tells a waiter that its exchange is gone, even if another is open. */

static struct Exchange {
    const Worker *worker;
    const Models *models; /* NULL while closed. */
    bool stopped;
    Queue waiting, running, finished;
    int busy_slots, thread_count;
    long in_flight;
    pthread_t threads[2];
} now;

static void push(Queue *queue, Request *request) {
    request->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = request;
    queue->last = request;
    pthread_cond_broadcast(&changed);
}

static Request *pop(Queue *queue) {
    Request *request = queue->first;
    queue->first = request->next;
    return request;
}

static void drop_all(Queue *queue) {
    while (queue->first) {
        Request *request = pop(queue);
        free_tensors(request->tensors);
        free(request->failure);
        free(request);
    }
}

static void stop(void) {
    now.stopped = true;
    hang_up(now.worker);
    pthread_cond_broadcast(&changed);
}

static void *send_requests(void *unused) {
    pthread_mutex_lock(&lock);
    for (int slot = 0, slots = now.models ? now.models->slots : 0; !now.stopped;) {
        if (!now.waiting.first || now.busy_slots == slots) {
            pthread_cond_wait(&changed, &lock);
            continue;
        }
        /* The inputs are taken out first, since the reply can come before the send returns. */
        Request *request = pop(&now.waiting), outgoing = *request;
        request->tensors = NULL;
        push(&now.running, request);
        now.busy_slots++;
        pthread_mutex_unlock(&lock);
        bool sent = send_request(now.worker, &outgoing, slot);
        free_tensors(outgoing.tensors);
        slot = (slot + 1) % slots;
        pthread_mutex_lock(&lock);
        if (!sent)
            stop();
    }
    pthread_mutex_unlock(&lock);
    return unused;
}

/* It reads even when nothing is running, so that it sees the worker's death at once. */
static void *receive_replies(void *unused) {
    for (bool received = true; received;) {
        Request reply = {0};
        received = receive_reply(now.worker, &reply);
        pthread_mutex_lock(&lock);
        if (received) {
            Request *request = pop(&now.running);
            request->tensors = reply.tensors, request->failure = reply.failure;
            now.busy_slots--;
            push(&now.finished, request);
        } else {
            stop();
        }
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

RuntimeStatus open_exchange(const Worker *worker, const Models *models) {
    void *(*const jobs[])(void *) = {send_requests, receive_replies};
    sigset_t all, before; /* The host's signals stay on the host's threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_mutex_lock(&lock);
    now.worker = worker, now.models = models;
    while (now.thread_count < 2 &&
           !pthread_create(&now.threads[now.thread_count], NULL, jobs[now.thread_count], NULL))
        now.thread_count++;
    pthread_mutex_unlock(&lock);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (now.thread_count == 2)
        return RUNTIME_STATUS_SUCCESS;
    close_exchange();
    return fail(RUNTIME_STATUS_ERROR, "cannot start a thread");
}

void close_exchange(void) {
    pthread_mutex_lock(&lock);
    now.models = NULL;
    closings++;
    stop();
    pthread_mutex_unlock(&lock);
    for (int i = 0; i < now.thread_count; i++)
        pthread_join(now.threads[i], NULL);
    pthread_mutex_lock(&lock);
    drop_all(&now.waiting);
    drop_all(&now.running);
    drop_all(&now.finished);
    now = (struct Exchange){0};
    pthread_mutex_unlock(&lock);
}

static RuntimeStatus worker_lost(void) {
    return fail(RUNTIME_STATUS_DEVICE_ERROR,
                "the worker process died or memory ran out; clean up and load the model again");
}

static RuntimeStatus admit(int model, Tensors *input) {
    if (!now.models)
        return RUNTIME_STATUS_MODEL_NOT_LOADED;
    if (model < 0 || model >= now.models->count)
        return fail(RUNTIME_STATUS_INVALID_MODEL_ID, "there is no model %d; the ids are 0 to %d",
                    model, now.models->count - 1);
    RuntimeStatus status = now.stopped ? worker_lost() : validate(input, now.models->inputs[model]);
    if (status)
        return status;
    Request *request = malloc(sizeof *request);
    if (!request)
        return out_of_memory();
    *request = (Request){.model = model, .id = input->id, .tensors = input};
    push(&now.waiting, request);
    now.in_flight++;
    return RUNTIME_STATUS_SUCCESS;
}

RuntimeStatus submit(int model, Tensors *input) {
    pthread_mutex_lock(&lock);
    RuntimeStatus status = admit(model, input);
    pthread_mutex_unlock(&lock);
    return status;
}

static struct timespec from_now(int milliseconds) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    int64_t nanoseconds = time.tv_nsec + (int64_t)milliseconds * 1000000;
    return (struct timespec){time.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
}

static RuntimeStatus await_result(int timeout_ms) {
    struct timespec deadline = from_now(timeout_ms);
    unsigned closings_before = closings;
    for (bool expired = !timeout_ms;;) {
        if (!now.models || closings != closings_before)
            return RUNTIME_STATUS_MODEL_NOT_LOADED;
        if (now.finished.first)
            return RUNTIME_STATUS_SUCCESS;
        if (now.stopped)
            return worker_lost();
        if (expired)
            return RUNTIME_STATUS_NO_OUTPUT_AVAILABLE;
        expired = timeout_ms < 0
                      ? pthread_cond_wait(&changed, &lock)
                      : pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &deadline);
    }
}

RuntimeStatus collect(int *model, Tensors **output, int timeout_ms) {
    pthread_mutex_lock(&lock);
    RuntimeStatus status = await_result(timeout_ms);
    Request *request = status ? NULL : pop(&now.finished);
    now.in_flight -= !status;
    pthread_mutex_unlock(&lock);
    if (status)
        return status;
    *model = request->model;
    if ((*output = request->tensors))
        (*output)->id = request->id;
    else
        status = fail(RUNTIME_STATUS_INFERENCE_ERROR, "request %d failed: %s", request->id,
                      request->failure);
    free(request->failure);
    free(request);
    return status;
}

long requests_in_flight(void) {
    pthread_mutex_lock(&lock);
    long count = now.in_flight;
    pthread_mutex_unlock(&lock);
    return count;
}
