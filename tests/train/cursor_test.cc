#include "train/cursor.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

#include "gradwire/status.h"

namespace gradwire::train {
namespace {

using ::testing::ElementsAre;

constexpr Layout kTenSteps{.rows = 1000, .workers = 2, .batch = 50};

TEST(CursorTest, AnEpochHasStepsForTheLargestShare) {
  EXPECT_EQ(kTenSteps.steps_per_epoch(), 10);
  EXPECT_EQ((Layout{1001, 2, 50}).steps_per_epoch(), 11);
  EXPECT_EQ((Layout{1, 4, 50}).steps_per_epoch(), 1);
}

TEST(CursorTest, KeepsItsStoredForm) {
  const std::string stored =
      R"({"base":7,"batch":50,"data":18446744073709551615,"gradwire_train":2,"model":"fm",)"
      R"("position":23,"rows":1000,"workers":2})";
  EXPECT_EQ((Cursor{"fm", kTenSteps, 23, UINT64_MAX, 7}).Encode(), stored);
  EXPECT_EQ(Cursor::Decode(stored)->Encode(), stored);
  EXPECT_EQ(Cursor::Decode(""), std::nullopt);
}

TEST(CursorTest, ReadsVersion1AndKnowsItsDataByTheRows) {
  const Cursor cursor = *Cursor::Decode(
      R"({"batch":50,"gradwire_train":1,"model":"fm","position":23,"rows":1000,"workers":2})");
  EXPECT_EQ(cursor.Encode(), (Cursor{"fm", kTenSteps, 23}).Encode());
  EXPECT_TRUE(cursor.HasDataOf({"fm", {1000, 3, 8}, 0, 5}));
  EXPECT_FALSE(cursor.HasDataOf({"fm", {1001, 2, 50}, 0, 5}));
}

TEST(CursorTest, TellsDataOfOneLengthApart) {
  const Cursor cursor{"lr", kTenSteps, 23, 5};
  EXPECT_TRUE(cursor.HasDataOf({"lr", {1000, 3, 8}, 0, 5}));
  EXPECT_FALSE(cursor.HasDataOf({"lr", kTenSteps, 23, 6}));
}

TEST(CursorTest, RefusesWhatItDidNotWrite) {
  for (const char* state :
       {"cursor", "[1]", R"({"gradwire_train":3})", R"({"gradwire_train":1})",
        R"({"batch":0,"gradwire_train":1,"model":"lr","position":2,"rows":9,"workers":2})"}) {
    EXPECT_THROW(Cursor::Decode(state), Error) << state;
  }
}

TEST(CursorTest, ResumesExactlyOrElseFromTheSlowest) {
  std::vector<std::optional<Cursor>> cursors = {Cursor{"lr", kTenSteps, 27},
                                                Cursor{"lr", kTenSteps, 24}};
  EXPECT_THAT(ResumePositions(cursors, kTenSteps), ElementsAre(27, 24));
  // Two epochs and 400 rows are done; now an epoch has 7 steps of 150 rows.
  cursors.emplace_back();
  EXPECT_THAT(ResumePositions(cursors, {1000, 3, 50}), ElementsAre(16, 16, 16));
}

TEST(CursorTest, AWorkerThatHadNotSteppedStartsAtItsFirstRow) {
  std::vector<std::optional<Cursor>> cursors(2);
  EXPECT_THAT(ResumePositions(cursors, kTenSteps), ElementsAre(0, 0));
  cursors[0] = Cursor{"lr", kTenSteps, 27};
  EXPECT_THAT(ResumePositions(cursors, kTenSteps), ElementsAre(27, 0));
}

}  // namespace
}  // namespace gradwire::train
