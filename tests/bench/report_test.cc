#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>

#include "bench/chart.h"
#include "bench/links.h"
#include "bench/text.h"

namespace gradwire::bench {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

// Three workers and two servers, each on a host of its own, with links alike until `change`.
std::vector<Link> Judged(const std::function<void(Link&)>& change) {
  std::vector<Link> links;
  for (int worker = 0; worker < 3; ++worker) {
    for (int server = 0; server < 2; ++server) {
      links.push_back({{Role::kWorker, worker},
                       {Role::kServer, server},
                       "w" + std::to_string(worker),
                       "s" + std::to_string(server),
                       50.0 + 40 * worker,
                       1.0 + 0.1 * worker,
                       1.0});
      change(links.back());
    }
  }
  JudgeLinks(links);
  return links;
}

TEST(LinksTest, OrdinaryDifferencesAreNotReported) {
  EXPECT_THAT(LinkFindings(Judged([](Link&) {})), IsEmpty());
}

TEST(LinksTest, NamesOneSlowLinkAndItsDirection) {
  const auto links = Judged([](Link& link) {
    if (link.worker.rank == 2 && link.server.rank == 0) link.down = 0.1;
  });
  EXPECT_THAT(LinkFindings(links),
              ElementsAre("the link between worker/2 (w2) and server/0 (s0) is slow: "
                          "0.100 GB/s from the server, against 1.00"));
}

TEST(LinksTest, BlamesANodeWhoseLinksAreAllSlow) {
  const auto links = Judged([](Link& link) { link.rtt += 5000 * link.server.rank; });
  EXPECT_THAT(LinkFindings(links), ElementsAre(HasSubstr("server/1 is slow on 3 links")));
}

TEST(LinksTest, DoesNotBlameANodeWhoseLinksAreSlowInDifferentWays) {
  const auto links = Judged([](Link& link) {
    if (link.worker.rank != 2) return;
    if (link.server.rank == 0) link.rtt = 5000;
    if (link.server.rank == 1) link.down = 0.1;
  });
  EXPECT_THAT(LinkFindings(links), ElementsAre(HasSubstr("server/0 (s0) is slow: a round trip"),
                                               HasSubstr("server/1 (s1) is slow: 0.100 GB/s")));
}

TEST(LinksTest, ABlamedNodeDoesNotHideAnotherFaultOfItsLink) {
  const auto links = Judged([](Link& link) {
    link.rtt += 5000 * link.server.rank;
    if (link.worker.rank == 2 && link.server.rank == 1) link.down = 0.1;
  });
  EXPECT_THAT(LinkFindings(links),
              ElementsAre(HasSubstr("server/1 is slow on 3 links"),
                          "the link between worker/2 (w2) and server/1 (s1) is slow: "
                          "0.100 GB/s from the server, against 1.00"));
}

TEST(LinksTest, LinksWithinAHostDoNotMakeTheOthersSlow) {
  const auto links = Judged([](Link& link) {
    if (link.worker.rank != link.server.rank) return;
    link.worker_host = link.server_host;
    link.up = link.down = 10;
  });
  EXPECT_THAT(LinkFindings(links), IsEmpty());
}

TEST(TextTest, NumbersHaveThreeDigits) {
  EXPECT_EQ(Abbreviate(0), "0");
  EXPECT_EQ(Abbreviate(0.01234), "0.0123");
  EXPECT_EQ(Abbreviate(9.996), "10.0");
  EXPECT_EQ(Abbreviate(999.6), "1.00k");
  EXPECT_EQ(Microseconds(83140), "83.1ms");
  EXPECT_EQ(ByteCount(1000), "1000 B");
  EXPECT_EQ(ByteCount(3 << 20), "3 MiB");
}

TEST(ChartTest, LabelsStayTextAndAnyValueHasAPlace) {
  for (const size_t sizes : {1, 3}) {
    Comparison comparison;
    for (size_t size = 1; size <= sizes; ++size) {
      comparison.push_back({{.size = size, .setup = {"<b>&", "tcp"}}, "GB/s", {{{"value", 0}}}});
    }
    const std::string svg = Chart({}, {comparison});
    EXPECT_THAT(svg, HasSubstr(">&#60;b&#62;&#38; tcp<"));
    EXPECT_THAT(svg, Not(HasSubstr("nan")));
    EXPECT_THAT(svg, Not(HasSubstr("inf")));
  }
}

TEST(ChartTest, NamesTheBaselineOfEachRatio) {
  const Comparison comparison = {{{.setup = {kGradwire, "zeromq"}}, "GB/s", {{{"value", 2}}}},
                                 {{.setup = {kZeromq, "tcp"}}, "GB/s", {{{"value", 1}}}},
                                 {{.setup = {kSocket, "tcp"}}, "GB/s", {{{"value", 4}}}}};
  const std::string svg = Chart({}, {comparison});
  EXPECT_THAT(svg, HasSubstr(">2.00x zeromq, 0.500x socket<"));
  EXPECT_THAT(svg, HasSubstr(">0.250x socket<"));
  EXPECT_THAT(svg, HasSubstr(">4.00x zeromq<"));
}

TEST(ChartTest, ExplainsTheTransportsThatOnlyGradwireHas) {
  const auto chart = [](const std::string& transport) {
    return Chart({}, {{{{.setup = {kGradwire, transport}}, "GB/s", {{{"value", 1}}}}}});
  };
  EXPECT_THAT(chart("tcp"), Not(HasSubstr("direct links")));
  EXPECT_THAT(chart("direct"), HasSubstr("direct links"));
  EXPECT_THAT(chart("zeromq"), HasSubstr("direct links"));
}

}  // namespace
}  // namespace gradwire::bench
