#include <nanobind/stl/tuple.h>

#include "bindings.h"
#include "gradwire/reader.h"
#include "table_handle.h"

namespace gradwire::python {
namespace {

// A pin that Python ends at a known moment.
struct Pin {
  std::shared_ptr<void> held;
};

// Binds a method that blocks, and gives a Result.
template <typename Value, typename... Args>
auto Blocking(Result<Value> (Reader::*method)(Args...) const) {
  return [method](const Reader& reader, Args... args) {
    return WithoutGil([&] { return (reader.*method)(args...); }).value();
  };
}

Reader Attach(const std::optional<nb::bytes>& job_dir,
              const std::map<std::string, std::string>& settings) {
  Config config =
      (job_dir ? Config::FromJobDir(ToPath(*job_dir), settings) : Config::FromEnvironment(settings))
          .value();
  config.interrupted = Unlocked::Interrupted;
  return WithoutGil([&] { return Reader::Attach(config); }).value();
}

Reader OpenCheckpoint(const nb::bytes& folder, bool follow, double wait) {
  const CheckpointOptions options{.follow = follow,
                                  .wait = ToDuration(wait).value_or(Duration()),
                                  .interrupted = Unlocked::Interrupted};
  const std::string path = ToPath(folder);
  return WithoutGil([&] { return Reader::OpenCheckpoint(path, options); }).value();
}

void PullAll(const Reader& reader,
             const std::vector<std::tuple<ReaderTable, KeyArray, Output>>& given) {
  std::vector<ReaderPull> pulls;
  pulls.reserve(given.size());
  for (const auto& [table, keys, out] : given) pulls.push_back({table, SpanOf(keys), SpanOf(out)});
  OrThrow(WithoutGil([&] { return reader.Pull(pulls); }));
}

nb::object DescribeCheckpoint(const Reader& reader) {
  const auto info = WithoutGil([&] { return reader.checkpoint(); });
  if (!info) return nb::none();
  return nb::make_tuple(FromPath(info->folder), info->step, info->moves);
}

}  // namespace

void BindReader(nb::module_& module) {
  nb::class_<ReaderTable>(module, "ReaderTable")
      .def("info", &ReaderTable::info, nb::rv_policy::copy)
      .def("shape", &ReaderTable::shape)
      .def("scan", [](const ReaderTable& table, nb::handle visit) {
        OrThrow(WithoutGil([&] { return table.Scan(PageVisitor{visit}); }));
      });
  nb::class_<Pin>(module, "Pin").def("release", [](Pin& pin) { pin.held.reset(); });
  nb::class_<Reader>(module, "Reader")
      .def_static("attach", Attach, nb::arg().none(), nb::arg())
      .def_static("open_checkpoint", OpenCheckpoint)
      .def("tables", Blocking(&Reader::Tables))
      .def("table", Blocking(&Reader::Table))
      .def("pull", PullAll)
      .def("parts", [](const Reader& reader) { return ToDict(Blocking(&Reader::Parts)(reader)); })
      .def("checkpoint", DescribeCheckpoint)
      .def("refresh", Blocking(&Reader::Refresh))
      .def("pin",
           [](const Reader& reader) { return Pin{WithoutGil([&] { return reader.Pin(); })}; })
      .def("close", [](const Reader& reader) { WithoutGil([&] { reader.Close(); }); });
}

}  // namespace gradwire::python
