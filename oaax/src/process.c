/* Starts and stops the worker process. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core.h"

enum { GRACE_MS = 1000 };

/* Returns an errno value. */
static int spawn(Worker *worker, int far_end, const Settings *settings) {
    char numbers[48];
    snprintf(numbers, sizeof numbers, "%d,%d,%d", far_end, worker->memory, settings->threads);
    /* -P keeps the host's working directory off the import path. */
    const char *command[] = {settings->python, "-P", "-m", "axfuse.oaax.worker", numbers, NULL};

    /* A descriptor that is duplicated onto itself survives the exec, in this child alone. */
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, far_end, far_end);
    posix_spawn_file_actions_adddup2(&files, worker->memory, worker->memory);

    /* In a session of its own, so that what Ctrl-C means is for the host to decide. */
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);

    int error =
        posix_spawnp(&worker->pid, command[0], &files, &attributes, (char **)command, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return error;
}

/* In a host that has closed its standard streams, a stray print would otherwise reach `file`. */
static int above_standard_streams(int file) {
    if (file < 0 || file > STDERR_FILENO)
        return file;
    int moved = fcntl(file, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(file);
    return moved;
}

RuntimeStatus start_worker(Worker *worker, const Settings *settings) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return fail(RUNTIME_STATUS_ERROR, "cannot open a socket pair: %s", strerror(errno));
    worker->socket = above_standard_streams(ends[0]);
    int far_end = above_standard_streams(ends[1]);
    worker->memory = above_standard_streams(memfd_create("axfuse-oaax", MFD_CLOEXEC));
    bool opened = worker->socket >= 0 && far_end >= 0 && worker->memory >= 0;
    int error = opened ? spawn(worker, far_end, settings) : errno;
    close(far_end);
    if (!error)
        return RUNTIME_STATUS_SUCCESS;
    close(worker->socket);
    close(worker->memory);
    return fail(RUNTIME_STATUS_DEVICE_ERROR,
                "cannot start %s: %s; set AXFUSE_PYTHON to a Python that has axfuse",
                settings->python, strerror(error));
}

void hang_up(const Worker *worker) { shutdown(worker->socket, SHUT_RDWR); }

/* A host that reaps every child itself makes waitpid fail, which also means that it is gone. */
static bool exits_in_time(pid_t pid) {
    for (int waited = 0; waited < GRACE_MS; waited += 5) {
        if (waitpid(pid, NULL, WNOHANG))
            return true;
        usleep(5000);
    }
    return false;
}

void reap_worker(Worker *worker) {
    hang_up(worker);
    if (!exits_in_time(worker->pid)) {
        kill(worker->pid, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(worker->pid, NULL, 0));
    }
    close(worker->socket);
    close(worker->memory);
}
