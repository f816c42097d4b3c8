#include "thread_pool.h"

#include <pthread.h>

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>

namespace splat {
namespace {

class ThreadPool {
public:
    void run(int threads, const std::function<void(int)>& work) {
        std::unique_lock turn(one_caller, std::try_to_lock);
        if (!turn) return work(0);  // Another thread, such as the viewer's, has the pool.
        std::unique_lock lock(mutex);
        for (; workers < threads - 1; ++workers) std::thread(&ThreadPool::serve, this, workers + 1).detach();
        offered = &work;
        wanted = threads;
        ++loop;
        lock.unlock();
        work_offered.notify_all();
        work(0);
        lock.lock();
        wanted = 0;  // Workers that have not woken yet are not waited for.
        all_idle.wait(lock, [&] { return busy == 0; });
    }

private:
    void serve(int number) {
        std::unique_lock lock(mutex);
        for (uint64_t served = 0;;) {
            work_offered.wait(lock, [&] { return loop != served && number < wanted; });
            served = loop;
            ++busy;
            lock.unlock();
            (*offered)(number);
            lock.lock();
            if (--busy == 0) all_idle.notify_one();
        }
    }

    std::mutex one_caller, mutex;
    std::condition_variable work_offered, all_idle;
    const std::function<void(int)>* offered = nullptr;
    uint64_t loop = 0;
    int workers = 0, wanted = 0, busy = 0;
};

// Never destroyed, as its workers sleep until the process ends. A forked child has none of them, and starts anew.
ThreadPool* pool = [] {
    pthread_atfork(nullptr, nullptr, [] { pool = new ThreadPool; });
    return new ThreadPool;
}();

}  // namespace

void share_with_pool(int threads, const std::function<void(int)>& work) { pool->run(threads, work); }

}  // namespace splat
