// usage: compile robust|unchecked (MODULE BINDINGS)...
// Builds each SPIR-V module's pipeline as wgpu does, and writes MODULE.report.
// BINDINGS has a letter for each slot of set 0: `u` for uniform, `s` for storage, `-` for none.
#include <err.h>
#include <string.h>

#include "report.h"

#define CHECK(call) if ((call) < 0) errx(1, "%s failed", #call)

static VkDevice first_device(VkBool32 robust) {
    VkInstance instance;
    VkApplicationInfo version = {TAG(APPLICATION_INFO), .apiVersion = VK_API_VERSION_1_3};
    CHECK(vkCreateInstance(&(VkInstanceCreateInfo){TAG(INSTANCE_CREATE_INFO), .pApplicationInfo = &version}, 0, &instance));
    VkPhysicalDevice gpu = 0;
    CHECK(vkEnumeratePhysicalDevices(instance, &(uint32_t){1}, &gpu));
    if (!gpu) errx(1, "the driver found no device");

    // Whatever the driver has is turned on, but for what would change the code and wgpu leaves off.
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices = {TAG(PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR)};
    VkPhysicalDeviceRobustness2FeaturesEXT bounds = {TAG(PHYSICAL_DEVICE_ROBUSTNESS_2_FEATURES_EXT)};
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR reports = {
        TAG(PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR)};
    VkPhysicalDeviceVulkan11Features first = {TAG(PHYSICAL_DEVICE_VULKAN_1_1_FEATURES)};
    VkPhysicalDeviceVulkan12Features second = {TAG(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES)};
    VkPhysicalDeviceVulkan13Features third = {TAG(PHYSICAL_DEVICE_VULKAN_1_3_FEATURES)};
    VkPhysicalDeviceFeatures2 all = {TAG(PHYSICAL_DEVICE_FEATURES_2)};
    void *chain[] = {&all, &first, &second, &third, &reports, &bounds, &matrices, NULL};
    for (void **link = chain; *link; link++) ((VkBaseOutStructure *)*link)->pNext = link[1];
    vkGetPhysicalDeviceFeatures2(gpu, &all);
    all.features.robustBufferAccess &= robust;
    bounds.robustBufferAccess2 &= robust;
    bounds.nullDescriptor = matrices.cooperativeMatrixRobustBufferAccess = VK_FALSE;

    const char *extensions[] = {"VK_KHR_pipeline_executable_properties", "VK_EXT_robustness2", "VK_KHR_cooperative_matrix"};
    float priority = 1;
    VkDeviceCreateInfo wanted = {
        TAG(DEVICE_CREATE_INFO),
        .pNext = &all,
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos =
            &(VkDeviceQueueCreateInfo){TAG(DEVICE_QUEUE_CREATE_INFO), .queueCount = 1, .pQueuePriorities = &priority},
        .enabledExtensionCount = 2 + matrices.cooperativeMatrix,
        .ppEnabledExtensionNames = extensions,
    };
    VkDevice device;
    CHECK(vkCreateDevice(gpu, &wanted, 0, &device));
    return device;
}

static VkPipelineLayout layout_of(VkDevice device, const char *letters) {
    VkDescriptorSetLayoutBinding slots[strlen(letters) + 1];
    VkDescriptorSetLayoutCreateInfo slot_list = {TAG(DESCRIPTOR_SET_LAYOUT_CREATE_INFO), .pBindings = slots};
    for (uint32_t slot = 0; letters[slot]; slot++) {
        if (letters[slot] == '-') continue;
        slots[slot_list.bindingCount++] = (VkDescriptorSetLayoutBinding){
            .binding = slot,
            .descriptorType = letters[slot] == 'u' ? VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER : VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
            .descriptorCount = 1,
            .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT,
        };
    }
    VkDescriptorSetLayout set;
    CHECK(vkCreateDescriptorSetLayout(device, &slot_list, 0, &set));
    VkPipelineLayoutCreateInfo one_set = {TAG(PIPELINE_LAYOUT_CREATE_INFO), .setLayoutCount = 1, .pSetLayouts = &set};
    VkPipelineLayout layout;
    CHECK(vkCreatePipelineLayout(device, &one_set, 0, &layout));
    return layout;
}

static VkShaderModule module_at(VkDevice device, const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END)) err(1, "%s", path);
    size_t bytes = ftell(file);
    uint32_t *words = malloc(bytes);
    rewind(file);
    if (fread(words, 1, bytes, file) != bytes) err(1, "%s", path);
    fclose(file);
    VkShaderModuleCreateInfo code = {TAG(SHADER_MODULE_CREATE_INFO), .codeSize = bytes, .pCode = words};
    VkShaderModule module;
    CHECK(vkCreateShaderModule(device, &code, 0, &module));
    free(words);
    return module;
}

int main(int count, char **arguments) {
    if (count % 2) errx(2, "usage: compile robust|unchecked (MODULE BINDINGS)...");
    VkDevice device = first_device(!strcmp(arguments[1], "robust"));
    for (char **pair = arguments + 2; *pair; pair += 2) {
        VkComputePipelineCreateInfo wanted = {
            TAG(COMPUTE_PIPELINE_CREATE_INFO),
            .flags = REPORTABLE,
            .stage = {TAG(PIPELINE_SHADER_STAGE_CREATE_INFO),
                      .flags = VK_PIPELINE_SHADER_STAGE_CREATE_ALLOW_VARYING_SUBGROUP_SIZE_BIT,
                      .stage = VK_SHADER_STAGE_COMPUTE_BIT, .module = module_at(device, pair[0]), .pName = "main"},
            .layout = layout_of(device, pair[1]),
        };
        VkPipeline pipeline;
        CHECK(vkCreateComputePipelines(device, 0, 1, &wanted, 0, &pipeline));
        char path[4096];
        snprintf(path, sizeof path, "%s.report", pair[0]);
        // A report is remembered, so only a whole one gets its name.
        FILE *file = fopen("draft", "w");
        if (!file) err(1, "draft");
        report(file, device, pipeline);
        if (fclose(file) || rename("draft", path)) err(1, "%s", path);
        vkDestroyPipeline(device, pipeline, 0);
    }
}
