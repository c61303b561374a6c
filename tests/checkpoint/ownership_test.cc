// What a job may remove from a folder. These use the real disk, for its links and its processes.
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <thread>

#include "checkpoint/fixture.h"

namespace gradwire::checkpoint {
namespace {

namespace fs = std::filesystem;

class Ownership : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = fs::temp_directory_path() / "gradwire-test-XXXXXX";
    ASSERT_NE(::mkdtemp(pattern.data()), nullptr);
    root_ = pattern;
    folder_ = root_ / "run";
  }
  void TearDown() override { fs::remove_all(root_); }

  // Each test's saves hold no tables. Gives the checkpoint's folder.
  std::string Save(const std::vector<SaveId>& lineage, int keep = 1,
                   const std::string& folder = "") {
    std::string draft = BeginCheckpoint(*disk_, folder.empty() ? folder_ : folder, lineage).value();
    const Status pruning =
        CommitCheckpoint(*disk_, draft, {.lineage = lineage}, keep).value().pruning;
    EXPECT_TRUE(pruning.ok()) << pruning;
    return draft;
  }

  // Gives the path of the one file that the save has written so far.
  std::string BeginWriting(Disk& disk, const std::vector<SaveId>& lineage) const {
    std::string path = BeginCheckpoint(disk, folder_, lineage).value() + "/" + ShardFileName(0);
    Put(disk, path, "rows");
    return path;
  }

  std::string MarkOf(int number) const {
    return PathIn(Entry(number), Listing::Of(*disk_, Entry(number))->draft_mark().value_or(""));
  }

  std::string Entry(int number) const {
    return StrCat(folder_, "/gradwire-checkpoint-00000", number);
  }

  std::vector<int> Numbers() const {
    const std::vector<std::string> names = disk_->List(folder_).value();
    std::vector<int> numbers(names.size());
    std::ranges::transform(names, numbers.begin(), [](const std::string& name) {
      return std::stoi(name.substr(name.rfind('-') + 1));
    });
    return numbers;
  }

  const std::unique_ptr<Disk> disk_ = NewSystemDisk();
  fs::path root_;
  std::string folder_;
};

TEST_F(Ownership, OnlyTheLineageCountsAndIsPruned) {
  Save({});
  Save({{9, 1}});
  for (const uint64_t save : {1, 2, 3}) Save({{1, save}}, 0);
  Save({{2, 1}, {1, 2}}, 2);
  EXPECT_THAT(Numbers(), ElementsAre(1, 2, 4, 5, 6));
  Save({{3, 1}, {2, 1}, {1, 2}});
  EXPECT_THAT(Numbers(), ElementsAre(1, 2, 5, 7));
}

TEST_F(Ownership, CopiesAndWhatWasMovedInStay) {
  Save({{1, 1}}, 0);
  fs::copy(Entry(1), Entry(2));
  const std::string elsewhere = root_ / "elsewhere";
  for (const uint64_t save : {2, 3}) Save({{1, save}}, 0, elsewhere);
  fs::rename(Save({{1, 4}}, 0, elsewhere), Entry(3));
  Put(*disk_, Save({{1, 5}}, 0) + "/manifest.json", EncodeManifest({}));
  Save({{1, 6}});
  EXPECT_THAT(Numbers(), ElementsAre(2, 3, 4, 5));
}

TEST_F(Ownership, ALinkIsReadButNothingIsRemovedThroughIt) {
  fs::rename(Save({{1, 1}}), root_ / "archived");
  fs::create_directory_symlink(root_ / "archived", Entry(1));
  fs::create_directory_symlink(Save({{1, 2}}, 1, root_ / "elsewhere"), Entry(2));
  EXPECT_EQ(OpenCheckpoint(*disk_, folder_).value().folder, Entry(2));
  fs::create_directory_symlink(root_ / "nothing", Entry(3));
  Save({{1, 3}});
  EXPECT_THAT(Numbers(), ElementsAre(1, 2, 3, 4));
  for (const int number : {1, 2}) EXPECT_TRUE(OpenCheckpoint(*disk_, Entry(number)).ok());
}

TEST_F(Ownership, AnySpellingOfTheFolderIsTheSamePlace) {
  Save({{1, 1}});
  fs::create_directory_symlink(folder_, root_ / "link");
  Save({{1, 2}}, 1, folder_ + "/");
  Save({{1, 3}}, 1, root_ / "link");
  Save({{1, 4}}, 1, root_ / "link/../run");
  EXPECT_THAT(Numbers(), ElementsAre(4));
}

TEST_F(Ownership, AnAbandonedDraftKeepsItsNumberButNoData) {
  const std::string file = BeginWriting(*disk_, {{1, 1}});
  ASSERT_TRUE(AbandonCheckpoint(*disk_, Entry(1)).ok());
  EXPECT_FALSE(fs::exists(file));
  Put(*disk_, file, "from a late writer");
  Save({{1, 2}});
  EXPECT_THAT(Numbers(), ElementsAre(2));
}

TEST_F(Ownership, AnAncestorsDraftGoesOnlyOnceItsJobIsDead) {
  Save({{1, 1}});
  const std::string ancestors = BeginWriting(*disk_, {{1, 2}});
  const std::string strangers = BeginWriting(*disk_, {{9, 1}});
  Save({{2, 1}, {1, 1}});
  EXPECT_TRUE(fs::exists(ancestors));
  const pid_t dead = ::fork();
  if (dead == 0) ::_exit(0);
  ASSERT_EQ(::waitpid(dead, nullptr, 0), dead);
  for (const int number : {2, 3})
    Put(*disk_, MarkOf(number), Replaced(disk_->WriterName(), StrCat(::getpid()), StrCat(dead)));
  Save({{2, 2}, {1, 1}});
  EXPECT_THAT(Numbers(), ElementsAre(3, 5));
  EXPECT_TRUE(fs::exists(strangers));
}

TEST_F(Ownership, ADraftOfAnotherHostMustAlsoBeOld) {
  const std::string file = BeginWriting(*NewSystemDisk(), {{1, 2}});
  const std::string mark = MarkOf(1);
  Put(*disk_, mark, "1 another-kernel");
  Save({{2, 1}, {1, 1}});
  EXPECT_TRUE(fs::exists(file));
  fs::last_write_time(mark, fs::last_write_time(mark) - std::chrono::days(2));
  Save({{2, 2}, {1, 1}});
  EXPECT_THAT(Numbers(), ElementsAre(3));
}

TEST_F(Ownership, JobsThatSaveAtOnceEachKeepTheirOwn) {
  for (uint64_t save = 1; save <= 20; ++save) Save({{9, save}}, 0);
  std::vector<std::thread> jobs;
  for (const uint64_t run : {1, 2, 3}) {
    jobs.emplace_back([this, run] {
      for (uint64_t save = 1; save <= 20; ++save) {
        const std::string saved = Save({{run, save}, {9, 20}});
        EXPECT_EQ(OpenCheckpoint(*disk_, saved).value().manifest.lineage.front(),
                  (SaveId{run, save}));
      }
    });
  }
  for (std::thread& job : jobs) job.join();
  EXPECT_EQ(Numbers().size(), 3);
}

}  // namespace
}  // namespace gradwire::checkpoint
