// Every report of `gradwire log`, on a file whose lines are the records.
#include <nlohmann/json.hpp>
#include <sstream>

#include "cli/log/reports.h"
#include "fuzz/memory_file.h"
#include "fuzz/records.h"

namespace gradwire::fuzz {
namespace {

bool RunLogs(std::string_view input) {
  std::string text;
  for (const std::string& line : SplitRecords(input)) text += line + "\n";
  const MemoryFile file(text);
  auto folder = logs::LogFolder::Open(file.path());
  if (!folder.ok()) return false;

  std::ostringstream out;
  const auto expect_json = [&out](const Status& printed) {
    Expect(printed.ok() && nlohmann::json::accept(out.str()), printed, out.str());
    out.str("");
  };
  expect_json(PrintWhy(*folder, /*as_json=*/true, out));
  expect_json(PrintStats(*folder, /*as_json=*/true, out));
  expect_json(PrintTrace(*folder, out));
  std::ignore = PrintRequest(*folder, "7", out);
  return PrintWhy(*folder, false, out).ok() && PrintStats(*folder, false, out).ok() &&
         PrintMerged(*folder, {.since = "5m"}, out).ok();
}

Inputs LogSeeds() {
  const Inputs start = {
      "scheduler_start node=scheduler term=1 workers=2 servers=1 replicas=1",
      "node_start node=worker@a-1-0 host=a pid=1 scheduler=a:1 unix_us=1769900400000000",
      "node_joined node=scheduler peer=worker/0 generation=1 host=a pid=1 address=a:2",
      "renamed node=worker/0 was=worker@a-1-0", "clock node=worker/0 offset_us=-250"};
  const std::vector<Inputs> stories = {
      {"job_started node=scheduler", "started node=worker/0",
       "send node=worker/0 request=7 peer=server/0 method=table call=1 bytes=64",
       "receive node=server/0 request=7 peer=worker/0 method=table call=1 bytes=64",
       "reply node=server/0 request=7 peer=worker/0 method=table call=1 bytes=8 code=ok us=9",
       "done node=worker/0 request=7 peer=server/0 method=table call=1 bytes=8 code=ok us=90",
       R"(table_call node=worker/0 request=7 op=push table="a \"b\"" code=ok us=120)",
       "step node=worker/0 step=1", "step node=worker/1 step=1",
       "totals node=server/0 step=1 requests_received=1 bytes_sent=8 bytes_received=64 rows=2",
       "node_finished node=scheduler peer=worker/0", "job_end node=scheduler ok=true",
       "node_end node=worker/0"},
      {"job_started node=scheduler",
       "wait node=worker/0 what=barrier name=epoch for=worker/1 waited=3s id=1",
       "wait node=worker/1 what=request name=ask for=worker/0,server/0,+5 waited=3.1s id=1",
       "wait node=server/0 what=handler name=ask for=worker/1 waited=250ms id=2",
       "wait_end node=server/0 what=handler name=ask waited=4s id=2",
       "gave_up node=worker/1 what=step name=t for=worker/0 waited=1s request=7 count=1",
       "dump node=worker/0", "recent node=worker/0 hop=send request=7 peer=server/0 age_us=5"},
      {"job_started node=scheduler", "node_silent node=scheduler peer=server/0 for=10s",
       "node_back node=scheduler peer=server/0", "scheduler_lost node=worker/0 cause=died",
       "scheduler_recovered node=scheduler term=2", "scheduler_back node=worker/0",
       R"(node_died node=scheduler peer=server/0 host=a pid=3 cause="its process is gone")",
       "partitions_lost node=scheduler peer=server/0 partitions=0,1",
       "job_failed node=scheduler peer=server/0 code=data_loss cause=lost",
       "node_failed node=worker/0 code=data_loss cause=lost", "job_end node=scheduler ok=false"},
      {"wait node=scheduler what=start for=worker/1 waited=5s id=1",
       "node_refused node=scheduler host=a pid=4 cause=counts count=2",
       "unreachable node=scheduler peer=worker/1 address=b:1",
       "handshake_refused node=scheduler port=1 count=1", "abort node=worker/0 cause=why",
       "write_refused node=server/0 peer=worker/0 code=invalid_argument cause=NaN count=1",
       "call_failed node=worker/0 request=7 code=resource_exhausted cause=full count=1",
       "save_failed node=scheduler folder=f code=io_error cause=full"}};
  Inputs seeds;
  for (Inputs lines : stories) {
    lines.insert(lines.begin(), start.begin(), start.end());
    logs::Micros time = 1'769'900'400 * logs::kSecond;
    for (std::string& line : lines) {
      line = StrCat("I", logs::FormatTime(time += logs::kSecond), " 1 gradwire:1] event=", line);
    }
    seeds.push_back(JoinRecords(lines));
  }
  return seeds;
}

const Target kLogs("logs", {RunLogs, LogSeeds, /*records=*/true});

}  // namespace
}  // namespace gradwire::fuzz
