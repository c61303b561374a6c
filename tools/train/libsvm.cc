#include "train/libsvm.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <limits>
#include <optional>
#include <string_view>

#include "train/errors.h"
#include "train/line_reader.h"
#include "train/random.h"

namespace gradwire::train {
namespace {

bool IsBlank(char c) { return c == ' ' || c == '\t'; }

// Removes the first word from `text`. It is empty at the end of the line or at a comment.
std::string_view TakeWord(std::string_view& text) {
  const auto begin = std::ranges::find_if_not(text, IsBlank);
  const auto end = std::find_if(begin, text.end(), [](char c) { return IsBlank(c) || c == '#'; });
  text = {end, text.end()};
  return {begin, end};
}

template <typename Number>
std::optional<Number> ParseNumber(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

// Makes rows that mean the same equal: sorts them, adds up a repeated index, and drops zeros.
void Normalize(std::vector<Feature>& features) {
  if (!std::ranges::is_sorted(features)) std::ranges::sort(features);
  for (size_t i = 1; i < features.size(); ++i) {
    if (features[i].index == features[i - 1].index) {
      features[i].value += std::exchange(features[i - 1].value, 0.0F);
    }
  }
  std::erase_if(features, [](const Feature& feature) { return feature.value == 0; });
}

uint64_t HashExample(uint64_t number, const Example& example) {
  uint64_t hash = Random({number, example.positive ? 1U : 0U}).Next();
  for (const auto [index, value] : example.features) {
    hash = Random({hash, index, std::bit_cast<uint32_t>(value)}).Next();
  }
  return hash;
}

class LibsvmStream final : public ExampleStream {
 public:
  LibsvmStream(const std::string& path, Share share) : lines_(path), share_(share) {}

  bool Next(Example& example) override {
    while (std::optional<std::string_view> line = lines_.Next()) {
      const std::string_view label = TakeWord(*line);
      if (label.empty() || rows_++ % share_.workers != share_.rank) continue;
      example.positive = ParseLabel(label);
      example.features.clear();
      for (std::string_view word = TakeWord(*line); !word.empty(); word = TakeWord(*line)) {
        if (!word.starts_with("qid:")) example.features.push_back(ParseFeature(word));
      }
      Normalize(example.features);
      for (const auto [index, value] : example.features) {
        if (std::isfinite(value)) continue;
        Refuse(lines_.Where(), ": index ", index,
               " is repeated, and the sum of its values is not finite as a 32-bit float");
      }
      return true;
    }
    return false;
  }

  // How many have been passed, of any share.
  uint64_t rows() const { return rows_; }

 private:
  bool ParseLabel(std::string_view word) {
    const double label = ParseNumber<double>(word).value_or(NAN);
    if (label == 1) return true;
    if (label != 0 && label != -1) {
      RefuseWord(word, "is not a label; a line starts with 0 or 1, or with -1 or +1");
    }
    if (negative_label_.value_or(label) != label) {
      RefuseWord(word, "is a third label; write every negative as 0, or every one as -1");
    }
    negative_label_ = label;
    return false;
  }

  Feature ParseFeature(std::string_view word) const {
    const size_t colon = word.find(':');
    if (colon == std::string_view::npos) RefuseWord(word, "is not a feature; write INDEX:VALUE");
    const auto index = ParseNumber<uint64_t>(word.substr(0, colon));
    if (!index) RefuseWord(word, "has an index that is not a whole number from 0 to 2^64-1");
    const auto value = ParseNumber<double>(word.substr(colon + 1));
    if (!value) RefuseWord(word, "has a value that is not a number such as 1, 0.5 or 2e-3");
    if (!(std::abs(*value) <= std::numeric_limits<float>::max())) {
      RefuseWord(word, "has a value that is not finite as a 32-bit float");
    }
    return {*index, static_cast<float>(*value)};
  }

  [[noreturn]] void RefuseWord(std::string_view word, std::string_view cause) const {
    constexpr size_t kShownBytes = 60;
    if (std::ranges::any_of(word, [](unsigned char c) { return c < ' ' || c > '~'; })) {
      Refuse(lines_.Where(),
             ": the line is not plain ASCII text. Replace any typographic spaces and signs, save "
             "UTF-16 as UTF-8, and unpack anything but gzip");
    }
    Refuse(lines_.Where(), ": '", word.substr(0, kShownBytes),
           word.size() > kShownBytes ? "...' " : "' ", cause);
  }

  LineReader lines_;
  Share share_;
  uint64_t rows_ = 0;
  std::optional<double> negative_label_;
};

}  // namespace

Survey LibsvmFile::Check(Share share) const {
  LibsvmStream stream(path_, share);
  uint64_t digest = 0;
  for (Example example; stream.Next(example);) {
    digest += HashExample(stream.rows(), example);
  }
  if (stream.rows() == 0) Refuse(path_, " has no rows");
  return {stream.rows(), digest};
}

std::unique_ptr<ExampleStream> LibsvmFile::Read(Share share, uint64_t /*epoch*/) const {
  return std::make_unique<LibsvmStream>(path_, share);
}

}  // namespace gradwire::train
