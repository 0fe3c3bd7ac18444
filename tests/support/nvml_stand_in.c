/* A stand-in for libnvidia-ml.so.1. Every call reads the file that the macro STATE names:
 *
 *   gpu UUID NAME UTILIZATION          a device; one whose UUID begins with MIG- has no index
 *   context DEVICE PID BYTES           a process with a context on the DEVICE-th gpu line
 *   work DEVICE PID MICROSECONDS       a sample of a process's activity
 *   error FUNCTION CODE                that function returns this nvmlReturn_t
 *
 * A PID of the form @PATH is read from that file, and the line counts only once the file exists.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS, INVALID_ARGUMENT = 2, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9 };
enum { MOST = 64 };

typedef unsigned long long u64;
typedef struct { char first[128], second[512]; u64 third; } Line;
typedef struct { unsigned gpu, memory; } Rates;
typedef struct { unsigned pid; u64 bytes; unsigned gpu_instance, compute_instance; } Process;
typedef struct { unsigned pid; u64 time; unsigned sm, memory, encoder, decoder; } Sample;

static int lines_of(const char *kind, Line *lines) {
    FILE *file = fopen(STATE, "r");
    char text[1024], word[16];
    int count = 0;
    if (!file) return -1;
    while (count < MOST && fgets(text, sizeof text, file)) {
        Line *line = &lines[count];
        if (sscanf(text, "%15s %127s %511s %llu", word, line->first, line->second, &line->third) >= 3)
            count += !strcmp(word, kind);
    }
    fclose(file);
    return count;
}

static int error_of(const char *function) {
    Line lines[MOST];
    int count = lines_of("error", lines);
    for (int i = 0; i < count; i++)
        if (!strcmp(lines[i].first, function)) return atoi(lines[i].second);
    return count < 0 ? DRIVER_NOT_LOADED : SUCCESS;
}
#define FAIL_IF_TOLD do { int code = error_of(__func__); if (code) return code; } while (0)

/* A handle is the position of its gpu line, plus one. */
static Line device_of(size_t handle) {
    Line lines[MOST];
    lines_of("gpu", lines);
    return lines[handle - 1];
}

static unsigned pid_on(size_t handle, const Line *line) {
    unsigned pid = 0;
    if ((size_t)atoi(line->first) + 1 != handle) return 0;
    if (line->second[0] != '@') return atoi(line->second);
    FILE *file = fopen(line->second + 1, "r");
    if (file) {
        if (fscanf(file, "%u", &pid) != 1) pid = 0;
        fclose(file);
    }
    return pid;
}

int nvmlInitWithFlags(unsigned flags) { return error_of(__func__); }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int code) { return "stand-in error"; }

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
    FAIL_IF_TOLD;
    snprintf(version, size, "550.54.14");
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    FAIL_IF_TOLD;
    Line lines[MOST];
    *count = 0;
    for (int i = 0, n = lines_of("gpu", lines); i < n; i++) *count += !!strncmp(lines[i].first, "MIG-", 4);
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, size_t *handle) {
    FAIL_IF_TOLD;
    Line lines[MOST];
    if ((int)index >= lines_of("gpu", lines)) return INVALID_ARGUMENT;
    *handle = index + 1;
    return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, size_t *handle) {
    FAIL_IF_TOLD;
    Line lines[MOST];
    for (int i = 0, n = lines_of("gpu", lines); i < n; i++)
        if (!strcmp(lines[i].first, uuid)) return *handle = i + 1, SUCCESS;
    return NOT_FOUND;
}

int nvmlDeviceGetUUID(size_t handle, char *uuid, unsigned size) {
    FAIL_IF_TOLD;
    snprintf(uuid, size, "%s", device_of(handle).first);
    return SUCCESS;
}

int nvmlDeviceGetName(size_t handle, char *name, unsigned size) {
    FAIL_IF_TOLD;
    snprintf(name, size, "%s", device_of(handle).second);
    /* A name is one word of the state, so it has underscores for its spaces. */
    for (char *gap; (gap = strchr(name, '_'));) *gap = ' ';
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(size_t handle, Rates *rates) {
    FAIL_IF_TOLD;
    *rates = (Rates){device_of(handle).third, 0};
    return SUCCESS;
}

static int contexts(size_t handle, unsigned *count, Process *processes) {
    Line lines[MOST];
    unsigned room = *count, pid;
    *count = 0;
    for (int i = 0, n = lines_of("context", lines); i < n; i++)
        if ((pid = pid_on(handle, &lines[i])) && (*count)++ < room)
            processes[*count - 1] = (Process){pid, lines[i].third, -1, -1};
    return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v2(size_t handle, unsigned *count, Process *processes) {
    FAIL_IF_TOLD;
    return contexts(handle, count, processes);
}

int nvmlDeviceGetComputeRunningProcesses_v3(size_t handle, unsigned *count, Process *processes) {
    FAIL_IF_TOLD;
    return contexts(handle, count, processes);
}

/* The graphics call is left out, so it is a function that the driver lacks. */

int nvmlDeviceGetProcessUtilization(size_t handle, Sample *samples, unsigned *count, u64 since) {
    FAIL_IF_TOLD;
    if (!samples) return *count = MOST, INSUFFICIENT_SIZE;
    Line lines[MOST];
    unsigned pid;
    *count = 0;
    for (int i = 0, n = lines_of("work", lines); i < n; i++)
        if ((pid = pid_on(handle, &lines[i])) && lines[i].third > since)
            samples[(*count)++] = (Sample){pid, lines[i].third, 50, 10, 0, 0};
    return *count ? SUCCESS : NOT_FOUND;
}
