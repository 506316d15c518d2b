// The driver's memory functions.
//
// An allocation starts as NaN in every float format, and ends within 16 bytes of a page that faults. Another
// such page precedes it, and the slack on both sides is checked when it is freed. Memory that is allocated on a
// stream faults until that stream gets there, and again once the stream has freed it.

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <set>
#include <vector>

#include "emulator.h"

namespace {

constexpr size_t PAGE = 4096;
constexpr unsigned char POISON = 0xff;

// Freed memory stays in its pool, up to the threshold, and is then not free for the device.
struct Pool : Handle {
    uint64_t threshold = 0, reserved = 0, used = 0;

    void trim_to(uint64_t kept) { reserved = std::max(used, std::min(reserved, kept)); }
};

struct Allocation {
    size_t bytes;
    int device;
    unsigned char *pages, *pages_end;
    Pool* pool;
    bool poisoned;
    // The host has freed it, though a stream may not have yet.
    bool released = false;
};

std::mutex books;
std::map<uint64_t, Allocation> allocations;
std::map<const char*, size_t> pinned;
uint64_t used[MOST_DEVICES];
Pool default_pools[MOST_DEVICES] = {{{0}}, {{1}}, {{2}}, {{3}}, {{4}}, {{5}}, {{6}}, {{7}}};
std::set<Pool*> created_pools;

size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

// The allocation that `address` lies in or ends. `books` must be held.
std::pair<const uint64_t, Allocation>* containing(uint64_t address) {
    auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) return nullptr;
    auto& found = *--after;
    return address <= found.first + found.second.bytes ? &found : nullptr;
}

// What the current device's pools hold and no allocation uses. `books` must be held.
uint64_t idle_bytes() {
    uint64_t idle = 0;
    for (const Pool* pool : created_pools) idle += is_current(pool) ? pool->reserved - pool->used : 0;
    return idle;
}

bool is_pinned(const void* start) {
    std::lock_guard hold(books);
    auto after = pinned.upper_bound(static_cast<const char*>(start));
    return after != pinned.begin() && (--after, start < after->first + after->second);
}

// Books the memory, and gives the step that makes it usable.
Status reserve(uint64_t* address, size_t bytes, Pool* pool, std::function<void()>& commit) {
    if (bytes == 0) return INVALID_VALUE;
    std::lock_guard hold(books);
    uint64_t& in_use = used[emulator_device()];
    if (bytes > device_memory() - in_use) return OUT_OF_MEMORY;
    size_t span = round_up(bytes, PAGE);
    void* area = mmap(nullptr, span + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (area == MAP_FAILED) fault("the host has no address space left");
    count_allocation(bytes, in_use += bytes);
    if (pool) pool->reserved = std::max(pool->reserved, pool->used += bytes);
    // The driver takes idle memory from the pools before it refuses an allocation.
    for (Pool* other : created_pools) {
        if (is_current(other) && in_use + idle_bytes() > device_memory()) other->trim_to(0);
    }
    unsigned char* pages = static_cast<unsigned char*>(area) + PAGE;
    bool poisoned = !emulator_skips();
    *address = reinterpret_cast<uint64_t>(pages + span - round_up(bytes, 16));
    allocations[*address] = {bytes, emulator_device(), pages, pages + span, pool, poisoned};
    commit = [=] {
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | (poisoned ? MAP_POPULATE : MAP_NORESERVE);
        if (mmap(pages, span, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED) fault("the host has no memory left");
        if (poisoned) memset(pages, POISON, span);
    };
    return SUCCESS;
}

// Books the memory as free, and gives the step that takes it away. Callers free in destructors, which drop a
// status, so a bad free is a fault.
std::function<void()> release(uint64_t address) {
    std::lock_guard hold(books);
    auto found = allocations.find(address);
    if (found == allocations.end() || found->second.released || found->second.device != emulator_device()) {
        fault("a bad address was freed");
    }
    found->second.released = true;
    used[emulator_device()] -= found->second.bytes;
    if (Pool* pool = found->second.pool) {
        pool->used -= found->second.bytes;
        pool->trim_to(pool->threshold);
    }
    return [address, allocation = found->second] {
        auto* start = reinterpret_cast<unsigned char*>(address);
        auto written = [](unsigned char byte) { return byte != POISON; };
        if (allocation.poisoned && (std::any_of(allocation.pages, start, written) ||
                                    std::any_of(start + allocation.bytes, allocation.pages_end, written))) {
            fault("memory beside an allocation of " + std::to_string(allocation.bytes) + " bytes was written");
        }
        forget_allocation(address);
        std::lock_guard hold(books);
        allocations.erase(address);
        munmap(allocation.pages - PAGE, allocation.pages_end - allocation.pages + 2 * PAGE);
    };
}

Status check_range(uint64_t address, size_t bytes, Handle* stream) {
    return !is_current(stream) ? INVALID_CONTEXT : emulator_holds(address, bytes) ? SUCCESS : INVALID_VALUE;
}

void* at(uint64_t address) { return reinterpret_cast<void*>(address); }

}  // namespace

uint64_t device_memory() { return setting("REPSIM_EMULATOR_MEMORY", uint64_t{2} << 30); }

EXPORT bool emulator_holds(uint64_t address, size_t bytes) {
    std::lock_guard hold(books);
    auto* found = containing(address);
    if (!found || address + bytes > found->first + found->second.bytes) return false;
    if (running_device() >= 0) return found->second.device == running_device();
    return found->second.device == emulator_device() && !found->second.released;
}

uint64_t allocation_start(const void* address) {
    std::lock_guard hold(books);
    auto* found = containing(reinterpret_cast<uint64_t>(address));
    if (!found) fault("traffic was counted outside device memory");
    return found->first;
}

EXPORT Status cuPointerGetAttribute(void* value, int attribute, uint64_t address) {
    enum { CONTEXT = 1, DEVICE_ORDINAL = 9, RANGE_START = 11, RANGE_SIZE = 12 };
    std::lock_guard hold(books);
    auto* found = containing(address);
    if (!found || found->second.released) return INVALID_VALUE;
    auto& [start, allocation] = *found;
    switch (attribute) {
        // A pool's memory belongs to a device, and to none of its contexts.
        case CONTEXT:
            *static_cast<Handle**>(value) = allocation.pool ? nullptr : primary_context(allocation.device);
            break;
        case DEVICE_ORDINAL: *static_cast<int*>(value) = allocation.device; break;
        case RANGE_START: *static_cast<uint64_t*>(value) = start; break;
        case RANGE_SIZE: *static_cast<size_t*>(value) = allocation.bytes; break;
        default: return INVALID_VALUE;
    }
    return SUCCESS;
}

EXPORT Status cuMemGetInfo_v2(size_t* free, size_t* total) {
    if (!is_current(nullptr)) return INVALID_CONTEXT;
    std::lock_guard hold(books);
    *total = device_memory();
    *free = *total - used[emulator_device()] - idle_bytes();
    return SUCCESS;
}

EXPORT Status cuMemAlloc_v2(uint64_t* address, size_t bytes) {
    if (!is_current(nullptr)) return INVALID_CONTEXT;
    std::function<void()> commit;
    if (Status status = reserve(address, bytes, nullptr, commit)) return status;
    commit();
    return SUCCESS;
}

// The driver may wait for work that uses the memory, but does not promise to.
EXPORT Status cuMemFree_v2(uint64_t address) {
    release(address)();
    return SUCCESS;
}

// The start of CUmemPoolProps.
struct PoolProperties {
    int allocation_type, handle_types, location_type, device;
};

EXPORT Status cuMemPoolCreate(Pool** pool, const PoolProperties* properties) {
    constexpr int PINNED = 1, ON_DEVICE = 1;
    if (properties->allocation_type != PINNED || properties->location_type != ON_DEVICE) return INVALID_VALUE;
    emulator_count(SETUP_CALLS, 1);
    std::lock_guard hold(books);
    created_pools.insert(*pool = new Pool{{properties->device}});
    return SUCCESS;
}

EXPORT Status cuMemPoolSetAttribute(Pool* pool, int attribute, const uint64_t* value) {
    constexpr int RELEASE_THRESHOLD = 4;
    std::lock_guard hold(books);
    if (!created_pools.contains(pool) || attribute != RELEASE_THRESHOLD) return INVALID_VALUE;
    pool->threshold = *value;
    return SUCCESS;
}

EXPORT Status cuMemPoolGetAttribute(Pool* pool, int attribute, uint64_t* value) {
    constexpr int RESERVED_NOW = 5, USED_NOW = 7;
    std::lock_guard hold(books);
    if (!created_pools.contains(pool) || (attribute != RESERVED_NOW && attribute != USED_NOW)) return INVALID_VALUE;
    *value = attribute == RESERVED_NOW ? pool->reserved : pool->used;
    return SUCCESS;
}

EXPORT Status cuMemPoolTrimTo(Pool* pool, size_t kept) {
    std::lock_guard hold(books);
    if (!created_pools.contains(pool)) return INVALID_VALUE;
    pool->trim_to(kept);
    return SUCCESS;
}

EXPORT Status cuMemPoolDestroy(Pool* pool) {
    std::lock_guard hold(books);
    if (!created_pools.erase(pool) || pool->used) fault("a pool was destroyed twice, or while in use");
    delete pool;
    return SUCCESS;
}

EXPORT Status cuMemAllocFromPoolAsync(uint64_t* address, size_t bytes, Pool* pool, Handle* stream) {
    if (!is_current(stream)) return INVALID_CONTEXT;
    if (!pool || !is_current(pool)) return INVALID_VALUE;
    std::function<void()> commit;
    if (Status status = reserve(address, bytes, pool, commit)) return status;
    emulator_enqueue(stream, commit);
    return SUCCESS;
}

EXPORT Status cuMemAllocAsync(uint64_t* address, size_t bytes, Handle* stream) {
    if (!is_current(stream)) return INVALID_CONTEXT;
    return cuMemAllocFromPoolAsync(address, bytes, &default_pools[emulator_device()], stream);
}

EXPORT Status cuMemFreeAsync(uint64_t address, Handle* stream) {
    if (!is_current(stream)) fault("memory was freed on another context's stream");
    emulator_enqueue(stream, release(address));
    return SUCCESS;
}

// The memory has a mapping to itself, so that a copy which outlives it faults.
EXPORT Status cuMemHostAlloc(void** start, size_t bytes, unsigned) {
    if (!is_current(nullptr)) return INVALID_CONTEXT;
    *start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (*start == MAP_FAILED) return OUT_OF_MEMORY;
    emulator_count(SETUP_CALLS, 1);
    std::lock_guard hold(books);
    pinned[static_cast<char*>(*start)] = bytes;
    return SUCCESS;
}

EXPORT Status cuMemFreeHost(char* start) {
    std::lock_guard hold(books);
    auto known = pinned.extract(start);
    if (!known) fault("a bad host address was freed");
    // The addresses stay taken, or the next buffer would get them and hide a late copy.
    mmap(start, known.mapped(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
    return SUCCESS;
}

EXPORT Status cuMemsetD8Async(uint64_t address, unsigned char value, size_t bytes, Handle* stream) {
    if (Status status = check_range(address, bytes, stream)) return status;
    // While work is skipped, new memory is zero already.
    if (value || !emulator_skips()) emulator_enqueue(stream, [=] { memset(at(address), value, bytes); });
    return SUCCESS;
}

// Pinned memory is read when the stream gets there. Other memory is staged before the call returns.
EXPORT Status cuMemcpyHtoDAsync_v2(uint64_t to, const char* from, size_t bytes, Handle* stream) {
    if (Status status = check_range(to, bytes, stream)) return status;
    emulator_count(UPLOADED_BYTES, bytes);
    emulator_count(PAGEABLE_UPLOADS, !is_pinned(from));
    // While work is skipped, layers need not arrive, and they are uploaded on streams without kernels. Uploads on the
    // kernels' stream must still happen: they bring lists of addresses, which the counts need.
    if (emulator_skips() && !is_computing(stream)) return SUCCESS;
    if (is_pinned(from)) {
        emulator_enqueue(stream, [=] { memcpy(at(to), from, bytes); });
    } else {
        emulator_enqueue(stream, [=, staged = std::vector(from, from + bytes)] { memcpy(at(to), staged.data(), bytes); });
    }
    return SUCCESS;
}

EXPORT Status cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, Handle* stream) {
    if (Status status = check_range(to, bytes, stream)) return status;
    if (!emulator_holds(from, bytes)) return INVALID_VALUE;
    if (!emulator_skips()) emulator_enqueue(stream, [=] { memcpy(at(to), at(from), bytes); });
    return SUCCESS;
}

// A copy to memory that is not pinned is over when the call returns.
EXPORT Status cuMemcpyDtoHAsync_v2(void* to, uint64_t from, size_t bytes, Handle* stream) {
    if (Status status = check_range(from, bytes, stream)) return status;
    emulator_count(DOWNLOADED_BYTES, bytes);
    emulator_enqueue(stream, [=] { memcpy(to, at(from), bytes); }, true);
    return is_pinned(to) ? SUCCESS : cuStreamSynchronize(stream);
}

// The functions below serve device buffers that a caller brings.

EXPORT Status cuMemsetD8_v2(uint64_t address, unsigned char value, size_t bytes) {
    return cuMemsetD8Async(address, value, bytes, nullptr);
}

EXPORT Status cuMemcpyHtoD_v2(uint64_t to, const char* from, size_t bytes) {
    return cuMemcpyHtoDAsync_v2(to, from, bytes, nullptr);
}

// This copy is over when the call returns, even if the memory is pinned.
EXPORT Status cuMemcpyDtoH_v2(void* to, uint64_t from, size_t bytes) {
    if (Status status = cuMemcpyDtoHAsync_v2(to, from, bytes, nullptr)) return status;
    return cuStreamSynchronize(nullptr);
}
