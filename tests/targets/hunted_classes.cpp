// Races, and their absence, in C++. tests/hunt/answers.hpp has the answers.
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "hunted.h"

namespace shop {

class Cache {
public:
    // The count was forgotten when the lock was added.
    OUTLINED long find_and_count(unsigned key) {
        ++lookups_;
        return find(key);
    }

    OUTLINED long find(unsigned key) {
        const std::lock_guard<std::mutex> lock(mutex_);
        if (prices_.size() > 50) prices_.clear();
        return ++prices_[key];
    }

    OUTLINED void restock(unsigned shelf) { stock_[shelf] += 2; }
    OUTLINED void beat() {
        pulse_.store(pulse_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    }

private:
    std::mutex mutex_;
    std::map<unsigned, long> prices_;
    long lookups_ = 0;
    std::vector<int> stock_ = std::vector<int>(4);
    std::atomic<long> pulse_{0};
};

struct Order {
    static long next_id;
    OUTLINED Order() : id(next_id++) {}
    long id;
};
long Order::next_id;

}  // namespace shop

static const auto cache = std::make_shared<shop::Cache>();

static const hunted_case cases[] = {
    {"member", [](long) { cache->find_and_count(think(300) % 64); }, 2},
    {"vector_element", [](long) { cache->restock(think(2000) % 4); }, 2},
    {"static_member", [](long) { think(20000), shop::Order(); }, 2},
    {"locked_map", [](long) { cache->find(think(100) % 64); }, 2},
    {"relaxed_member", [](long) { cache->beat(); }, 2},
    {"shared_pointer", [](long) { std::shared_ptr<shop::Cache>(cache)->beat(); }, 2},
};

int main(int, char** argv) {
    return RUN_CASE(cases, argv[1]);
}
