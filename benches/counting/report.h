// What a driver says of a pipeline, as `reports.py` reads it: lines of "name: value", then the listings.
#include <stdio.h>
#include <stdlib.h>
#include <vulkan/vulkan.h>

#define REPORTABLE \
    (VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR | VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR)
#define TAG(name) .sType = VK_STRUCTURE_TYPE_##name
#define ROOM 64

// A compute pipeline has one executable.
static void report(FILE *file, VkDevice device, VkPipeline pipeline) {
#define ASK(what) ((PFN_vkGetPipelineExecutable##what##KHR)vkGetDeviceProcAddr(device, "vkGetPipelineExecutable" #what "KHR"))
    uint32_t count = 1;
    VkPipelineExecutablePropertiesKHR properties = {TAG(PIPELINE_EXECUTABLE_PROPERTIES_KHR)};
    ASK(Properties)(device, &(VkPipelineInfoKHR){TAG(PIPELINE_INFO_KHR), .pipeline = pipeline}, &count, &properties);
    fprintf(file, "Subgroup size: %u\n", properties.subgroupSize);

    VkPipelineExecutableInfoKHR executable = {TAG(PIPELINE_EXECUTABLE_INFO_KHR), .pipeline = pipeline};
    VkPipelineExecutableStatisticKHR figures[ROOM];
    VkPipelineExecutableInternalRepresentationKHR texts[ROOM];
    for (int i = 0; i < ROOM; i++) {
        figures[i] = (VkPipelineExecutableStatisticKHR){TAG(PIPELINE_EXECUTABLE_STATISTIC_KHR)};
        texts[i] = (VkPipelineExecutableInternalRepresentationKHR){TAG(PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR)};
    }
    count = ROOM;
    ASK(Statistics)(device, &executable, &count, figures);
    for (uint32_t i = 0; i < count; i++) {
        VkPipelineExecutableStatisticValueKHR value = figures[i].value;
        double as[] = {value.b32, value.i64, value.u64, value.f64};  // In the order of the formats.
        fprintf(file, "%s: %.10g\n", figures[i].name, as[figures[i].format]);
    }

    count = ROOM;
    ASK(InternalRepresentations)(device, &executable, &count, texts);
    for (uint32_t i = 0; i < count; i++) texts[i].pData = calloc(texts[i].dataSize + 1, 1);
    ASK(InternalRepresentations)(device, &executable, &count, texts);
    for (uint32_t i = 0; i < count; i++) {
        if (texts[i].isText) fprintf(file, "\n#### %s\n%s\n", texts[i].name, (char *)texts[i].pData);
        free(texts[i].pData);
    }
}
