#include "train/trainer.h"

#include <unistd.h>

#include <iostream>
#include <memory>

#include "train/click_log.h"
#include "train/errors.h"
#include "train/libsvm.h"
#include "train/model.h"
#include "train/note.h"
#include "train/report.h"
#include "train/resume.h"
#include "train/shuffle.h"

namespace gradwire::train {
namespace {

constexpr uint64_t kGeneratedTestRows = 50'000;
constexpr size_t kEvaluationBatch = 8192;

// Takes this worker from its cursor to the end of the last epoch.
void Fit(Model& model, const Dataset& data, Share share, const Options& options, Cursor& cursor,
         Progress& progress) {
  const uint64_t steps = cursor.layout.steps_per_epoch();
  Batch batch;
  for (uint64_t epoch = cursor.position / steps; epoch < options.epochs; ++epoch) {
    ShuffledStream stream(data.Read(share, epoch), Random({options.seed, epoch, share.rank}));
    for (uint64_t step = 0; step < steps; ++step) {
      batch.Fill(stream, options.batch);
      // Replaying the stream up to the cursor also replays the shuffle.
      if (epoch * steps + step < cursor.position) continue;
      ++cursor.position;
      model.Learn(batch, cursor);
      progress.Reach(static_cast<double>(cursor.position) / static_cast<double>(steps));
    }
  }
  model.Settle();
}

Metrics Evaluate(Model& model, const Dataset& data) {
  std::vector<Prediction> predictions;
  const auto stream = data.Read({}, 0);
  for (Batch batch; batch.Fill(*stream, kEvaluationBatch), !batch.empty();) {
    const std::vector<float> logits = model.Predict(batch);
    for (size_t row = 0; row < batch.size(); ++row) {
      predictions.push_back({logits[row], batch.positive(row)});
    }
  }
  return Score(std::move(predictions));
}

Metrics EvaluateGenerator(const ClickLog& log) {
  std::vector<Prediction> predictions;
  const auto stream = log.Read({}, 0);
  for (Example example; stream->Next(example);) {
    predictions.push_back({log.TrueLogit(example), example.positive});
  }
  return Score(std::move(predictions));
}

// The save to checkpoint_dir lets a requeued command find that its work is done.
void SaveAtEnd(Node& node, const Options& options, const Cursor& cursor, bool trained) {
  const std::string& own = node.config().checkpoint_dir;
  const Buffer state = Buffer::Copy(cursor.Encode());
  if (!options.save.empty()) OrThrow(node.Save(options.save, state));
  if (trained && !own.empty() && !SameFolder(own, options.save)) OrThrow(node.Save(own, state));
}

// Returns the report on worker 0.
std::optional<Report> Run(Node& node, const Options& options, const Dataset& train,
                          const Dataset& test) {
  const Share share{static_cast<uint64_t>(node.rank()),
                    static_cast<uint64_t>(node.config().workers)};
  test.Check(share);  // Finds a bad line now, and not after the training.
  auto [cursor, trains] = Resume(node, options, train);
  const Layout layout = cursor.layout;

  Model model(node, options);
  const auto steps = static_cast<double>(layout.steps_per_epoch());
  Report report{.rows = layout.rows};
  {
    Progress progress(node.rank() == 0 && isatty(STDERR_FILENO) != 0, layout.rows,
                      static_cast<double>(cursor.position) / steps, options.epochs);
    Fit(model, train, share, options, cursor, progress);
    // Workers that resumed at different places end at different steps.
    OrThrow(node.Align());
    OrThrow(node.MergeGroups());
    report.examples_per_second = progress.ExamplesPerSecond();
  }
  SaveAtEnd(node, options, cursor, trains);
  if (node.rank() != 0) return std::nullopt;

  report.epochs = cursor.position / layout.steps_per_epoch();
  report.metrics = Evaluate(model, test);
  report.model_digest = model.Digest();
  return report;
}

std::optional<Report> RunOnGeneratedData(Node& node, const Options& options) {
  if (node.rank() == 0) {
    Note("No --train file was given: training on a generated Zipf click log over " +
         std::to_string(ClickLog::kFields * ClickLog::kIdsPerField / 1'000'000) +
         " million ids.\n");
  }
  const ClickLog train(options.seed, ClickLog::Part::kTrain, options.generated_rows);
  const ClickLog test(options.seed, ClickLog::Part::kTest, kGeneratedTestRows);
  std::optional<Report> report = Run(node, options, train, test);
  if (report) report->generator_auc = EvaluateGenerator(test).auc;
  return report;
}

}  // namespace

Status Train(Node& node, const Options& options) try {
  if (node.rank() >= node.config().workers) {
    // Failing would end the job that it joined.
    Note(node.id().ToString() + " has no share: the rows were dealt at the start.\n");
    return {};
  }
  const std::optional<Report> report =
      options.train.empty()
          ? RunOnGeneratedData(node, options)
          : Run(node, options, LibsvmFile(options.train), LibsvmFile(options.test));
  if (report)
    std::cout << (options.json ? report->ToJson() : report->ToText()) << '\n' << std::flush;
  return std::cout ? Status() : Status(Code::kIoError, "cannot write to standard output");
} catch (const Error& error) {
  return error.status();
}

}  // namespace gradwire::train
