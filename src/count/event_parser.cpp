#include "count/event_parser.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/text.hpp"
#include "count/generic_events.hpp"
#include "count/libpfm.hpp"
#include "count/locate.hpp"
#include "count/modifiers.hpp"
#include "count/pmu.hpp"
#include "count/tracepoints.hpp"

namespace trapline::count {
namespace {

constexpr std::array<std::pair<std::string_view, Time>, 3> time_events{
    {{"duration_time", Time::elapsed}, {"user_time", Time::user}, {"system_time", Time::system}}};

std::filesystem::path devices_in(const EventFolders& folders) {
    return folders.devices.empty() ? pmu_devices : folders.devices;
}

/// The events that need no file and no library to be known. Returns false for any other.
bool describe_built_in(std::string_view name, EventInfo& event) {
    if (name.starts_with("mem:")) {
        event.attributes.type = PERF_TYPE_BREAKPOINT;
        describe_memory(name, event);
        return true;
    }
    if (const auto code = find_generic_event(name)) {
        event.attributes.type = code->type;
        event.attributes.config = code->config;
        return true;
    }
    for (const auto& [known, time] : time_events)
        if (name == known) event.time = time;
    if (event.time) event.unit = "ns";
    return event.time.has_value();
}

/// libpfm4 has unit masks and modifiers that look like perf's modifiers, as in `L2_LINES_IN:S`. So it gets
/// the whole name first, unless the letters mean the same to both.
bool describe_with_libpfm(const ModifiedName& parts, EventInfo& event, NearestNames& nearest) {
    if (parts.modifiers.find_first_not_of("uk") != std::string_view::npos) {
        try {
            NearestNames unused({});
            if (encode_with_libpfm(event.name, event.attributes, unused)) return true;
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the letters are perf's, then.
        }
    }
    if (!encode_with_libpfm(std::string(parts.name), event.attributes, nearest)) return false;
    apply_modifiers(parts.modifiers, event);
    return true;
}

std::vector<EventInfo> parse_pmu_event(std::string_view text, const EventFolders& folders) {
    const auto open = text.find('/');
    const auto close = text.find('/', open + 1);
    if (close == std::string_view::npos)
        throw Error(Error::Kind::usage, fmt::format("the event '{}' lacks its second slash", printable(text)),
                    "write PMU/TERMS/, as in msr/tsc/");
    const auto modifiers = text.substr(close + 1);
    return describe_pmu_events(devices_in(folders), text.substr(0, open),
                               text.substr(open + 1, close - open - 1),
                               modifiers.substr(modifiers.starts_with(':') ? 1 : 0));
}

/// An event of sysfs without its PMU, such as `tsc`.
std::vector<EventInfo> parse_named_pmu_event(std::string_view text, const EventFolders& folders,
                                             NearestNames& nearest) {
    const auto [name, modifiers] = split_modifiers(text);
    std::vector<EventInfo> events;
    for (const std::string& pmu : pmus_with_event(devices_in(folders), name, nearest))
        events.push_back(describe_pmu_events(devices_in(folders), pmu, name, modifiers).front());
    if (events.size() == 1) events.front().name = text;
    return events;
}

Error no_such_event(std::string_view name, NearestNames& nearest) {
    suggest_generic_events(nearest);
    for (const auto& each : time_events) nearest.consider(each.first);
    const auto suggestion = nearest.suggestion();
    return {Error::Kind::usage, fmt::format("there is no event '{}'", printable(name)),
            suggestion.empty() ? "give a name such as instructions or page-faults, a raw code such as r01c2, "
                                 "PMU/TERMS/, a tracepoint or mem:SPEC"
                               : suggestion};
}

Error malformed_list(std::string_view list, std::string_view why) {
    return {Error::Kind::usage, fmt::format("the list of events '{}' {}", printable(list), why),
            "write a,b for separate events and {a,b} for a group"};
}

std::string_view without_blanks(std::string_view text) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\n"), text.size()));
    return text.substr(0, text.find_last_not_of(" \t\n") + 1);
}

/// Splits `text`, a part of `list`, at the commas that are outside all brackets and outside a PMU's terms.
/// A SPEC may name a template, and its slash comes before a length.
std::vector<std::string_view> list_items(std::string_view text, std::string_view list) {
    std::vector<std::string_view> items;
    std::string closers;
    std::size_t item_start = 0;
    std::size_t event_start = 0;
    for (std::size_t at = 0; at <= text.size(); ++at) {
        const char next = at < text.size() ? text[at] : ',';
        if (next == '/' && !without_blanks(text.substr(event_start)).starts_with("mem:")) {
            if (const auto close = text.find('/', at + 1); close != std::string_view::npos) at = close;
        } else if (const auto kind = std::string_view("{([<").find(next); kind != std::string_view::npos) {
            closers += "})]>"[kind];
        } else if (next == '}' || next == ')' || next == ']') {
            while (closers.ends_with('>')) closers.pop_back();  // Those were comparisons or shifts.
            if (!closers.ends_with(next)) throw malformed_list(list, "has brackets that do not match");
            closers.pop_back();
        } else if (next == '>' && closers.ends_with('>')) {
            closers.pop_back();
        } else if (next == ',' && closers.empty()) {
            items.push_back(without_blanks(text.substr(item_start, at - item_start)));
            if (items.back().empty()) throw malformed_list(list, "has an empty entry");
            item_start = at + 1;
        }
        if ((next == ',' || next == '{') && (closers.empty() || closers == "}")) event_start = at + 1;
    }
    if (!closers.empty()) throw malformed_list(list, "has brackets that do not match");
    return items;
}

/// Where the brace is, if `item` is a group: `{a,b}`, or `name{a,b}`, whose name has no effect.
std::optional<std::size_t> group_start(std::string_view item) {
    const auto brace = std::ranges::find_if_not(item, is_name_letter);
    return brace != item.end() && *brace == '{' ? std::optional<std::size_t>(brace - item.begin())
                                                : std::nullopt;
}

}  // namespace

std::vector<EventInfo> parse_event(std::string_view text, const EventFolders& folders) {
    if (!text.starts_with("mem:") && text.find('/') != std::string_view::npos)
        return parse_pmu_event(text, folders);
    const ModifiedName parts = split_modifiers(text);
    EventInfo event{.name = std::string(text)};
    if (describe_built_in(parts.name, event)) {
        apply_modifiers(parts.modifiers, event);
        return {event};
    }
    const auto colon = text.find(':');
    const bool starts_as_built_in =
        colon != std::string_view::npos && find_generic_event(text.substr(0, colon));
    NearestNames nearest(parts.name);
    try {
        if (describe_with_libpfm(parts, event, nearest)) return {event};
    } catch (const Error&) {
        if (!starts_as_built_in) throw;
    }
    if (starts_as_built_in) check_modifiers(text.substr(colon + 1), text);
    if (is_tracepoint_name(parts.name))
        return describe_tracepoints(folders.tracefs.empty() ? tracefs_folder() : folders.tracefs, parts.name,
                                    parts.modifiers);
    auto events = parse_named_pmu_event(text, folders, nearest);
    if (events.empty()) throw no_such_event(parts.name, nearest);
    return events;
}

std::vector<std::vector<Event>> parse_event_list(std::string_view list, std::string_view modifiers,
                                                 const EventFolders& folders) {
    std::vector<std::vector<Event>> groups;
    for (const auto item : list_items(list, list)) {
        const auto start = group_start(item);
        if (!start) {
            for (EventInfo& event : parse_event(add_modifiers(item, modifiers), folders))
                groups.push_back({std::move(event).to_event()});
            continue;
        }
        const auto end = item.rfind('}');
        auto of_group = item.substr(end + 1);
        if (!of_group.empty() && !of_group.starts_with(':'))
            throw malformed_list(list, "lacks a comma after a group");
        of_group.remove_prefix(of_group.empty() ? 0 : 1);
        // `{mem:a,mem:b}:rw` gives each member that access.
        const bool is_access = of_group.find_first_of("rwx") == 0;
        const auto access = is_access ? of_group.substr(0, of_group.find(':')) : std::string_view();
        if (is_access) of_group.remove_prefix(std::min(access.size() + 1, of_group.size()));
        check_modifiers(of_group, item);
        auto& group = groups.emplace_back();
        for (const auto member : list_items(item.substr(*start + 1, end - *start - 1), list)) {
            if (group_start(member)) throw malformed_list(list, "has a group inside a group");
            const auto text = fmt::format("{}{}{}", member, is_access ? ":" : "", access);
            for (EventInfo& event :
                 parse_event(add_modifiers(add_modifiers(text, of_group), modifiers), folders))
                group.push_back(std::move(event).to_event());
        }
    }
    return groups;
}

}  // namespace trapline::count
