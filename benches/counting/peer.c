// usage: peer product FORMAT TOKENS | peer attention GROUP TOKENS
// Asks llama.cpp's Vulkan backend for one operation of a 7B model's size, with f32 sums, and writes NAME.report
// for each pipeline that it builds. The backend picks the kernel, as it would for a model.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <ggml-alloc.h>
#include <ggml-vulkan.h>
#include <string.h>
#include <unistd.h>

#include "report.h"

enum { WIDTH = 4096, ROWS = 11008, HEADS = 32, HEAD_SIZE = 128, DEPTH = 8192 };

// The backend names a pipeline on the thread that has just built it.
static _Thread_local char constants[1024];

static VkResult build(VkDevice device, VkPipelineCache cache, uint32_t count, const VkComputePipelineCreateInfo *asked,
                      const VkAllocationCallbacks *allocator, VkPipeline *pipeline) {
    if (count != 1) errx(1, "llama.cpp now builds several pipelines at once");
    const VkSpecializationInfo *given = asked->stage.pSpecializationInfo;
    char *end = constants;
    *end = 0;
    for (size_t i = 0; given && i < given->dataSize / 4 && i < ROOM; i++)
        end += sprintf(end, " %u", ((const uint32_t *)given->pData)[i]);
    VkComputePipelineCreateInfo wanted = *asked;
    wanted.flags |= REPORTABLE;
    return vkCreateComputePipelines(device, cache, 1, &wanted, allocator, pipeline);
}

static VkResult name(VkDevice device, const VkDebugUtilsObjectNameInfoEXT *object) {
    if (object->objectType != VK_OBJECT_TYPE_PIPELINE) return VK_SUCCESS;
    char path[512];
    snprintf(path, sizeof path, "%s.report", object->pObjectName);
    FILE *file = fopen(path, "w");
    if (!file) err(1, "%s", path);
    fprintf(file, "Name: %s\nConstants:%s\n", object->pObjectName, constants);
    report(file, device, (VkPipeline)object->objectHandle);
    fclose(file);
    return VK_SUCCESS;
}

// The backend finds every Vulkan function through this one, and a program's definition comes before the loader's.
PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *function) {
    if (!strcmp(function, "vkGetInstanceProcAddr")) return (PFN_vkVoidFunction)vkGetInstanceProcAddr;
    if (!strcmp(function, "vkCreateComputePipelines")) return (PFN_vkVoidFunction)build;
    if (!strcmp(function, "vkSetDebugUtilsObjectNameEXT")) return (PFN_vkVoidFunction)name;
    return ((PFN_vkGetInstanceProcAddr)dlsym(RTLD_NEXT, "vkGetInstanceProcAddr"))(instance, function);
}

static struct ggml_tensor *product(struct ggml_context *context, const char *format, int tokens) {
    enum ggml_type type = 0;
    while (!ggml_type_name(type) || strcasecmp(ggml_type_name(type), format))
        if (++type == GGML_TYPE_COUNT) errx(2, "there is no format %s", format);
    struct ggml_tensor *result = ggml_mul_mat(context, ggml_new_tensor_2d(context, type, WIDTH, ROWS),
                                              ggml_new_tensor_2d(context, GGML_TYPE_F32, WIDTH, tokens));
    ggml_mul_mat_set_prec(result, GGML_PREC_F32);
    return result;
}

// The tensors have the strides that a model gives them: the heads of a position lie together.
static struct ggml_tensor *heads_of(struct ggml_context *context, enum ggml_type type, int heads, int positions) {
    return ggml_permute(context, ggml_new_tensor_3d(context, type, HEAD_SIZE, heads, positions), 0, 2, 1, 3);
}

static struct ggml_tensor *attention(struct ggml_context *context, int group, int tokens) {
    struct ggml_tensor *result = ggml_flash_attn_ext(
        context, heads_of(context, GGML_TYPE_F32, HEADS, tokens), heads_of(context, GGML_TYPE_F16, HEADS / group, DEPTH),
        heads_of(context, GGML_TYPE_F16, HEADS / group, DEPTH), ggml_new_tensor_2d(context, GGML_TYPE_F16, DEPTH, tokens),
        0.1f, 0, 0);
    ggml_flash_attn_ext_set_prec(result, GGML_PREC_F32);
    return result;
}

int main(int count, char **arguments) {
    if (count != 4) errx(2, "usage: peer product FORMAT TOKENS | peer attention GROUP TOKENS");
    // It names pipelines only when asked to, and passes over devices that it has no use for.
    setenv("GGML_VK_DEBUG_MARKERS", "1", 1);
    setenv("GGML_VK_VISIBLE_DEVICES", "0", 1);
    ggml_backend_t backend = ggml_backend_vk_init(0);
    struct ggml_context *context = ggml_init((struct ggml_init_params){.mem_size = 1 << 20, .no_alloc = true});
    struct ggml_cgraph *graph = ggml_new_graph(context);
    int tokens = atoi(arguments[3]);
    ggml_build_forward_expand(graph, strcmp(arguments[1], "product") ? attention(context, atoi(arguments[2]), tokens)
                                                                     : product(context, arguments[2], tokens));
    if (!ggml_backend_alloc_ctx_tensors(context, backend)) errx(1, "the tensors do not fit");
    // A fake device may never say that it has finished, so nothing waits for it.
    _exit(ggml_backend_graph_compute_async(backend, graph) != GGML_STATUS_SUCCESS);
}
