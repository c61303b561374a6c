#include <CLI/CLI.hpp>
#include <cctype>
#include <charconv>
#include <cmath>
#include <csignal>

#include "gradwire/process.h"
#include "gradwire/version.h"
#include "train/note.h"
#include "train/options.h"
#include "train/trainer.h"

namespace gradwire::train {
namespace {

// Lets "AdaGrad" and "rowwise_adagrad" name what "adagrad" and "rowwise-adagrad" do.
std::string Canonical(std::string name) {
  for (char& c : name) c = c == '_' ? '-' : std::tolower(static_cast<unsigned char>(c));
  return name;
}

// By itself CLI11 reads -1 as 2^64-1, and 010 as 8.
CLI::Validator Whole(uint64_t least, uint64_t most) {
  const auto check = [=](std::string& text) -> std::string {
    uint64_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || *end != '\0' || number < least || number > most) {
      return "'" + text + "' is not a whole number from " + std::to_string(least) + " to " +
             std::to_string(most);
    }
    text = std::to_string(number);
    return {};
  };
  return {check, ""};
}

void AddDataFlags(CLI::App& app, Options& options) {
  const auto named = [](const std::string& path) {
    return path.empty() ? "the path is empty" : "";
  };
  auto* train = app.add_option("--train", options.train, "LIBSVM rows to train on, plain or gzip");
  auto* test = app.add_option("--test", options.test, "LIBSVM rows to evaluate on");
  train->type_name("FILE")->check(named)->needs(test);
  test->type_name("FILE")->check(named)->needs(train);
  app.add_option("--rows", options.generated_rows, "Rows an epoch of the generated click log")
      ->transform(Whole(1, uint64_t{1} << 40))
      ->excludes(train);
  app.add_option("--save", options.save, "Save a checkpoint here at the end")
      ->type_name("DIR")
      ->check(named);
  app.add_option("--restore", options.restore, "Begin with the newest checkpoint here")
      ->type_name("DIR")
      ->check(named);
  app.add_flag("--json", options.json, "Print the result as one JSON object");
}

void AddModelFlags(CLI::App& app, Options& options) {
  std::vector<std::string> optimizers;
  for (const OptimizerChoice& choice : OptimizerChoices()) optimizers.emplace_back(choice.name);
  const auto set_consistency = [&options](const std::string& text) {
    const Result<Consistency> parsed = ParseConsistency(Canonical(text));
    if (!parsed.ok())
      throw CLI::ValidationError("--consistency", std::string(parsed.status().message()));
    options.consistency = *parsed;
  };
  const auto set_rate = [&options](double lr) {
    if (!std::isfinite(lr) || lr <= 0) throw CLI::ValidationError("--lr", "must be above 0");
    options.lr = lr;
  };

  app.add_option("--model", options.model, "Logistic regression, or a factorization machine")
      ->transform(CLI::IsMember({"lr", "fm"}, Canonical));
  app.add_option("--factors", options.factors, "Factors for each feature of an fm model")
      ->transform(Whole(1, 1024));
  const std::map<std::string, FloatType> storages = {{"float32", FloatType::kFloat32},
                                                     {"float16", FloatType::kFloat16},
                                                     {"bfloat16", FloatType::kBFloat16}};
  app.add_option_function<std::string>(
         "--storage",
         [&options, storages](const std::string& name) { options.storage = storages.at(name); },
         "How the servers keep weights and factors")
      ->default_str("float32")
      ->transform(CLI::IsMember(storages, Canonical));
  app.add_option("--optimizer", options.optimizer, "How the servers apply a gradient")
      ->transform(CLI::IsMember(optimizers, Canonical));
  app.add_option_function<double>("--lr", set_rate,
                                  "The learning rate; each optimizer has a default");
  app.add_option_function<std::string>("--consistency", set_consistency, "async, sync or ssp:N")
      ->default_str("async");
  app.add_option("--epochs", options.epochs, "Passes over the data, restored ones included")
      ->transform(Whole(0, 1'000'000'000));
  app.add_option("--batch", options.batch, "Rows that each worker takes in a step")
      ->transform(Whole(1, 1 << 24));
  app.add_option("--seed", options.seed, "For the order of rows, first values and generated data")
      ->transform(Whole(0, UINT64_MAX));
}

}  // namespace
}  // namespace gradwire::train

int main(int argc, char** argv) {
  gradwire::DumpRecentMessagesOnSigusr1();
  std::signal(SIGPIPE, SIG_IGN);
  gradwire::train::Options options;
  CLI::App app(
      "Trains a sparse model on LIBSVM files, or on a generated click log without them.\n"
      "Runs alone, or in a job: gradwire run --workers 2 --servers 2 -- gradwire-train ...");
  app.set_version_flag("--version", "gradwire-train " + std::string(gradwire::Version()));
  app.option_defaults()->always_capture_default()->take_last();
  gradwire::train::AddDataFlags(app, options);
  gradwire::train::AddModelFlags(app, options);
  CLI11_PARSE(app, argc, argv);

  const gradwire::Status status = gradwire::RunProcess(
      {.work = [&](gradwire::Node& node) { return gradwire::train::Train(node, options); }});
  if (status.ok()) return 0;
  gradwire::train::Note("gradwire-train: " + std::string(status.message()) + "\n");
  return 1;
}
