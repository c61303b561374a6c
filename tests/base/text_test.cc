#include "base/text.h"

#include <gmock/gmock.h>

#include <clocale>
#include <cstdlib>

namespace gradwire {
namespace {

TEST(Text, StrCatWritesWhatAStreamDoesInTheCLocale) {
  EXPECT_EQ(StrCat(true, 'c', uint8_t{65}, int16_t{-3}, "{}", UINT64_MAX),
            "1cA-3{}18446744073709551615");
  EXPECT_EQ(StrCat(0.1F, " ", 1.0 / 3, " ", 1e5, " ", 1e6, " ", 1e-5),
            "0.1 0.333333 100000 1e+06 1e-05");
  EXPECT_EQ(StrCat(NodeId{}, " ", Status()), "scheduler ok");
}

TEST(Text, OnlyAsciiLettersChangeCase) {
  EXPECT_EQ(AsciiLower("@AIZ[_\xC4"), "@aiz[_\xC4");
  EXPECT_EQ(AsciiUpper("`aiz{_\xE4"), "`AIZ{_\xE4");
}

TEST(Text, SplitDropsEmptyPieces) {
  EXPECT_THAT(Split(" a\n\nbc d", " \n"), testing::ElementsAre("a", "bc", "d"));
}

TEST(Text, BracketsInJsonStringsDoNotNest) {
  EXPECT_FALSE(JsonNestsDeeper(R"([["[\"[", "\\"], {}])", 2));
  EXPECT_TRUE(JsonNestsDeeper(R"([["\\", {}]])", 2));
  EXPECT_FALSE(JsonNestsDeeper(R"("[[[\)", 2));
}

TEST(Text, ALibrarysTextIsAskedForUnderTheCLocale) {
  const auto own = ::newlocale(LC_ALL_MASK, "C.UTF-8", nullptr);
  ASSERT_NE(own, nullptr);
  const auto before = ::uselocale(own);
  EXPECT_EQ(InEnglish([](int) { return MB_CUR_MAX == 1 ? "C" : "another"; }, 0), "C");
  EXPECT_EQ(::uselocale(before), own);
  ::freelocale(own);
}

}  // namespace
}  // namespace gradwire
