// Runs a grid with one fiber per thread.
//
// Each warp runs as far as it can before the next starts, and each lane as far as it can before the next.
// That is as uneven as a GPU may be, so a missing barrier shows in one of the two orders.

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <mutex>
#include <vector>

#include "emulator.h"

#ifndef __x86_64__
#error "the emulator's context switch is written for x86-64"
#endif

// Saves the callee-saved registers and the stack pointer, and goes on from another such record. ucontext
// would make a system call each time. Lanes stop at the same place, so the processor predicts the return.
extern "C" void switch_stack(void** save, void* resume);
asm(R"(
    .text
    .hidden switch_stack
    .globl switch_stack
switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
)");

Dim threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr size_t PAGE = 4096, STACK_BYTES = 16 * PAGE;

enum class State { Fresh, AtWarp, AtBlock, Done };

// Where a thread has stopped.
struct Stop {
    State state;
    int line;
};

struct Fiber {
    Stop stop;
    char* stack;
    void* resume;
};

std::mutex one_launch;
std::vector<Fiber> fibers;
std::vector<char*> spare_stacks;
void* scheduler;
const std::string* kernel_name;
const std::function<void()>* kernel_body;
uint64_t brought[32], gathered[32];
// The running warp's first thread, how many of its lanes have stopped in this round, and where.
unsigned warp_start, stopped;
Stop warp_stop;

bool reverse;

void read_order() {
    const char* value = getenv("REPSIM_EMULATOR_ORDER");
    std::string order = value ? value : "forward";
    if (order != "forward" && order != "reverse") fault("REPSIM_EMULATOR_ORDER must be forward or reverse");
    reverse = order == "reverse";
}

unsigned nth(unsigned k, unsigned count) { return reverse ? count - 1 - k : k; }

char* take_stack() {
    if (spare_stacks.empty()) {
        void* area = mmap(nullptr, PAGE + STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (area == MAP_FAILED || mprotect(area, PAGE, PROT_NONE)) fault("no memory for a fiber's stack");
        // Staggered tops keep the fibers' frames out of each other's cache sets.
        static size_t made = 0;
        return static_cast<char*>(area) + PAGE + STACK_BYTES - made++ % 16 * 256;
    }
    char* top = spare_stacks.back();
    spare_stacks.pop_back();
    return top;
}

[[gnu::noinline]] void diverge(Stop first, Stop other) {
    fault(*kernel_name + ": threads diverge at a barrier or shuffle, on lines " + std::to_string(first.line) +
          " and " + std::to_string(other.line));
}

void require_same(Stop first, Stop other) {
    if (first.state != other.state || first.line != other.line) diverge(first, other);
}

// The lane whose turn it is becomes the current thread.
Fiber& take_turn() {
    threadIdx.x = warp_start + nth(stopped, 32);
    return fibers[threadIdx.x];
}

// Records where the current thread has stopped, and gives the next lane, if the round has one.
Fiber* pass_on(Stop stop) {
    fibers[threadIdx.x].stop = stop;
    if (stopped == 0) warp_stop = stop;
    require_same(warp_stop, stop);
    return ++stopped < 32 ? &take_turn() : nullptr;
}

// A thread that ends without stopping leaves its stack to the next, with no switch.
void fiber_main() {
    char* stack = fibers[threadIdx.x].stack;
    Fiber* next;
    do {
        fibers[threadIdx.x].stack = stack;
        (*kernel_body)();
        next = pass_on({State::Done, 0});
    } while (next && next->stop.state == State::Fresh);
    spare_stacks.push_back(stack);
    void* ended;
    switch_stack(&ended, next ? next->resume : scheduler);
}

void* resumption(Fiber& fiber) {
    if (fiber.stop.state != State::Fresh) return fiber.resume;
    // From the top down: a return address that is never used, the entry, and six registers.
    fiber.stack = take_stack();
    void** top = reinterpret_cast<void**>(fiber.stack);
    top[-1] = nullptr;
    top[-2] = reinterpret_cast<void*>(fiber_main);
    return top - 8;
}

void suspend(State state, int line) {
    Fiber& current = fibers[threadIdx.x];
    Fiber* next = pass_on({state, line});
    switch_stack(&current.resume, next ? resumption(*next) : scheduler);
}

void run_block() {
    fibers.assign(blockDim.x, Fiber{{State::Fresh, 0}, nullptr, nullptr});
    do {
        for (unsigned warp = 0; warp < blockDim.x / 32; warp++) {
            warp_start = 32 * nth(warp, blockDim.x / 32);
            do {
                stopped = 0;
                switch_stack(&scheduler, resumption(take_turn()));
                memcpy(gathered, brought, sizeof gathered);
            } while (warp_stop.state == State::AtWarp);
        }
        for (unsigned thread = 32; thread < blockDim.x; thread += 32) require_same(fibers[0].stop, fibers[thread].stop);
    } while (warp_stop.state == State::AtBlock);
}

}  // namespace

const uint64_t* meet_warp(unsigned mask, uint64_t value, int line) {
    if (mask != 0xffffffff) fault(*kernel_name + ": only whole warps are emulated");
    brought[threadIdx.x % 32] = value;
    suspend(State::AtWarp, line);
    return gathered;
}

void meet_block(int line) { suspend(State::AtBlock, line); }

void run_grid(const std::string& name, Dim grid, Dim block, const std::function<void()>& body) {
    if (block.x % 32 || block.y != 1 || block.z != 1) fault(name + ": only rows of whole warps are emulated");
    std::lock_guard<std::mutex> hold(one_launch);
    read_order();
    kernel_name = &name;
    kernel_body = &body;
    gridDim = grid;
    blockDim = block;
    for (unsigned z = 0; z < grid.z; z++) {
        for (unsigned y = 0; y < grid.y; y++) {
            for (unsigned x = 0; x < grid.x; x++) {
                blockIdx = {nth(x, grid.x), nth(y, grid.y), nth(z, grid.z)};
                run_block();
            }
        }
    }
}
