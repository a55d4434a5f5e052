#include "why/search.hpp"

#include <fmt/format.h>

namespace trapline::why {

Search::Search(Command& command, const Symptom& symptom, bool with_checkpoints)
    : command_(command),
      symptom_(symptom),
      program_(*symptom.program),
      timeline_(command, symptom.subject, symptom.moment, with_checkpoints),
      chain_(timeline_, windows_, slicer_, evidence_, program_,
             [this](const Link& link) {
                 command_.log.slow_work(fmt::format("going back: in {}, after {} runs",
                                                    describe_code(program_, link.at->ip(), true),
                                                    command_.runs));
             }),
      text_(describe_symptom(symptom)) {}

void Search::run() {
    try {
        const StartingPoint start = StartFinder(symptom_, timeline_, windows_, slicer_, evidence_).find();
        text_ = start.text;
        chain_.follow(start);
        chain_.conclude();
    } catch (const TooFrequent&) {
        // Nothing is blamed.
    }
}

Cause Search::cause_of(const Link& link) {
    Cause cause = link.cause;

    cause.hit.stack =
        program_.stacks.name(program_.space, link.is_earlier ? frames_from_allocator(program_, link.at.step())
                                                             : link.at->frames());
    if (cause.hit.path.empty() && cause.hit.size != 0) {
        const auto owner = owner_of(link.at.step(), cause.hit.address);
        cause.hit.path = owner ? "a local of " + describe_code(program_, owner->pc, false)
                               : fmt::format("{:#x}", cause.hit.address);
    }
    // The ids of a rerun mean nothing to the user.
    const bool is_symptoms_thread = link.at.window->begin.thread == symptom_.moment.thread;
    std::tie(cause.hit.pid, cause.hit.tid) =
        command_.recorded.ids[is_symptoms_thread ? symptom_.subject.descent : link.at.window->begin.thread];
    return cause;
}

bool Search::tell(Explanation& explanation) {
    explanation.symptom = text_;
    explanation.stack = symptom_.stack;
    const std::vector<const Link*> path = chain_.path();
    for (const Link* link : path)
        if (!link->is_spill || link->cause.blamed) explanation.causes.push_back(cause_of(*link));
    const Link* word = nullptr;
    for (const Link* link : path)
        if ((!link->bytes.empty() || link->cause.hit.block) && (!link->is_spill || link->cause.blamed))
            word = link;
    if (word != nullptr && command_.recorded.pins.layout == 0) {
        explanation.watch_arguments = {
            fmt::format("{:#x}/{}", word->bytes.begin, std::max<std::uint64_t>(word->bytes.size(), 1)),
            "--no-aslr", "--last", "20"};
        if (word->cause.hit.block) explanation.watch_arguments.emplace_back("--heap");
        if (symptom_.subject.execs > 1) explanation.watch_arguments.emplace_back("--pending");
    }
    return chain_.culprit() != nullptr;
}

Pid Search::stop_at_culprit() {
    const Link& culprit = *chain_.culprit();
    const bool has_run =
        culprit.at.index + 1 < culprit.at.window->steps.size() && culprit.cause.hit.access == Access::write;
    Rerun& rerun = timeline_.visit_from_start(culprit.at.moment().after(has_run ? 1 : 0));
    const Pid pid = rerun.process().pid;
    rerun.execution().release({pid}, true);
    rerun.execution().release(rerun.execution().processes(), false);
    return pid;
}

}  // namespace trapline::why
