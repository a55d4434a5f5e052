#pragma once

#include <cstddef>
#include <map>
#include <vector>

namespace trapline::report {

/// Numbers keys from 0, in the order in which they first come.
template <typename Key>
class Numbering {
public:
    std::size_t operator()(const Key& key) {
        const auto [entry, is_new] = numbers_.try_emplace(key, keys_.size());
        if (is_new) keys_.push_back(key);
        return entry->second;
    }

    const std::vector<Key>& keys() const noexcept { return keys_; }

private:
    std::map<Key, std::size_t> numbers_;
    std::vector<Key> keys_;
};

}  // namespace trapline::report
