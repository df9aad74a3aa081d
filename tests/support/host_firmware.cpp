// Runs a bundle on the ExecuTorch runtime, in exactly the memory that its header states, less as many bytes as its argument says.
// -DHEADER names the header, and -Dname_prefix and -DNAME_PREFIX its two prefixes.
#include <executorch/extension/data_loader/buffer_data_loader.h>
#include <executorch/runtime/executor/method.h>
#include <executorch/runtime/executor/program.h>
#include <executorch/runtime/platform/runtime.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include HEADER

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define SYMBOL(suffix) JOIN(name_prefix, suffix)
#define MACRO(suffix) JOIN(NAME_PREFIX, suffix)

using namespace executorch::runtime;
using namespace executorch::aten;

static int infer(void *context, const void *const *inputs, const void **outputs) {
    Method &method = *static_cast<Method *>(context);
    for (size_t number = 0; number != MACRO(_INPUT_COUNT); number++) {
        const lowerit_port &port = SYMBOL(_inputs)[number];
        EValue value;
        std::vector<int32_t> sizes(port.shape, port.shape + port.rank), strides(port.rank);
        std::vector<uint8_t> order(port.dim_order, port.dim_order + port.rank);
        for (int32_t axis = port.rank, stride = 1; axis--; stride *= sizes[order[axis]]) strides[order[axis]] = stride;
        TensorImpl tensor(ScalarType(port.type), port.rank, sizes.data(), const_cast<void *>(inputs[number]),
                          order.data(), strides.data());
        if (port.kind == LOWERIT_TENSOR) {
            value = Tensor(&tensor);
        } else if (port.type == LOWERIT_INT64) {
            value = *static_cast<const int64_t *>(inputs[number]);
        } else if (port.type == LOWERIT_FLOAT64) {
            value = *static_cast<const double *>(inputs[number]);
        }
        if (method.set_input(value, port.index) != Error::Ok) return 1;
    }
    if (method.execute() != Error::Ok) return 1;
    for (size_t number = 0; number != MACRO(_OUTPUT_COUNT); number++) {
        const lowerit_port &port = SYMBOL(_outputs)[number];
        const Tensor tensor = method.get_output(port.index).toTensor();
        if (tensor.nbytes() != port.bytes || tensor.scalar_type() != ScalarType(port.type)) return 1;
        outputs[number] = tensor.const_data_ptr();
    }
    return 0;
}

int main(int, char **arguments) {
    const size_t short_by = std::atoi(arguments[1]);
    runtime_init();
    executorch::extension::BufferDataLoader loader(SYMBOL(_pte), MACRO(_PTE_BYTES));
    Result<Program> program = Program::load(&loader);
    if (!program.ok()) return std::puts("no program"), 0;

    const size_t sizes[] = MACRO(_PLANNED_BUFFER_SIZES);
    const MethodMeta meta = program->method_meta(MACRO(_METHOD)).get();
    if (meta.num_memory_planned_buffers() != MACRO(_PLANNED_BUFFER_COUNT)) return std::puts("other buffers"), 0;
    std::vector<Span<uint8_t>> buffers;
    for (size_t number = 0; number != MACRO(_PLANNED_BUFFER_COUNT); number++) {
        if (size_t(meta.memory_planned_buffer_size(number).get()) != sizes[number]) return std::puts("other sizes"), 0;
        buffers.emplace_back(static_cast<uint8_t *>(std::aligned_alloc(16, sizes[number])), sizes[number] - short_by);
        for (uint8_t &byte : buffers.back()) byte = uint8_t(std::rand());  // A board's RAM starts as anything.
    }
    static uint8_t method_pool[1 << 16], kernel_pool[1 << 16];
    MemoryAllocator method_allocator(sizeof method_pool, method_pool), temp_allocator(sizeof kernel_pool, kernel_pool);
    HierarchicalAllocator planned({buffers.data(), buffers.size()});
    MemoryManager memory(&method_allocator, &planned, &temp_allocator);
    Result<Method> method = program->load_method(MACRO(_METHOD), &memory);
    if (!method.ok()) return std::puts("not loaded"), 0;
    std::printf("self-check %ld\n", SYMBOL(_self_check)(infer, &method.get()));
}
