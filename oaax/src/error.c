/* The last error. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "core.h"

enum { KEPT = 16, LENGTH = 1024 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* A ring, so that one thread's failure does not overwrite the text that another is reading. */
static char messages[KEPT][LENGTH];
static unsigned written;
static const char *_Atomic last;

RuntimeStatus fail(RuntimeStatus status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    pthread_mutex_lock(&lock);
    char *message = messages[written++ % KEPT];
    vsnprintf(message, LENGTH, format, arguments);
    last = message;
    pthread_mutex_unlock(&lock);
    va_end(arguments);
    return status;
}

RuntimeStatus out_of_memory(void) { return fail(RUNTIME_STATUS_OUT_OF_MEMORY, "out of memory"); }

void clear_error(void) { last = NULL; }

const char *runtime_get_error(void) { return last; }
