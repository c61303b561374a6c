#include "checkpoint/claim.h"

#include "checkpoint/fixture.h"
#include "support/bucket_mount.h"

namespace gradwire::checkpoint {
namespace {

// As rclone's mount: it replaces files, and keeps the listing from its first use of each folder.
class CachingMount final : public BucketMount {
 public:
  using BucketMount::BucketMount;

  Result<std::unique_ptr<WritableFile>> Create(const std::string& path) override {
    Cached(checkpoint::ParentOf(path)).insert(NameOf(path));
    before_request();
    GW_RETURN_IF_ERROR(BucketMount::Remove(path));
    GW_RETURN_IF_ERROR(MakeFolder(checkpoint::ParentOf(path)));
    return BucketMount::Create(path);
  }

  Result<std::unique_ptr<ReadableFile>> Open(const std::string& path) override {
    before_request();
    return BucketMount::Open(path);
  }

  Status Remove(const std::string& path) override {
    if (Cached(checkpoint::ParentOf(path)).erase(NameOf(path)) == 0) return {};
    before_request();
    return BucketMount::Remove(path);
  }

  Status MakeNewFolder(const std::string& path) override {
    if (Cached(checkpoint::ParentOf(path)).insert(NameOf(path)).second) return MakeFolder(path);
    return Fail(Code::kAlreadyExists, path, " exists");
  }

  Result<std::vector<std::string>> List(const std::string& path) override {
    const auto& names = Cached(path);
    return std::vector(names.begin(), names.end());
  }

  std::function<void()> before_request = [] {};

 private:
  std::set<std::string>& Cached(const std::string& folder) {
    const auto [listing, first_use] = listings_.try_emplace(folder);
    if (!first_use) return listing->second;
    before_request();
    if (const auto names = BucketMount::List(folder); names.ok())
      listing->second.insert(names->begin(), names->end());
    return listing->second;
  }

  std::map<std::string, std::set<std::string>> listings_;
};

TEST(Claim, ARivalWithACachedListingGetsAnotherNumberWheneverItComes) {
  int moment = 0;
  for (;; ++moment) {
    Bucket bucket{{"/run/notes.txt", ""}};
    CachingMount first(bucket, "first");
    CachingMount second(bucket, "second");
    ASSERT_TRUE(second.List("/run").ok());
    std::string rivals;
    int requests = 0;
    first.before_request = [&] {
      if (requests++ == moment) rivals = ClaimNumber(second, "/run", 2).value();
    };
    const std::string own = ClaimNumber(first, "/run", 1).value();
    const bool interrupted = !rivals.empty();
    if (!interrupted) rivals = ClaimNumber(second, "/run", 2).value();

    EXPECT_NE(own, rivals) << "the rival came before request " << moment;
    EXPECT_EQ(bucket.size(), 3U) << "only the two marks are to stay, at request " << moment;
    if (!interrupted) break;
  }
  EXPECT_GT(moment, 3);
}

TEST(Claim, TheBidsOfKilledJobsAreCleared) {
  Bucket bucket{{"/run/.bid-" + EntryName(1), "draft-0"},
                {"/run/" + EntryName(1) + "/draft-0", ""},
                {"/run/.bid-" + EntryName(2), "draft-1"},
                {"/run/.bid-for-the-house", ""}};
  BucketMount mount(bucket, "host");
  EXPECT_EQ(ClaimNumber(mount, "/run", 1).value(), "/run/" + EntryName(2));
  EXPECT_THAT(mount.List("/run").value(),
              ElementsAre(".bid-for-the-house", EntryName(1), EntryName(2)));
}

}  // namespace
}  // namespace gradwire::checkpoint
