/* What both hosts share. They run in a folder that test_runtime.py has filled with a model, two
 * inputs and op.load's outputs for them, and print a line for each check. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CALL(function) ((__typeof__(&function))dlsym(library, #function))
#define COPY(type, ...) copy((type[]){__VA_ARGS__}, sizeof(type[]){__VA_ARGS__})
#define CHECK(id, ...) printf("%s %s line %d\n", (__VA_ARGS__) ? "pass" : "FAIL", id, __LINE__)

typedef struct {
    void *bytes;
    size_t size;
} File;

static void *library;
static File inputs[2], outputs[2];

static void *copy(const void *bytes, size_t size) { return memcpy(malloc(size), bytes, size); }

static File read_file(const char *path) {
    FILE *stream = fopen(path, "rb");
    fseek(stream, 0, SEEK_END);
    File file = {.size = ftell(stream)};
    rewind(stream);
    file.size = fread(file.bytes = malloc(file.size), 1, file.size, stream);
    fclose(stream);
    return file;
}

static bool holds(File file, const void *bytes) { return !memcmp(file.bytes, bytes, file.size); }

static void start(const char *path) {
    setlinebuf(stdout);
    library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    inputs[0] = read_file("input0"), outputs[0] = read_file("output0");
    inputs[1] = read_file("input1"), outputs[1] = read_file("output1");
}
