/* The runtime checks of version 2, under the ids of the OAAX conformance suite, and our own. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

#include "checks.h"
#include "oaax_v2.h"

_Static_assert(sizeof(TensorDescriptor) == 40 && sizeof(Tensors) == 16 && sizeof(Config) == 24 &&
                   sizeof(ModelConfig) == 48, "layout");

#define init() CALL(runtime_init)((Config){0})
#define load(path) CALL(runtime_load_models)(1, &(ModelConfig){.file_path = path})
#define enqueue CALL(runtime_enqueue_input)
#define retrieve CALL(runtime_retrieve_output)
#define cleanup CALL(runtime_cleanup)
#define error CALL(runtime_get_error)
#define info CALL(runtime_get_info)

static double seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static long number_after(const char *text, const char *label) {
    return atol(strstr(text, label) + strlen(label));
}

static long process_status(const char *label) {
    char text[8192] = "";
    FILE *stream = fopen("/proc/self/status", "r");
    text[fread(text, 1, sizeof text - 1, stream)] = 0;
    fclose(stream);
    return number_after(text, label);
}

static long resident_kb(void) {
#ifdef __SANITIZE_ADDRESS__ /* It holds on to freed blocks, and reports leaks itself. */
    return 0;
#endif
    return process_status("VmRSS:");
}

static bool has_one_thread(void) {
    for (int tries = 0; tries < 300 && process_status("Threads:") > 1; tries++)
        usleep(10000);
    return process_status("Threads:") == 1;
}

static Tensors *request(int id) {
    File input = inputs[id % 2];
    TensorDescriptor x = {strdup(INPUT), DATA_TYPE_FLOAT, 4, COPY(int, INPUT_SHAPE), input.size,
                          copy(input.bytes, input.size)};
    return COPY(Tensors, {id, 1, copy(&x, sizeof x)});
}

/* Under AddressSanitizer, this proves that each block is allocated, and distinct (M-09, M-10). */
static void release(Tensors *x) {
    for (int i = 0; i < x->num_tensors; i++)
        free(x->tensors[i].name), free(x->tensors[i].shape), free(x->tensors[i].data);
    free(x->tensors), free(x);
}

/* The id of the next result, or -1 unless it is op.load's, bit for bit. */
static int next_id(int *model) {
    Tensors *result;
    if (retrieve(model, &result, -1))
        return -1;
    TensorDescriptor *x = result->tensors;
    int id = result->id, shape[] = {OUTPUT_SHAPE};
    bool right = result->num_tensors == 1 && !strcmp(x->name, OUTPUT) && x->rank == 3 &&
                 x->data_type == DATA_TYPE_FLOAT && !memcmp(x->shape, shape, sizeof shape) &&
                 x->data_size == outputs[id % 2].size && holds(outputs[id % 2], x->data);
    release(result);
    return right ? id : -1;
}

static bool round_trip(int model, int id) {
    int answering;
    return !enqueue(model, request(id)) && next_id(&answering) == id && answering == model;
}

static int poll_for(int timeout_ms) {
    return retrieve(&(int){0}, &(Tensors *){0}, timeout_ms);
}

static bool all_give(RuntimeStatus status) {
    Tensors *x = request(0);
    bool same = enqueue(0, x) == status && poll_for(-1) == (int)status;
    release(x);
    return same;
}

static void life_cycle(const char *path) {
    char version[64];
    int length = 0;
    snprintf(version, sizeof version, "%s", CALL(runtime_get_version)());
    sscanf(version, "%*u.%*u.%*u%n", &length);
    CHECK("S-03", length && !version[length]);
    CHECK("S-04", !strcmp(CALL(runtime_get_name)(), "axfuse"));
    CHECK("S-06", !info());
    CHECK("S-07", !error());
    CHECK("S-08", !cleanup() && !cleanup());
    CHECK("S-09", load("model.oaax") == 2 && all_give(2));
    const char *keys[] = {"unheard_of", "trust", "python"}, *values[] = {"1", "maybe", "./absent"};
    CHECK("bad-setting", CALL(runtime_init)((Config){2, keys, values}) == 5 && !info());
    CHECK("L-01", !CALL(runtime_init)((Config){1, keys, values}));
    CHECK("L-15", !error());
    CHECK("L-03", init() == 3 && info() && all_give(4));
    CHECK("L-05", error() && *error());
    CHECK("L-16", retrieve(NULL, &(Tensors *){0}, 0) == 5 && retrieve(&(int){0}, NULL, 0) == 5);
    CHECK("S-05", !strcmp(version, CALL(runtime_get_version)()) &&
                      !strcmp(CALL(runtime_get_name)(), "axfuse"));
    CHECK("L-17", !cleanup() && !cleanup());
    CHECK("L-06", !info());
    CHECK("L-12", load("model.oaax") == 2 && all_give(2));
    CHECK("no-python", !CALL(runtime_init)((Config){1, keys + 2, values + 2}) &&
                           load("model.oaax") == 16 && strstr(error(), "./absent") && !cleanup());
    long before = resident_kb();
    for (int round = 0; round < 50; round++)
        CHECK("L-02,L-07", !init() && !cleanup());
    CHECK("L-10", resident_kb() - before < 5000);
    CHECK("L-09", !dlclose(library) && !dlopen(path, RTLD_NOW | RTLD_NOLOAD));
}

static void ignore(int number) { (void)number; }

/* The worker never reads or answers, and the host's signals keep interrupting the wait. */
static void stalling(void) {
    const char *keys[] = {"python", "load_timeout"}, *values[] = {"./stalls", "1"};
    static unsigned char large[1 << 24];
    ModelConfig models[] = {{.file_path = "model.oaax"},
                            {.model_data = large, .model_size = sizeof large}};
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    ualarm(50000, 50000);
    CHECK("init", !CALL(runtime_init)((Config){2, keys, values}));
    for (int i = 0; i < 2; i++) {
        double start = seconds();
        CHECK("load-timeout", CALL(runtime_load_models)(1, &models[i]) == 15 &&
                                  strstr(error(), "load_timeout") && seconds() - start > 1);
    }
    CHECK("no-worker-left", all_give(4) && wait(NULL) < 0 && errno == ECHILD && !cleanup());
}

static void loading(void) {
    CHECK("L-13", !init() && load("absent.oaax") == 7 && strstr(error(), "absent.oaax"));
    ModelConfig models[] = {{.file_path = "model.oaax"}, {.file_path = "corrupt.oaax"}};
    CHECK("L-14", CALL(runtime_load_models)(2, models) == 6 && all_give(4));
    File file = read_file("package.axe");
    models[0] = (ModelConfig){.model_data = file.bytes, .model_size = file.size};
    CHECK("M-02", !CALL(runtime_load_models)(1, models));
    memset(file.bytes, 0, file.size), memset(models, 0, sizeof models), free(file.bytes);
    CHECK("M-03,M-04", round_trip(0, 1));
    CHECK("M-01", load("model.oaax") && round_trip(0, 2));
    CHECK("L-11", !enqueue(0, request(3))); /* It now exits without a cleanup. */
}

static bool is_refused(int model, Tensors *x, RuntimeStatus status) {
    Tensors outer = *x;
    TensorDescriptor inner = *x->tensors;
    return enqueue(model, x) == status && !memcmp(&outer, x, sizeof outer) &&
           !memcmp(&inner, x->tensors, sizeof inner) && holds(inputs[0], inner.data);
}

static void refusals(void) {
    Tensors *x = request(0);
    TensorDescriptor *tensor = x->tensors;
    CHECK("M-06,M-07,M-27", is_refused(2, x, 18) && is_refused(-1, x, 18));
    CHECK("M-18", enqueue(0, NULL) == 5);
    CHECK("M-19", enqueue(0, &(Tensors){0}) == 9);
    CHECK("M-20", is_refused(0, &(Tensors){0, 0, tensor}, 9));
    tensor->data_type = DATA_TYPE_INT32;
    CHECK("M-21,M-22", is_refused(0, x, 11));
    tensor->data_type = DATA_TYPE_FLOAT, tensor->shape[2]--;
    CHECK("M-23,M-24", is_refused(0, x, 10));
    tensor->shape[2]++, tensor->data_size--;
    CHECK("M-25", is_refused(0, x, 9));
    tensor->data_size++, tensor->name[0]++;
    CHECK("M-26", is_refused(0, x, 9));
    release(x);
    CHECK("M-28", round_trip(0, 0));
}

static void timing(void) {
    double start = seconds();
    CHECK("M-13", poll_for(0) == 12 && seconds() - start < 0.1);
    start = seconds();
    CHECK("M-14,M-15", poll_for(200) == 12 && seconds() - start > 0.18 && seconds() - start < 1.2);
    /* A stopped worker shows that an enqueue never waits for it, whatever the machine's load. */
    pid_t worker = number_after(info(), "\"worker_pid\":");
    kill(worker, SIGSTOP);
    for (int id = 0; id < 1000; id++) {
        start = seconds();
        CHECK("M-17,M-33", !enqueue(0, request(id)) && seconds() - start < 1);
    }
    CHECK("M-34", strstr(info(), "\"loaded_models\": 2, \"requests_in_flight\": 1000,"));
    kill(worker, SIGCONT);
    for (int id = 0; id < 1000; id++)
        CHECK("M-33", next_id(&(int){0}) == id);
    CHECK("M-34", poll_for(0) == 12 && strstr(info(), "\"requests_in_flight\": 0,"));
}

static _Atomic int answers[100];

static void *produce_and_consume(void *first) {
    for (int id = (long)first; id < (long)first + 25; id++)
        CHECK("M-29", !enqueue(id / 2 % 2, request(id)));
    for (int i = 0, model, id; i < 25; i++)
        if ((id = next_id(&model)) >= 0 && model == id / 2 % 2)
            answers[id]++;
    return NULL;
}

static void *wait_for_ever(void *status) {
    *(int *)status = poll_for(-1);
    return NULL;
}

static void serving(void) {
    ModelConfig models[] = {{.file_path = "model.oaax"}, {.file_path = "model.oaax"}};
    CHECK("M-05", !init() && !CALL(runtime_load_models)(2, models));
    CHECK("M-08,M-09,M-10,M-11,M-12,M-16", round_trip(0, 7) && round_trip(1, 8));
    printf("info L-04 %s\n", info());
    refusals();
    long before = resident_kb();
    for (int id = 0; id < 500; id++)
        CHECK("M-36", round_trip(0, id));
    CHECK("M-36", resident_kb() - before < 10000);
    timing();
    pthread_t threads[4];
    for (long i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, produce_and_consume, (void *)(25 * i));
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    for (int id = 0; id < 100; id++)
        CHECK("M-29,M-30", answers[id] == 1);
    int status;
    pthread_create(threads, NULL, wait_for_ever, &status);
    usleep(100000);
    double start = seconds();
    CHECK("M-32", !cleanup() && !pthread_join(*threads, NULL) && status && seconds() - start < 5);
    CHECK("L-08", has_one_thread());
}

static void rounds(void) {
    const char *count = getenv("AXFUSE_TEST_OAAX_ROUNDS");
    long before = 0;
    for (int round = 0; round < (count ? atoi(count) : 2); round++) {
        CHECK("M-35", !init() && !load("model.oaax") && round_trip(0, round));
        pid_t worker = number_after(info(), "\"worker_pid\":");
        if (!round) /* The worst case: a worker that will not end by itself. */
            kill(worker, SIGSTOP);
        for (int id = 0; id < 20; id++)
            CHECK("M-31", !enqueue(0, request(id)));
        double start = seconds();
        CHECK("M-31", !cleanup() && seconds() - start < 10 && kill(worker, 0));
        before = round ? before : resident_kb();
        CHECK("M-35", has_one_thread() && resident_kb() - before < 5000);
    }
}

/* For a model with the outputs x[index] and the places of x's non-zeros; not in its input order. */
static Tensors *pick(int id, long index, float value) {
    return COPY(Tensors, {id, 2, COPY(TensorDescriptor,
        {strdup("index"), DATA_TYPE_INT64, 1, COPY(int, 1), 8, COPY(long, index)},
        {strdup("x"), DATA_TYPE_FLOAT, 1, COPY(int, 3), 12, COPY(float, value, 0, 2 * value)})});
}

static bool has_picked(float value, int non_zeros) {
    Tensors *result;
    if (retrieve(&(int){0}, &result, -1))
        return false;
    TensorDescriptor *picked = result->tensors, *places = picked + 1;
    bool right = *(float *)picked->data == value && places->shape[1] == non_zeros &&
                 places->data && !memcmp(places->data, (long[]){0, 2}, 8 * non_zeros);
    release(result);
    return right;
}

static void failures(void) {
    CHECK("load", !init() && !load("pick/model.oaax"));
    Tensors *x = pick(0, 0, 0);
    CHECK("M-20", enqueue(0, &(Tensors){0, 1, x->tensors}) == 9);
    TensorDescriptor twice[] = {*x->tensors, *x->tensors};
    CHECK("M-20", enqueue(0, &(Tensors){0, 2, twice}) == 9);
    release(x);
    CHECK("accept", !enqueue(0, pick(1, 2, 4)) && !enqueue(0, pick(2, 99, 4)) &&
                        !enqueue(0, pick(3, 0, 0)));
    CHECK("dynamic-output", has_picked(8, 2));
    CHECK("failed-request", poll_for(-1) == 13 && strstr(error(), "request 2 failed"));
    CHECK("empty-output", has_picked(0, 0));
    pid_t worker = number_after(info(), "\"worker_pid\":");
    int status;
    pthread_t waiter;
    kill(worker, SIGSTOP);
    for (int id = 0; id < 20; id++)
        CHECK("accept", !enqueue(0, pick(id, 0, 1)));
    pthread_create(&waiter, NULL, wait_for_ever, &status);
    usleep(100000);
    kill(worker, SIGKILL);
    CHECK("killed-worker", !pthread_join(waiter, NULL) && status == 16 && all_give(16));
    CHECK("killed-worker", !cleanup() && has_one_thread());
}

static void lingering(void) {
    if (!init() && !load("model.oaax") && puts(info()))
        pause();
}

int main(int argc, char **argv) {
    const char *path = argv[argc - 2], *group = argv[argc - 1];
    start(path);
    if (!strcmp(group, "life_cycle")) life_cycle(path);
    if (!strcmp(group, "loading")) loading();
    if (!strcmp(group, "stalling")) stalling();
    if (!strcmp(group, "serving")) serving();
    if (!strcmp(group, "rounds")) rounds();
    if (!strcmp(group, "failures")) failures();
    if (!strcmp(group, "lingering")) lingering();
}
