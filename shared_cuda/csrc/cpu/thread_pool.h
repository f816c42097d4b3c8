// Threads for builds without OpenMP. They are started once, and sleep between loops so as not to fight torch's.
#pragma once

#include <functional>

namespace splat {

// Calls work(0) on this thread, and offers work(1) to work(threads - 1) to the pool for as long as that takes.
// So work(0) must be able to do everything alone. Returns when all calls have ended. `work` must not throw.
void share_with_pool(int threads, const std::function<void(int)>& work);

}  // namespace splat
