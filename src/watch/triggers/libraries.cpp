#include "watch/triggers/libraries.hpp"

#include "debuginfo/modules/module.hpp"

namespace trapline::watch {
namespace {

using Modules = std::vector<debuginfo::LoadedModule>;

struct LibrariesState final : control::ProcessData {
    Modules loaded;
    Modules permanent;  ///< Those that are never unloaded.
    BreakpointSet at_loader;

    std::shared_ptr<ProcessData> forked(control::Process& /*child*/, Tid /*creator*/) const override {
        const auto copy = std::make_shared<LibrariesState>();
        copy->loaded = loaded;
        copy->permanent = permanent;
        return copy;
    }

    /// Is `address` in no module that can be unloaded?
    bool stays(Address address) const {
        // Nothing tells which module a thread-local variable is of.
        if (address == 0) return permanent.size() == loaded.size();
        const auto has_it = [&](const debuginfo::LoadedModule& each) { return each.range.contains(address); };
        return std::ranges::any_of(permanent, has_it) || std::ranges::none_of(loaded, has_it);
    }
};

/// Libraries that come later are listed after the dynamic linker, and some of the first ones may be too.
Modules up_to_linker(const Modules& modules) {
    const auto linker = std::ranges::find_if(modules, [](const debuginfo::LoadedModule& each) {
        return debuginfo::is_dynamic_linker(*each.module);
    });
    return {modules.begin(), linker == modules.end() ? linker : linker + 1};
}

void look_up_afresh(const Request& request, control::Process& process) {
    WatchSet& watches = WatchSet::of(process);
    Names fresh{.loader = watches.names().loader};
    fresh.look_up(request, process.space);
    for (std::size_t watch = 0; watch < watches.names().specs.size(); ++watch) {
        const auto& before = watches.names().specs[watch];
        if (before && (!fresh.specs[watch] || anchor_of(*fresh.specs[watch]) != anchor_of(*before)))
            watches.remove_watch(watch);
    }
    watches.names() = std::move(fresh);
}

}  // namespace

control::Needs Libraries::needs(control::Process& /*process*/) {
    return {.lifecycle = request_.pending};
}

void Libraries::on_start(const control::Paused& paused) {
    const Names& names = WatchSet::of(paused.process()).names();
    if (names.loader && names.looked_up()) update_names(paused);
}

void Libraries::on_names(const control::Paused& paused) {
    std::set<Address> addresses;
    if (const auto& loader = WatchSet::of(paused.process()).names().loader)
        addresses = {loader->stop_address()};
    paused.process().state<LibrariesState>().at_loader.keep_at(paused, addresses, log_);
}

bool Libraries::have_changed(control::Process& process, const trace::Stop& stop) {
    const auto& loader = WatchSet::of(process).names().loader;
    return stop.kind == trace::Stop::Kind::breakpoint && loader && stop.address == loader->stop_address() &&
           loader->is_consistent(trace::Tracee(stop.tid));
}

void Libraries::update_names(const control::Paused& paused) {
    control::Process& process = paused.process();
    auto& state = process.state<LibrariesState>();
    process.space.refresh();
    const Modules before = std::exchange(state.loaded, process.space.modules());
    const auto has_gone = [&](const auto& each) { return std::ranges::count(state.loaded, each) == 0; };
    if (before.empty()) state.permanent = request_.launches() ? state.loaded : up_to_linker(state.loaded);
    if (std::ranges::any_of(before, has_gone)) look_up_afresh(request_, process);

    Names& names = WatchSet::of(process).names();
    for (const Error& error : names.look_up(request_, process.space))
        if (error.kind() != Error::Kind::not_found) log_.warn_of_gap("lookup-failed", error.what());
    if (names.is_complete(request_) &&
        std::ranges::all_of(names.anchors(), [&](Address address) { return state.stays(address); }))
        names.loader.reset();
}

}  // namespace trapline::watch
