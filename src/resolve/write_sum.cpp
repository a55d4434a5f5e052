#include "resolve/write_sum.hpp"

#include "base/overloaded.hpp"
#include "debuginfo/types/type.hpp"

namespace trapline::resolve {
namespace {

ValueInWord::Kind kind_of(const expr::Place& part) {
    using enum ValueInWord::Kind;
    if (!expr::is_scalar(part) || part.bit_size != 0 || part.formula) return intricate;
    const std::vector bytes(part.range.size(), std::byte{0xff});
    const ValueInWord::Kind kind = std::visit(
        Overloaded{[](std::int64_t) { return integer; }, [](std::uint64_t) { return natural; },
                   [&](double) { return bytes.size() == sizeof(float) ? short_real : real; },
                   [](bool) { return opaque; }, [](const Pointer&) { return opaque; },
                   [](const Enumerator&) { return opaque; }, [](const auto&) { return intricate; }},
        expr::value_of(part, bytes));
    // A boolean or an enumeration is a number only where its value has no name.
    const bool is_number = kind == integer || kind == natural;
    if (is_number && part.type && part.type->kind != debuginfo::Type::Kind::integer) return opaque;
    return kind;
}

}  // namespace

ValueInWord ValueInWord::of(const expr::Place& part) {
    const std::uint64_t bits = bits_of(part.range);
    return {kind_of(part), static_cast<std::uint8_t>(std::countl_zero(bits)),
            static_cast<std::uint8_t>(std::countr_zero(bits))};
}

select::Repeats WriteSum::repeats(ValueInWord value) const {
    using enum ValueInWord::Kind;
    select::Repeats repeats{count_, unchanged_};
    if (count_ == 0) return repeats;
    if (value.kind == opaque)
        repeats.net.add(Value());
    else if (value.kind == real || value.kind == short_real)
        repeats.net.add(reals_);
    else
        repeats.net.add_integer(integers_);
    return repeats;
}

}  // namespace trapline::resolve
