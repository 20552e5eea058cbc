/* Version 2 of the interface: the runtime's life cycle. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "core.h"

/* Guards what follows. Enqueue and retrieve never take it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool initialized;
static Settings settings;
static Worker worker;
static Models models;
static char *info;

static RuntimeStatus not_ready(void) {
    return initialized ? fail(RUNTIME_STATUS_MODEL_NOT_LOADED, "load a model first")
                       : fail(RUNTIME_STATUS_NOT_INITIALIZED, "initialize the runtime first");
}

static RuntimeStatus initialize(Config config) {
    if (initialized)
        return fail(RUNTIME_STATUS_ALREADY_INITIALIZED, "the runtime is already initialized");
    clear_error();
    settings = default_settings();
    RuntimeStatus status = apply_config(&settings, config);
    initialized = !status;
    return status;
}

RuntimeStatus runtime_init(Config config) {
    pthread_mutex_lock(&lock);
    RuntimeStatus status = initialize(config);
    pthread_mutex_unlock(&lock);
    return status;
}

static void unload(void) {
    reap_worker(&worker);
    free_models(&models);
}

static RuntimeStatus load(int count, const ModelConfig *configs) {
    if (!initialized)
        return not_ready();
    if (count < 1 || !configs)
        return fail(RUNTIME_STATUS_INVALID_ARGUMENT, "give at least one model to load");
    if (models.count)
        return fail(RUNTIME_STATUS_ALREADY_INITIALIZED,
                    "models are already loaded; clean up and initialize to load others");
    RuntimeStatus status = start_worker(&worker, &settings);
    if (status)
        return status;
    if ((status = load_models(worker, &settings, count, configs, &models)) ||
        (status = open_exchange(&worker, &models)))
        unload();
    return status;
}

RuntimeStatus runtime_load_models(int count, const ModelConfig *configs) {
    pthread_mutex_lock(&lock);
    RuntimeStatus status = load(count, configs);
    pthread_mutex_unlock(&lock);
    return status;
}

RuntimeStatus runtime_enqueue_input(int model_id, Tensors *input) {
    RuntimeStatus status = submit(model_id, input);
    return status == RUNTIME_STATUS_MODEL_NOT_LOADED ? not_ready() : status;
}

RuntimeStatus runtime_retrieve_output(int *model_id, Tensors **output, int timeout_ms) {
    if (output)
        *output = NULL;
    if (initialized && (!model_id || !output))
        return fail(RUNTIME_STATUS_INVALID_ARGUMENT, "the pointers for the result are NULL");
    RuntimeStatus status = model_id && output ? collect(model_id, output, timeout_ms)
                                              : RUNTIME_STATUS_MODEL_NOT_LOADED;
    return status == RUNTIME_STATUS_MODEL_NOT_LOADED ? not_ready() : status;
}

RuntimeStatus runtime_cleanup(void) {
    pthread_mutex_lock(&lock);
    initialized = false;
    if (models.count) {
        close_exchange();
        unload();
    }
    free(info);
    info = NULL;
    pthread_mutex_unlock(&lock);
    return RUNTIME_STATUS_SUCCESS;
}

const char *runtime_get_version(void) { return AXFUSE_VERSION; }

const char *runtime_get_name(void) { return "axfuse"; }

const char *runtime_get_info(void) {
    pthread_mutex_lock(&lock);
    free(info);
    if (!initialized ||
        asprintf(&info,
                 "{\"backend_version\": \"%s\", \"loaded_models\": %d, \"requests_in_flight\": %ld,"
                 " \"models\": %s, \"extra\": {\"worker_pid\": %d}}",
                 AXFUSE_VERSION, models.count, requests_in_flight(),
                 models.count ? models.json : "[]", models.count ? worker.pid : 0) < 0)
        info = NULL;
    const char *text = info;
    pthread_mutex_unlock(&lock);
    return text;
}
