// Hunting in one of the cases of answers.hpp, through the library.
#pragma once

#include <stdexcept>

#include "hunt/answers.hpp"
#include "support/build.hpp"
#include "support/process.hpp"
#include "trapline/hunter.hpp"

namespace trapline::testing {

inline std::vector<std::string> command_of(const Case& hunted, std::vector<std::string> flags = {},
                                           const std::string& compiler = {}) {
    // Named here, a change to it makes for a new build.
    flags.insert(flags.end(), {"-include", target_source("hunted.h")});
    return {build(hunted.source, flags, compiler), hunted.name};
}

/// A case that is running.
struct Prey : Process {
    explicit Prey(const std::vector<std::string>& command) : Process(command) {
        if (answer() != "ready") throw std::runtime_error(command.back() + " did not start");
    }
};

/// What one hunt, or several, have brought in.
struct Bag {
    std::vector<Finding> findings;
    std::vector<std::string> notices;  ///< Their codes.
    std::uint64_t samples = 0;
    Coverage coverage;  ///< Of the latest.

    void hunt(Pid pid, Quarry quarry, const HuntOptions& options) {
        hunt(Target{.processes = {pid}}, quarry, options);
    }

    void hunt(const Target& target, Quarry quarry, const HuntOptions& options) {
        Hunter hunter(target, quarry, options);
        while (const Record* record = hunter.next()) {
            if (const auto* finding = std::get_if<Finding>(record)) findings.push_back(*finding);
            if (const auto* notice = std::get_if<Notice>(record)) notices.push_back(notice->code);
            if (const auto* summary = std::get_if<Summary>(record)) {
                samples += summary->samples.value_or(0);
                coverage = summary->coverage.value_or(Coverage{});
            }
        }
    }

    std::size_t count(Finding::Kind kind) const { return std::ranges::count(findings, kind, &Finding::kind); }

    double share(Finding::Kind kind) const {
        double sum = 0;
        for (const Finding& finding : findings) sum += finding.kind == kind ? finding.share : 0;
        return sum;
    }

    /// The finding of that kind between those functions; null if there is none.
    const Finding* find(Finding::Kind kind, const std::string& one, const std::string& other) const {
        const auto has = [](const Hit& hit, const std::string& function) {
            return std::ranges::count(hit.stack, function, &Frame::function) != 0;
        };
        for (const Finding& each : findings)
            if (each.kind == kind && ((has(each.first, one) && has(each.second, other)) ||
                                      (has(each.first, other) && has(each.second, one))))
                return &each;
        return nullptr;
    }
};

}  // namespace trapline::testing
