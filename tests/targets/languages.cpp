// Standard containers, and the ways to spell a C++ name, for either standard library.
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <unordered_map>
#include <variant>
#include <vector>

#include "names.h"

struct Item {
    int id = 0;
    char tag[3] = "ab";
    float weight = 0.1F;
};

struct Node {
    int id = 1;
    virtual ~Node() = default;
};
struct Left : virtual Node {
    int left = 2;
};
struct Right : virtual Node {
    int right = 3;
};
struct Both : Left, Right {
    int own = 4;
};

struct Section {
    int size;
    char name[1];
};

std::vector<int> prices;
std::vector<Item> items;
std::vector<bool> flags;
std::deque<long> queue;
std::list<int> chain;
std::set<int> primes;
std::map<int, int> ages;
std::map<int, char, std::greater<>> grades;
std::map<std::string, Item> stock;
std::unordered_map<long, int> seats;
std::optional<Item> chosen;
std::optional<int> limit;
std::variant<int, double> measure;
std::tuple<char, Item, long> triple{'a', {}, 3};
std::shared_ptr<Item> shared, kept;
std::string brief, lengthy;
std::string_view view;
int row[3] = {1, 2, 3};
std::span<int, 3> window(row);
Both both;
Section empty_section;
Section* section = &empty_section;
const char* greeting = "hello";

namespace dev {
inline namespace v2 {
int generation;
}
}  // namespace dev

template <typename Kind, unsigned long count>
struct Sensor {
    static inline int reading;
    __attribute__((noinline)) static void poll(int value) { reading = value; }
};

struct Meter {
    int total = 0;

    __attribute__((noinline)) static int& live(int /*unused*/) {
        static int count;
        return count;
    }
    __attribute__((noinline)) static int& live(const char* /*unused*/) {
        static int count;
        return count;
    }
    __attribute__((noinline)) void add(int amount) { total += amount; }
    __attribute__((noinline)) void add(double /*unused*/) { ESCAPE(this); }
    void add(const std::vector<int>& /*unused*/, std::size_t /*unused*/) { ESCAPE(this); }
    void add(std::vector<int>& /*unused*/, std::size_t /*unused*/) { ESCAPE(this); }
    void operator+=(const std::string& /*unused*/) { ESCAPE(this); }

    void run(int step) {
        auto lambda = [ this, step ]() __attribute__((noinline)) {
            total += step;  // @lambda
        };
        lambda();
    }
} meter;

void fill() {
    prices = {3, 4, 5};
    items = {{7}, {8}};
    flags = {true};
    for (long i = 0; i < 1200; ++i) queue.push_back(i);
    for (long i = 1; i <= 70; ++i) queue.push_front(-i);
    chain = {1, 2};
    primes = {5, 2, 3};
    for (int i = 0; i < 100; ++i) seats[i * 7L] = ages[i * 3] = i;
    grades = {{1, 'a'}, {2, 'b'}, {3, 'c'}};
    stock = {{"bolt", {1}}, {"nut", {2}}, {"a name that is too long to be kept inline", {3}}};
    chosen = Item{9};
    measure = 2.5;
    kept = shared = std::make_shared<Item>();
    brief = "text";
    lengthy = std::string(300, 'x');
    view = std::string_view(greeting).substr(1, 3);
    section = static_cast<Section*>(calloc(1, 32));
    memcpy(reinterpret_cast<char*>(section) + sizeof(int), ".rodata", 8);
}

void claim() {
    PLACE(prices[2]);
    PLACE(prices.back());
    PLACE(prices.at(1));
    PLACE_AS("prices[1..]", &prices[1], 2 * sizeof(int));
    PLACE(items[1].weight);
    PLACE(queue[0]);
    PLACE(queue[69]);
    PLACE(queue[70]);
    PLACE(queue[1269]);
    PLACE(ages[0]);
    PLACE(ages[297]);
    PLACE(grades[3]);
    PLACE(seats[7]);
    PLACE(seats[693]);
    PLACE(*chosen);
    PLACE(chosen->weight);
    PLACE(std::get<1>(measure));
    PLACE(std::get<double>(measure));
    PLACE(std::get<1>(triple).id);
    PLACE(std::get<long>(triple));
    PLACE(view[1]);
    PLACE(window[2]);
    PLACE(dev::generation);
    PLACE(both.id);
    PLACE_AS("Meter::live(int)::count", &Meter::live(1), sizeof(int));
    PLACE_AS("Meter::live(const char *)::count", &Meter::live(""), sizeof(int));
    PLACE_AS("Sensor< Item,2 >::reading", (&Sensor<Item, 2>::reading), sizeof(int));
    PLACE_AS("*row@2", row, 2 * sizeof(int));
    PLACE_AS("row[1]@2", &row[1], 2 * sizeof(int));
    PLACE(stock["nut"].id);
    PLACE(stock["a name that is too long to be kept inline"].id);
    PLACE(brief[3]);
    PLACE(lengthy[299]);
}

/// Each element is written after each of the ways in which its container can move it, or drop it.
void churn() {
    for (int i = 1; i <= 9; ++i) {
        prices.push_back(0);
        ESCAPE(&prices);
        prices[0] = i;
        ESCAPE(&prices);
    }
    for (int round = 1; round <= 2; ++round) {
        for (int i = 0; i < 10; ++i) seats[i] = ages[i] = 0;
        ESCAPE(&ages);
        seats[7] = ages[7] = round;
        ESCAPE(&ages);
        for (int i = 0; i < 10; ++i)
            if (i != 7) ages.erase(i), seats.erase(i);
        ESCAPE(&ages);
        seats[7] = ages[7] = round * 10;
        ESCAPE(&ages);
        ages.erase(7);
        seats.erase(7);
        // These get the memory that it had.
        ESCAPE(&ages);
        seats[100 + round] = ages[100 + round] = -1;
    }
    for (long i = 0; i < 70; ++i) {
        queue.push_front(0);
        ESCAPE(&queue);
        if (i % 30 == 0) queue[0] = i + 1;
        ESCAPE(&queue);
    }
    meter.add(1.5);
    meter.add(5);
    meter.add(prices, 1);
    meter.add({}, 1);
    meter += "text";
    shared = std::make_shared<Item>();
    for (int i = 0; i < 2; ++i) ESCAPE(std::shared_ptr<Item>(shared).get());
    shared.reset();
    meter.run(2);
    Sensor<Item, 2>::poll(6);
}

int main(int count, char** /*arguments*/) {
    if (count > 1) {
        churn();
        return 0;
    }
    fill();
    claim();
    STOP();
    meter.run(2);
}
