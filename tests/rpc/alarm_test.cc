#include "rpc/alarm.h"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <vector>

namespace gradwire::rpc {
namespace {

struct Noted final : Alarm {
  void OnDue() override { rung->push_back(this); }
  std::vector<const Noted*>* rung = nullptr;
};

TEST(AlarmsTest, RingAsASortedMapWould) {
  std::mt19937 random(1);
  Alarms alarms;
  std::vector<const Noted*> rung;
  std::vector<Noted> all(50);
  std::multimap<Time, const Noted*> model;
  Time now;
  size_t total = 0;
  for (int round = 0; round < 20'000; ++round) {
    Noted& alarm = all[random() % all.size()];
    alarm.rung = &rung;
    alarms.Disarm(alarm);
    std::erase_if(model, [&](const auto& entry) { return entry.second == &alarm; });
    if (random() % 4 != 0) {
      const Time when = now + std::chrono::milliseconds(100 * (random() % 40));
      alarms.Arm(alarm, when);
      model.emplace(when, &alarm);
    }
    if (!model.empty()) {
      ASSERT_LE(alarms.next(), model.begin()->first);
    }

    now += std::chrono::milliseconds(100 * (random() % 2));
    alarms.RunDue(now);
    std::vector<const Noted*> due;
    while (!model.empty() && model.begin()->first <= now)
      due.push_back(model.extract(model.begin()).mapped());
    total += due.size();
    ASSERT_EQ(std::exchange(rung, {}), due);
    ASSERT_GT(alarms.next(), now);
  }
  EXPECT_GT(total, 5000);
}

}  // namespace
}  // namespace gradwire::rpc
