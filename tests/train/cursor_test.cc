#include "train/cursor.h"

#include <gtest/gtest.h>

#include <vector>

#include "gradwire/status.h"

namespace gradwire::train {
namespace {

constexpr Layout kTenSteps{.rows = 1000, .workers = 2, .batch = 50};

TEST(CursorTest, AnEpochHasStepsForTheLargestShare) {
  EXPECT_EQ(kTenSteps.steps_per_epoch(), 10);
  EXPECT_EQ((Layout{1001, 2, 50}).steps_per_epoch(), 11);
  EXPECT_EQ((Layout{1, 4, 50}).steps_per_epoch(), 1);
}

TEST(CursorTest, KeepsItsStoredForm) {
  const std::string stored =
      R"({"batch":50,"gradwire_train":1,"model":"fm","position":23,"rows":1000,"workers":2})";
  EXPECT_EQ((Cursor{"fm", kTenSteps, 23}).Encode(), stored);
  EXPECT_EQ(Cursor::Decode(stored)->Encode(), stored);
  EXPECT_EQ(Cursor::Decode(""), std::nullopt);
}

TEST(CursorTest, RefusesWhatItDidNotWrite) {
  for (const char* state :
       {"cursor", "[1]", R"({"gradwire_train":2})", R"({"gradwire_train":1})",
        R"({"batch":0,"gradwire_train":1,"model":"lr","position":2,"rows":9,"workers":2})"}) {
    EXPECT_THROW(Cursor::Decode(state), Error) << state;
  }
}

TEST(CursorTest, ResumesExactlyOrElseFromTheSlowest) {
  const std::vector<std::optional<Cursor>> cursors = {Cursor{"lr", kTenSteps, 27},
                                                      Cursor{"lr", kTenSteps, 24}, std::nullopt};
  EXPECT_EQ(ResumePosition(cursors, 0, kTenSteps), 27);
  EXPECT_EQ(ResumePosition(cursors, 1, kTenSteps), 24);
  // Two epochs and 400 rows are done; now an epoch has 7 steps of 150 rows.
  for (size_t rank = 0; rank < 3; ++rank) {
    EXPECT_EQ(ResumePosition(cursors, rank, {1000, 3, 50}), 2 * 7 + 2);
  }
  EXPECT_EQ(ResumePosition(std::vector<std::optional<Cursor>>(2), 1, kTenSteps), 0);
}

}  // namespace
}  // namespace gradwire::train
