/* Prints libpfm4's encodings for the PMU that LIBPFM_FORCE_PMU names, one tab-separated row each.
 * With arguments it encodes those; without, every event with each of its unit masks. */
#include <perfmon/pfmlib_perf_event.h>
#include <stdio.h>
#include <string.h>

static void print(const char *name) {
    struct perf_event_attr attr = {0};
    pfm_perf_encode_arg_t arg = {.attr = &attr, .size = sizeof arg};
    if (pfm_get_os_event_encoding(name, PFM_PLM0 | PFM_PLM3, PFM_OS_PERF_EVENT_EXT, &arg) == PFM_SUCCESS)
        printf("%s\t%u\t%#llx\t%#llx\t%d\t%d\t%d\n", name, attr.type, (unsigned long long)attr.config,
               (unsigned long long)attr.config1, attr.exclude_user, attr.exclude_kernel, attr.precise_ip);
}

static void print_event(int index) {
    pfm_event_info_t event = {.size = sizeof event};
    if (pfm_get_event_info(index, PFM_OS_NONE, &event) != PFM_SUCCESS) return;
    print(event.name);
    for (int i = 0; i < event.nattrs; i++) {
        pfm_event_attr_info_t mask = {.size = sizeof mask};
        char name[256];
        if (pfm_get_event_attr_info(index, i, PFM_OS_NONE, &mask) != PFM_SUCCESS || mask.type != PFM_ATTR_UMASK) continue;
        snprintf(name, sizeof name, "%s:%s", event.name, mask.name);
        print(name);
    }
}

int main(int argc, char **argv) {
    if (pfm_initialize() != PFM_SUCCESS) return 1;
    for (int i = 1; i < argc; i++) print(argv[i]);
    for (pfm_pmu_t id = PFM_PMU_NONE; argc == 1 && id < PFM_PMU_MAX; id++) {
        pfm_pmu_info_t pmu = {.size = sizeof pmu};
        if (pfm_get_pmu_info(id, &pmu) != PFM_SUCCESS || !pmu.is_present || pmu.type != PFM_PMU_TYPE_CORE) continue;
        for (int index = pmu.first_event; index != -1; index = pfm_get_event_next(index)) print_event(index);
    }
    return 0;
}
