#include "base/path.h"

#include <gmock/gmock.h>
#include <pwd.h>

#include <filesystem>

namespace gradwire {
namespace {

TEST(ResolveFolder, GivesACleanAbsolutePath) {
  const std::filesystem::path here = std::filesystem::current_path();
  EXPECT_EQ(ResolveFolder("//a/./b//../c/").value(), "/a/b/../c");
  EXPECT_EQ(ResolveFolder("/").value(), "/");
  EXPECT_EQ(ResolveFolder(".").value(), here);
  for (const std::string name : {"a/~", "12:30/run", "lr:0.1/run", "a/s3:/b"})
    EXPECT_EQ(ResolveFolder(name).value(), here / name);
  EXPECT_EQ(ResolveFolder("./~").value(), here / "~");
}

TEST(ResolveFolder, ExpandsAUsersHome) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread looks up users.
  const passwd* root = ::getpwuid(0);
  ASSERT_NE(root, nullptr);
  EXPECT_EQ(ResolveFolder(std::string("~") + root->pw_name + "/run").value(),
            std::filesystem::path(root->pw_dir) / "run");
}

TEST(ResolveFolder, RefusesWhatIsNoPath) {
  for (const char* url :
       {"s3://bucket/run", "s3:/bucket/run", "GS://b", "hdfs://h:1/", "file:///a"})
    EXPECT_THAT(ResolveFolder(url).status().message(), testing::HasSubstr("is a URL"));
  for (const std::string& bad : {std::string(), std::string("a\0b", 3), std::string("~no one/a")})
    EXPECT_EQ(ResolveFolder(bad).status().code(), Code::kInvalidArgument);
}

}  // namespace
}  // namespace gradwire
