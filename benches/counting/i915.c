// A stand-in for Intel's kernel driver, preloaded, since Debian builds Mesa's shims for the other makers only.
// It shows one integrated GPU, whose PCI id is $INTEL_DEVICE in hex, and accepts any work without doing it.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <i915_drm.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xf86drm.h>

// The driver maps its buffers from the device's node, so the node is an empty file with room for them all.
#define NODE "/run/render-node"
#define SPAN_BITS 33
#define MAX_BUFFERS 1024

static drmDevicePtr the_gpu(void) {
    static char *paths[DRM_NODE_MAX];
    static drmPciBusInfo slot;
    static drmPciDeviceInfo identity;
    static drmDevice gpu;
    if (!gpu.nodes) {
        int file = open(NODE, O_CREAT | O_RDWR, 0600);
        if (file < 0 || ftruncate(file, (off_t)MAX_BUFFERS << SPAN_BITS)) abort();
        close(file);
        paths[DRM_NODE_RENDER] = NODE;
        identity.vendor_id = 0x8086;
        identity.device_id = strtoul(getenv("INTEL_DEVICE"), NULL, 16);
        gpu = (drmDevice){.nodes = paths, .available_nodes = 1 << DRM_NODE_RENDER, .bustype = DRM_BUS_PCI,
                          .businfo.pci = &slot, .deviceinfo.pci = &identity};
    }
    return &gpu;
}

int drmGetDevice2(int file, uint32_t flags, drmDevicePtr *gpu) { return !(*gpu = the_gpu()); }
int drmGetDevices2(uint32_t flags, drmDevicePtr list[], int length) {
    if (list && length > 0) *list = the_gpu();
    return 1;
}
void drmFreeDevice(drmDevicePtr *gpu) {}
void drmFreeDevices(drmDevicePtr list[], int length) {}

// Asked first for its length, and then with zeroed memory to fill.
static void describe(struct drm_i915_query_item *item) {
    enum { LENGTH = 256, SUBSLICES = 6, UNITS = 16 };
    void *memory = item->length ? (void *)item->data_ptr : (char[LENGTH]){0};
    memset(memory, 0, item->length = LENGTH);
    if (item->query_id == DRM_I915_QUERY_ENGINE_INFO) {
        ((struct drm_i915_query_engine_info *)memory)->num_engines = 1;
    } else if (item->query_id == DRM_I915_QUERY_MEMORY_REGIONS) {
        struct drm_i915_query_memory_regions *list = memory;
        list->num_regions = 1;
        list->regions->probed_size = list->regions->unallocated_size = 1ull << SPAN_BITS;
    } else if (item->query_id == DRM_I915_QUERY_TOPOLOGY_INFO || item->query_id == DRM_I915_QUERY_GEOMETRY_SUBSLICES) {
        // Masks follow the header: a byte of slices, a byte of subslices, and each subslice's execution units.
        struct drm_i915_query_topology_info *shape = memory;
        shape->max_slices = shape->subslice_offset = shape->subslice_stride = 1;
        shape->max_subslices = SUBSLICES;
        shape->max_eus_per_subslice = UNITS;
        shape->eu_offset = 2;
        shape->eu_stride = UNITS / 8;
        memset(shape->data, 0xff, 2 + SUBSLICES * UNITS / 8);
        shape->data[0] = 1;
        shape->data[1] = (1 << SUBSLICES) - 1;
    } else {
        item->length = -EINVAL;
    }
}

int ioctl(int file, unsigned long request, ...) {
    static _Atomic uint32_t buffers, other_handles;
    va_list list;
    va_start(list, request);
    void *data = va_arg(list, void *);
    va_end(list);
    if (_IOC_TYPE(request) != DRM_IOCTL_BASE) return syscall(SYS_ioctl, file, request, data);

#define ON(name, type) for (struct type *it = data; it && _IOC_NR(request) == _IOC_NR(DRM_IOCTL_##name); it = NULL)
    ON(VERSION, drm_version) {
        it->name_len = it->date_len = it->desc_len = 4;
        for (char **text = (char *[]){it->name, it->date, it->desc, NULL}; *text; text++) memcpy(*text, "i915", 4);
    }
    ON(GET_CAP, drm_get_cap) it->value = 1;
    ON(SYNCOBJ_CREATE, drm_syncobj_create) it->handle = ++other_handles;
    ON(SYNCOBJ_QUERY, drm_syncobj_timeline_array) {
        for (uint32_t i = 0; i < it->count_handles; i++) ((uint64_t *)it->points)[i] = INT32_MAX;
    }
    ON(I915_GETPARAM, drm_i915_getparam) {
        *it->value = 1;
        if (it->param == I915_PARAM_CHIPSET_ID) *it->value = the_gpu()->deviceinfo.pci->device_id;
        if (it->param == I915_PARAM_MMAP_GTT_VERSION) *it->value = 4;
        if (it->param == I915_PARAM_CS_TIMESTAMP_FREQUENCY) *it->value = 12000000;
    }
    ON(I915_QUERY, drm_i915_query) {
        for (uint32_t i = 0; i < it->num_items; i++) describe(&((struct drm_i915_query_item *)it->items_ptr)[i]);
    }
    ON(I915_GEM_CONTEXT_CREATE, drm_i915_gem_context_create) it->ctx_id = ++other_handles;
    ON(I915_GEM_CONTEXT_GETPARAM, drm_i915_gem_context_param) {
        it->value = (uint64_t)(it->param == I915_CONTEXT_PARAM_GTT_SIZE) << 48;
    }
    ON(I915_GEM_CREATE, drm_i915_gem_create) it->handle = ++buffers;
    ON(I915_GEM_CREATE_EXT, drm_i915_gem_create_ext) it->handle = ++buffers;
    ON(I915_GEM_MMAP_OFFSET, drm_i915_gem_mmap_offset) it->offset = (uint64_t)it->handle << SPAN_BITS;
    return 0;
}
