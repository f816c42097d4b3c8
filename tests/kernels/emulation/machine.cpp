// Runs a kernel's threads as fibres, one at a time. The schedule is the least kind that CUDA allows: a thread runs
// until it must wait, a warp until the block's next barrier, and lanes, warps and blocks take their turns in an
// order that keeps changing. So a missing barrier makes some thread read too early or too late, and what it reads
// too early is poison. Threads that cannot all meet where they wait fail the launch.
//
// This file is built without the sanitizers, which would take a switch of fibres for a fault.
#include <cuda_runtime.h>
#include <ucontext.h>

#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <string>
#include <vector>

dim3 threadIdx, blockIdx, blockDim;

extern "C" void __asan_unpoison_memory_region(const volatile void*, size_t);

namespace emulation {
namespace {

constexpr unsigned kWarp = 32;
constexpr size_t kStack = 128 << 10;

// swapcontext makes a system call each time, so contexts only start the fibres.
using Place = void* [5];
[[noreturn]] __attribute__((noinline)) void jump(Place to) { __builtin_longjmp(to, 1); }
__attribute__((noipa)) void switch_to(Place to, Place from) {
    if (!__builtin_setjmp(from)) jump(to);
}

enum class State { kAtWarp, kAtBlock, kDone };

struct Fibre {
    std::unique_ptr<char[]> stack{new char[kStack]};
    Place place;
    bool started = false;
    State state;
    Site site;
    unsigned mask;
    uint32_t offer;

    ~Fibre() { __asan_unpoison_memory_region(stack.get(), kStack); }
};

std::mutex machine;
std::vector<std::unique_ptr<Fibre>> fibres;
Place scheduler;
const std::function<void()>* kernel;
uint32_t offers[1024];
std::map<const void*, std::unique_ptr<void, void (*)(void*)>> shared;
std::minstd_rand generator;
std::string removed_barrier;
thread_local std::string failure;

std::string name_of(Site site) { return std::string(basename(site.file)) + ":" + std::to_string(site.line); }

void wait(State state, Site site, unsigned mask = ~0u, uint32_t offer = 0) {
    Fibre& fibre = *fibres[threadIdx.x];
    fibre.state = state, fibre.site = site, fibre.mask = mask, fibre.offer = offer;
    switch_to(scheduler, fibre.place);
}

void serve() {
    for (;;) {
        (*kernel)();
        wait(State::kDone, {"its end", 0});
    }
}

__attribute__((noipa)) void start(Fibre& fibre) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fibre.stack.get(), 0, kStack};
    makecontext(&context, serve, 0);
    fibre.started = true;
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// Calls visit(i) once for each i below `count`, from a random one in random steps.
template <class Visit>
void in_some_order(unsigned count, const Visit& visit) {
    uint64_t at = generator() % count, step = generator() % count;
    while (std::gcd<uint64_t>(step, count) != 1) ++step;
    for (unsigned i = 0; i < count && failure.empty(); ++i, at = (at + step) % count) visit(unsigned(at));
}

// Whether these threads all wait at one place.
bool have_met(unsigned first, unsigned count) {
    const Fibre& a = *fibres[first];
    for (unsigned thread = first; thread < first + count && failure.empty(); ++thread) {
        const Fibre& b = *fibres[thread];
        if (b.mask != ~0u) failure = "the mask at " + name_of(b.site) + " does not name the whole warp";
        if (a.state != b.state || a.site.line != b.site.line || (a.site.file != b.site.file && strcmp(a.site.file, b.site.file))) {
            failure = "threads have diverged: one is at " + name_of(a.site) + " and another at " + name_of(b.site);
        }
    }
    return failure.empty();
}

void run_warp(unsigned warp) {
    unsigned first = warp * kWarp;
    for (;;) {
        in_some_order(kWarp, [&](unsigned lane) {
            Fibre& fibre = *fibres[threadIdx.x = first + lane];
            if (fibre.started) switch_to(fibre.place, scheduler);
            else start(fibre);
        });
        if (!have_met(first, kWarp) || fibres[first]->state != State::kAtWarp) return;
        for (unsigned thread = first; thread < first + kWarp; ++thread) offers[thread] = fibres[thread]->offer;
    }
}

void run_block(unsigned block) {
    blockIdx.x = block;
    shared.clear();
    do in_some_order(blockDim.x / kWarp, run_warp);
    while (have_met(0, blockDim.x) && fibres[0]->state != State::kDone);
}

bool is_removed(Site site) { return !removed_barrier.empty() && removed_barrier == name_of(site); }

}  // namespace

cudaError_t run(const cudaLaunchConfig_t& config, const std::function<void()>& body) {
    std::lock_guard<std::mutex> lock(machine);
    unsigned blocks = config.gridDim.x, threads = config.blockDim.x;
    failure = blocks && blocks < 1u << 31 && threads && threads <= 1024 && threads % kWarp == 0 ? "" : "invalid launch";
    if (!failure.empty()) return cudaErrorLaunchFailure;
    // For tests of the tests: the barrier at this "file:line" does nothing.
    const char* removed = std::getenv("SPLAT_REMOVED_BARRIER");
    removed_barrier = removed ? removed : "";
    while (fibres.size() < threads) fibres.push_back(std::make_unique<Fibre>());
    kernel = &body;
    blockDim = config.blockDim;
    in_some_order(blocks, run_block);
    if (failure.empty()) return cudaSuccess;
    fibres.clear();
    return cudaErrorLaunchFailure;
}

void block_barrier(Site site) {
    if (!is_removed(site)) wait(State::kAtBlock, site);
}

void warp_barrier(Site site) {
    if (!is_removed(site)) wait(State::kAtWarp, site);
}

const uint32_t* exchange(Site site, unsigned mask, uint32_t offer) {
    wait(State::kAtWarp, site, mask, offer);
    return offers + threadIdx.x / kWarp * kWarp;
}

// On the heap, where AddressSanitizer fences it. Its floats start as NaN and its integers as -1.
void* shared_memory(const void* tag, size_t bytes) {
    auto& memory = shared.try_emplace(tag, nullptr, std::free).first->second;
    if (!memory) memory.reset(std::memset(std::malloc(bytes), 0xff, bytes));
    return memory.get();
}

}  // namespace emulation

const char* cudaGetErrorString(cudaError_t) { return emulation::failure.c_str(); }
