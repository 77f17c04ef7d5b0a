// Spends its time in templates, a virtual call and the C library.
#include <algorithm>
#include <ctime>
#include <map>
#include <string>
#include <vector>

struct Order {
    std::string customer;
    long price;
};

struct Report {
    virtual long sum(std::vector<Order> orders) {
        std::sort(orders.begin(), orders.end(), [](auto &a, auto &b) { return a.customer < b.customer; });
        std::map<std::string, long> totals;
        for (auto &order : orders) totals[order.customer] += order.price;
        return totals.size();
    }
};

int main() {
    std::vector<Order> orders;
    for (long number = 0; number < 20000; number++) orders.push_back({std::to_string(number * 7919 % 4999), number});
    Report plain, *volatile report = &plain;
    while (std::clock() < CLOCKS_PER_SEC * 0.4) report->sum(orders);
}
