// C++'s ways to lay out data. Linked with names_classes_other.cpp.
#include <array>
#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "names_classes.hpp"

namespace shop {
enum class State { idle, open, closed };
enum class Door { open = 7, locked };
struct Item {
    int stock;
    double price;
};
struct Counted {
    long uses = 1;
};
struct Left : Counted {
    int left = 2;
};
struct Right : Counted {
    int right = 3;
};
struct Store : Left, Right {
    State state = State::open;
    Item items[4] = {};
    std::atomic<int> visitors{-4};
    std::atomic<bool> busy{true};
    static long opened;
    static constexpr int limit = 12;
    OUTLINED void sell(int amount) { items[0].stock -= amount; }
};
long Store::opened = 6;
Store store;
Door door = Door::open;
namespace {
int secret = 8;
}
OUTLINED int& next_id(int) {
    static int id = 9;
    return id;
}
}  // namespace shop

struct Shared {
    int common = 5;
};
struct Top : virtual Shared {
    long top;
};
struct Bottom : virtual Shared {
    long bottom;
};
struct Diamond : Top, Bottom {
} diamond;

template <typename T, unsigned N>
struct Box {
    static inline T count = N;
};

void release(shop::Item*) {}
std::unique_ptr<shop::Item> owned;
std::unique_ptr<shop::Item, void (*)(shop::Item*)> lent(shop::store.items + 3, release);
std::unique_ptr<int[]> owned_array;
std::shared_ptr<shop::Item> shared;
std::vector<shop::Item> basket;
std::array<short, 5> fixed;
std::atomic<shop::Item*> latest;
std::string title = "a title too long to lie inside the string";
std::string_view word = std::string_view(title).substr(2, 5);
std::span<short> window(fixed.data() + 1, 3);
shop::Item* pointer;
struct Holder {
    shop::Item& item;
} holder{shop::store.items[1]};
struct Gadget : Widget {
    int extra;
} gadget;

int main() {
    owned = std::make_unique<shop::Item>();
    owned_array = std::make_unique<int[]>(4);
    shared = std::make_shared<shop::Item>();
    basket.resize(3);
    latest = pointer = shop::store.items + 2;
    PLACE(shop::store.items[1].price);
    PLACE(shop::store.right);
    PLACE(shop::store.Right::uses);
    PLACE(shop::Store::opened);
    PLACE(shop::store.opened);
    PLACE(shop::secret);
    PLACE(shop::store.visitors);
    PLACE(owned->price);
    PLACE(*shared);
    PLACE(lent->stock);
    PLACE(owned_array[2]);
    PLACE(basket[2].price);
    PLACE(fixed[3]);
    PLACE(holder.item.price);
    PLACE(diamond.common);
    PLACE(gadget.weight);
    PLACE(shop::door);
    PLACE(((shop::Item*)pointer)->price);
    PLACE(title);
    PLACE(title[4]);
    PLACE(word[1]);
    PLACE(window[2]);
    PLACE_AS("latest->price", &shop::store.items[2].price, sizeof(double));
    PLACE_AS("store.state", &shop::store.state, sizeof(shop::State));
    PLACE_AS("basket[1..3]", &basket[1], 2 * sizeof(shop::Item));
    PLACE_AS("shop::next_id::id", &shop::next_id(0), sizeof(int));
    PLACE_AS("Box<long, 3>::count", (&Box<long, 3>::count), sizeof(long));
    PLACE_AS("Box<unsigned char,4>::count", (&Box<unsigned char, 4>::count), 1);
    STOP();
    shop::store.sell(3);
    basket.resize(100);
    STOP();
}
