/* The configuration keys. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core.h"

enum { MOST_THREADS = 1024, LOAD_SECONDS = 600, MOST_SECONDS = 1000000 };

static bool set_python(Settings *settings, const char *value) {
    int length = snprintf(settings->python, sizeof settings->python, "%s", value);
    return length > 0 && (size_t)length < sizeof settings->python;
}

static bool set_count(int *field, const char *value, long most) {
    char *end;
    long count = strtol(value, &end, 10);
    *field = (int)count;
    return end != value && !*end && count >= 0 && count <= most;
}

static bool set_threads(Settings *settings, const char *value) {
    return set_count(&settings->threads, value, MOST_THREADS);
}

static bool set_load_timeout(Settings *settings, const char *value) {
    return set_count(&settings->load_seconds, value, MOST_SECONDS);
}

static bool set_trust(Settings *settings, const char *value) {
    settings->trust = !strcmp(value, "1") || !strcmp(value, "true");
    return settings->trust || !strcmp(value, "0") || !strcmp(value, "false");
}

static const struct {
    const char *key, *meaning;
    bool (*set)(Settings *, const char *);
} KEYS[] = {
    {"python", "the path of a Python that has axfuse", set_python},
    {"num_threads", "a count of threads, as text", set_threads},
    {"load_timeout", "whole seconds, as text, or 0 for no limit", set_load_timeout},
    {"trust", "\"true\" or \"false\"", set_trust},
};

Settings default_settings(void) {
    Settings settings = {.load_seconds = LOAD_SECONDS};
    const char *python = secure_getenv("AXFUSE_PYTHON");
    set_python(&settings, python && *python ? python : AXFUSE_PYTHON);
    return settings;
}

RuntimeStatus apply_config(Settings *settings, Config config) {
    if (config.length < 0 || (config.length && (!config.keys || !config.values)))
        return fail(RUNTIME_STATUS_INVALID_ARGUMENT, "the config lacks its keys or values");
    for (int i = 0; i < config.length; i++)
        for (size_t k = 0; k < sizeof KEYS / sizeof *KEYS; k++) {
            /* An unknown key's value is never read: it need not be a string. */
            if (!config.keys[i] || strcmp(config.keys[i], KEYS[k].key))
                continue;
            if (!config.values[i] || !KEYS[k].set(settings, config.values[i]))
                return fail(RUNTIME_STATUS_INVALID_ARGUMENT, "%s must be %s", KEYS[k].key,
                            KEYS[k].meaning);
        }
    return RUNTIME_STATUS_SUCCESS;
}
