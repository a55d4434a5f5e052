// Following the values of a symptom back, from write to write, until one is to blame.
#pragma once

#include <deque>

#include "why/starting_point.hpp"

namespace trapline::why {

/// One write on the way of a value; or the read or the free at which the way ends.
struct Link {
    Position at;
    Cause cause;                       ///< Without its stack.
    std::optional<std::size_t> newer;  ///< The link that the value went on to.
    Range bytes;
    bool is_earlier = false;  ///< It does not touch the bytes: see `Judgement::earlier`.

    /// It only keeps a register or an argument for a while, or is the allocator's own.
    bool is_spill = false;
    bool is_to_pointer = false;  ///< The bytes are known to be a variable or a member that is a pointer.
    bool is_source = false;      ///< The value as a whole first came to be here.
    bool is_data = false;        ///< A routine for memory or strings, or the kernel, wrote it.
    bool is_within_bounds = false;
    std::uint64_t change = 0;  ///< How far it moved the value, as a number.
    std::uint64_t value = 0;
    Use use = Use::pointer;
    /// The instruction that made the value which was written, if it was not copied from memory.
    std::optional<Position> maker;
    bool is_computed = false;  ///< `maker` worked it out from other values.
};

/// How far apart two numbers of `size` bytes are, which may have wrapped around.
std::uint64_t difference(std::uint64_t one, std::uint64_t other, std::size_t size);

class Chain {
public:
    Chain(Timeline& timeline, Windows& windows, Slicer& slicer, Evidence& evidence, Program& program,
          std::function<void(const Link&)> on_link)
        : timeline_(timeline),
          windows_(windows),
          slicer_(slicer),
          evidence_(evidence),
          program_(program),
          on_link_(std::move(on_link)) {}

    /// Throws what `Timeline` throws; the links so far then stay.
    void follow(const StartingPoint& start);

    /// Picks the culprit among the links so far, if the likeliest path has been followed to its end.
    void conclude();

    /// From the symptom to the culprit, or as far as the likeliest path has been followed.
    std::vector<const Link*> path() const;
    const Link* culprit() const noexcept { return culprit_ ? &links_[*culprit_] : nullptr; }

private:
    /// An operand that is yet to be followed, and how the search came to it.
    struct Pending {
        Operand operand;
        std::optional<std::size_t> link;  ///< The write that the value went into.
        bool is_main = false;             ///< On the likeliest path.
        int depth = 0;  ///< How many writes since it left that way, or passed a source on it.
    };

    void follow_registers(Pending pending);
    std::vector<Operand> inputs_of(const Position& at, const arch::Location& written, Use use,
                                   bool& is_computed);
    void follow_memory(const Pending& pending);
    void follow_address(const Pending& pending, const Read& read, bool is_main);
    void follow_wrong_read(Pending pending, const Read& read, const Judgement& judgement);
    void follow_unwritten(const Pending& pending, const Read& read, const Judgement& of_read);
    bool has_left_value(const Read& read, std::uint64_t value);
    Link link_of(const Position& write, const Read& read, const NamedBytes& named, const Judgement& of_read,
                 const Judgement& of_write);
    std::vector<Operand> follow_part(const Pending& pending, std::size_t link, const Read& read,
                                     const Judgement& of_read, const Judgement& of_write);
    Skipped updates_of(const Pending& pending, Range bytes) const;
    Definition last_write(const Pending& pending, const Read& read);
    void follow_write(const Pending& pending, const Read& read, const Position& write,
                      const Judgement& of_read);
    void end_main_path(const Pending& pending, const std::optional<Position>& maker);

    std::size_t add(Link link, std::optional<std::size_t> newer);
    std::size_t add_step(const Position& at, Range bytes, std::optional<std::size_t> newer,
                         const Judgement& judgement);
    void blame(std::size_t link, Cause::Kind kind, std::string reason);

    // In origin.cpp. A path is the indices of its links, newest first.
    using Path = std::vector<std::size_t>;
    bool is_initialisation(const Link& link);
    Path::const_iterator likeliest_update(Path::const_iterator newest, Path::const_iterator end);
    std::optional<std::size_t> origin_on(const Path& path);
    bool explains_wrong_read(const Link& origin) const;
    void blame_origin(std::optional<std::size_t> origin, const Path& path);

    Timeline& timeline_;
    Windows& windows_;
    Slicer& slicer_;
    Evidence& evidence_;
    Program& program_;
    std::function<void(const Link&)> on_link_;

    std::deque<Link> links_;
    std::deque<Pending> open_;
    std::map<Address, std::size_t> repeats_;  ///< How often each update has been passed over, by its end.
    std::set<std::tuple<const Window*, std::size_t, arch::Location>> seen_;
    std::vector<std::shared_ptr<const Window>>
        kept_;                             ///< So that no other window has the address of one in `seen_`.
    std::optional<std::size_t> main_end_;  ///< The oldest link on the likeliest path.
    std::optional<Position> first_maker_;  ///< As `Link::maker`, for the symptom's own value.
    bool main_has_ended_ = false;
    /// A read on the likeliest path that is wrong in itself: it is the origin, unless a write breaks a rule.
    std::optional<std::size_t> wrong_read_;
    std::optional<std::size_t> culprit_;
};

}  // namespace trapline::why
