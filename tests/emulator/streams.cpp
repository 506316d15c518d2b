// Streams and events. Queued work runs only once the host waits for something that depends on it.
//
// That is as late as a GPU may be, so work that lacks a wait runs before what it should follow. Where several
// streams could go on, a seeded draw picks one.

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <random>
#include <vector>

#include "emulator.h"

namespace {

struct Queue;

// The point after a queue's first `position` steps. Without a queue, it has always been reached.
struct Mark {
    std::shared_ptr<Queue> queue;
    uint64_t position = 0;
};

struct Step {
    Mark after;
    std::function<void()> work;
    bool downloads;
};

struct Queue {
    int device;
    std::deque<Step> steps;
    uint64_t queued = 0, done = 0;
    bool busy = false, computes = false;
};

struct Stream : Handle {
    std::shared_ptr<Queue> queue;
};

struct Event : Handle {
    Mark mark;
};

std::mutex books;
std::condition_variable progress;
std::vector<std::weak_ptr<Queue>> all_queues;
thread_local const Queue* running;

bool reached(const Mark& mark) { return !mark.queue || mark.queue->done >= mark.position; }
Mark end_of(const std::shared_ptr<Queue>& queue) { return {queue, queue->queued}; }

std::shared_ptr<Queue> new_queue() {
    auto queue = std::make_shared<Queue>();
    queue->device = emulator_device();
    std::erase_if(all_queues, [](auto& other) { return other.expired(); });
    all_queues.push_back(queue);
    return queue;
}

std::shared_ptr<Queue> queue_of(Handle* stream) {
    if (!is_default(stream)) return static_cast<Stream*>(stream)->queue;
    static std::map<int, std::shared_ptr<Queue>> defaults;
    auto& queue = defaults[emulator_device()];
    return queue ? queue : queue = new_queue();
}

void push(Handle* stream, Step step) {
    auto queue = queue_of(stream);
    queue->steps.push_back(std::move(step));
    queue->queued++;
}

// How far each queue must run for all of `marks` to be reached. `downloads` is set if that takes a download.
std::vector<Mark> needed_for(std::vector<Mark> marks, bool& downloads) {
    std::vector<Mark> needed;
    while (!marks.empty()) {
        Mark mark = marks.back();
        marks.pop_back();
        if (reached(mark)) continue;
        Queue& queue = *mark.queue;
        auto known = needed.begin();
        while (known != needed.end() && known->queue != mark.queue) ++known;
        uint64_t first_waiting = queue.queued - queue.steps.size();
        if (known == needed.end()) known = needed.insert(known, {mark.queue, first_waiting});
        for (; known->position < mark.position; known->position++) {
            const Step& step = queue.steps[known->position - first_waiting];
            downloads |= step.downloads;
            marks.push_back(step.after);
        }
    }
    return needed;
}

// Runs what `marks` depend on, and nothing else. Other threads may be running parts of it.
void wait_for(std::unique_lock<std::mutex>& hold, const std::vector<Mark>& marks, bool whole_stream) {
    static std::mt19937_64 draw(setting("REPSIM_EMULATOR_SEED", 0));
    bool downloads = false;
    std::vector<Mark> needed = needed_for(marks, downloads);
    if (downloads || (whole_stream && !needed.empty())) emulator_count(BLOCKING_CALLS, 1);
    while (std::erase_if(needed, reached), !needed.empty()) {
        std::vector<Queue*> ready;
        for (const Mark& mark : needed) {
            if (!mark.queue->busy && reached(mark.queue->steps.front().after)) ready.push_back(mark.queue.get());
        }
        if (ready.empty()) {
            progress.wait(hold);
            continue;
        }
        Queue& queue = *ready[draw() % ready.size()];
        Step step = std::move(queue.steps.front());
        queue.steps.pop_front();
        queue.busy = true;
        hold.unlock();
        running = &queue;
        if (step.work) step.work();
        running = nullptr;
        hold.lock();
        queue.busy = false;
        queue.done++;
        progress.notify_all();
    }
}

}  // namespace

int running_device() { return running ? running->device : -1; }

EXPORT void emulator_enqueue(Handle* stream, std::function<void()> work, bool downloads) {
    std::lock_guard hold(books);
    if (downloads && queue_of(stream)->computes) emulator_count(SERIAL_DOWNLOADS, 1);
    push(stream, {{}, std::move(work), downloads});
}

void mark_computing(Handle* stream) {
    std::lock_guard hold(books);
    queue_of(stream)->computes = true;
}

bool is_computing(Handle* stream) {
    std::lock_guard hold(books);
    return queue_of(stream)->computes;
}

EXPORT Status cuStreamCreate(Handle** stream, unsigned flags) {
    constexpr unsigned NON_BLOCKING = 1;
    if (!is_current(nullptr)) return INVALID_CONTEXT;
    if (flags != NON_BLOCKING) fault("only streams that do not wait for the default one are emulated");
    emulator_count(SETUP_CALLS, 1);
    std::lock_guard hold(books);
    *stream = new Stream{{emulator_device()}, new_queue()};
    return SUCCESS;
}

EXPORT Status cuStreamSynchronize(Handle* stream) {
    if (!is_current(stream)) return INVALID_CONTEXT;
    std::unique_lock hold(books);
    wait_for(hold, {end_of(queue_of(stream))}, true);
    return SUCCESS;
}

// A GPU finishes a destroyed stream's work in its own time, and nothing could wait for it later.
EXPORT Status cuStreamDestroy_v2(Stream* stream) {
    std::unique_lock hold(books);
    wait_for(hold, {end_of(stream->queue)}, false);
    delete stream;
    return SUCCESS;
}

EXPORT Status cuCtxSynchronize() {
    if (!is_current(nullptr)) return INVALID_CONTEXT;
    std::unique_lock hold(books);
    std::vector<Mark> ends;
    for (auto& known : all_queues) {
        if (auto queue = known.lock(); queue && queue->device == emulator_device()) ends.push_back(end_of(queue));
    }
    wait_for(hold, ends, true);
    return SUCCESS;
}

EXPORT Status cuEventCreate(Event** event, unsigned) {
    if (!is_current(nullptr)) return INVALID_CONTEXT;
    *event = new Event{{emulator_device()}, {}};
    return SUCCESS;
}

EXPORT Status cuEventRecord(Event* event, Handle* stream) {
    if (!event || !is_current(event)) return INVALID_HANDLE;
    if (!is_current(stream)) return INVALID_CONTEXT;
    std::lock_guard hold(books);
    event->mark = end_of(queue_of(stream));
    return SUCCESS;
}

// The stream waits for the event's latest record. A later record changes nothing.
EXPORT Status cuStreamWaitEvent(Handle* stream, Event* event, unsigned) {
    if (!event) return INVALID_HANDLE;
    if (!is_current(stream)) return INVALID_CONTEXT;
    std::lock_guard hold(books);
    push(stream, {event->mark, {}, false});
    return SUCCESS;
}

EXPORT Status cuEventSynchronize(Event* event) {
    if (!is_current(event)) return INVALID_CONTEXT;
    std::unique_lock hold(books);
    wait_for(hold, {event->mark}, false);
    return SUCCESS;
}

EXPORT Status cuEventDestroy_v2(Event* event) {
    std::lock_guard hold(books);
    delete event;
    return SUCCESS;
}
