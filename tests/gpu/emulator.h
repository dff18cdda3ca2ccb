// Runs CUDA kernels on a CPU, with shared memory, barriers and warp shuffles. Each thread of a block
// is a coroutine, resumed in a shuffled order. So a missing barrier gives a wrong result, and a
// divergent one aborts. It includes no C++ library header, to compile quickly.
#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __shared__ static
#define __launch_bounds__(size)
#define __noinline__ __attribute__((noinline))

struct alignas(16) float4 { float x, y, z, w; };
struct Dim3 { unsigned x, y; };
static Dim3 threadIdx, blockIdx, gridDim;

namespace emulator {
constexpr int THREAD_COUNT = 256;

struct Barrier { int arrived, generation, predicate, result; double values[2][32]; };
struct Thread { jmp_buf context; bool is_done; Barrier* barrier; int generation; char stack[1 << 15]; };

static jmp_buf scheduler;
static Thread threads[THREAD_COUNT];
static Barrier block_barrier, warp_barriers[THREAD_COUNT / 16];
static int live_count;
static void (*run_body)(void*);
static void* body;

static void yield() {
    if (!_setjmp(threads[threadIdx.x].context)) _longjmp(scheduler, 1);
}

static void release(Barrier& barrier) {
    barrier.arrived = 0, barrier.result = barrier.predicate, barrier.predicate = 0, ++barrier.generation;
}

static void wait_for_threads(Barrier& barrier, int expected_count) {
    threads[threadIdx.x].barrier = &barrier, threads[threadIdx.x].generation = barrier.generation;
    if (++barrier.arrived == expected_count) release(barrier);
    yield();  // the last thread too, so that it has no head start
}

static double exchange_value(unsigned mask, double value, int source_lane) {
    if (!(mask >> threadIdx.x % 32 & 1) || !(mask >> source_lane & 1)) fputs("invalid shuffle mask\n", stderr), abort();
    Barrier& barrier = warp_barriers[threadIdx.x / 32 * 2 + !(mask & 1)];
    double* values = barrier.values[barrier.generation % 2];
    values[threadIdx.x % 32] = value;
    wait_for_threads(barrier, __builtin_popcount(mask));
    return values[source_lane];
}

static void run_thread() {
    for (;;) {
        yield();
        run_body(body);
        threads[threadIdx.x].is_done = true;
        if (--live_count && block_barrier.arrived == live_count) release(block_barrier);
    }
}

static void create_thread(Thread& thread) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = thread.stack, context.uc_stack.ss_size = sizeof thread.stack;
    makecontext(&context, run_thread, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

__noinline__ static void resume(int index) {
    threadIdx.x = index, threads[index].barrier = nullptr;
    if (!_setjmp(scheduler)) _longjmp(threads[index].context, 1);
}

static void run_block() {
    static unsigned random = 1;
    int order[THREAD_COUNT];
    for (live_count = 0; live_count < THREAD_COUNT; ++live_count) {
        const int other = ((random = random * 1664525 + 1013904223) >> 8) % (live_count + 1);
        order[live_count] = order[other], order[other] = live_count;
        threads[live_count].is_done = false;
    }
    while (live_count) {
        bool has_progressed = false;
        for (int index : order) {
            const Thread& thread = threads[index];
            if (thread.is_done || (thread.barrier && thread.barrier->generation == thread.generation)) continue;
            resume(index), has_progressed = true;
        }
        if (!has_progressed) fputs("deadlock at a barrier\n", stderr), abort();
    }
}

template <class Body>
void run_grid(Body call) {
    for (threadIdx.x = 0; !body && threadIdx.x < THREAD_COUNT; ++threadIdx.x) create_thread(threads[threadIdx.x]);
    body = &call, run_body = [](void* function) { (*(Body*)function)(); };
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) run_block();
    }
}

template <class Type>
Type read_argument(const char*& bytes) {
    Type value;
    memcpy(&value, bytes, sizeof value), bytes += sizeof value;
    return value;
}

template <class... Types>
struct Call {  // a braced list evaluates its elements in order
    Call(void (*kernel)(Types...), Types... arguments) { kernel(arguments...); }
};

// Returns false unless the arguments have the sizes of the kernel's parameters.
template <class... Types>
bool launch_kernel(void (*kernel)(Types...), Dim3 grid, const char* arguments, const long* sizes, int count) {
    const long expected_sizes[] = {sizeof(Types)...};
    if (count != sizeof...(Types) || memcmp(sizes, expected_sizes, sizeof expected_sizes)) return false;
    gridDim = grid;
    run_grid([=] {
        const char* bytes = arguments;
        Call<Types...>{kernel, read_argument<Types>(bytes)...};
    });
    return true;
}
}  // namespace emulator

static int __syncthreads_or(int predicate) {
    emulator::block_barrier.predicate |= predicate;
    emulator::wait_for_threads(emulator::block_barrier, emulator::live_count);
    return emulator::block_barrier.result;
}
static void __syncthreads() { __syncthreads_or(0); }

template <class T> T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
    return emulator::exchange_value(mask, value, threadIdx.x % 32 / width * width + lane);
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int bits) {
    return emulator::exchange_value(mask, value, threadIdx.x % 32 ^ bits);
}
template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
template <class T> T atomicAdd(T* address, T value) { return (*address += value) - value; }
template <class T> void atomicMin(T* address, T value) { *address = min(*address, value); }
static int __ffs(unsigned value) { return __builtin_ffs(value); }
static float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
static float __double2float_ru(double x) { return (float)x < x ? nextafterf(x, INFINITY) : (float)x; }
static float __double2float_rd(double x) { return -__double2float_ru(-x); }

// common.cuh writes these in PTX.
static double widen_float(float value) { return value; }
static float widen_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
static unsigned short round_to_half(float value) { return __builtin_bit_cast(unsigned short, (_Float16)value); }
