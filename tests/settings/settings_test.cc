#include "settings/settings.h"

#include <sstream>

#include "settings/setting.h"
#include "settings/support.h"

namespace gradwire {
namespace {

using std::chrono::milliseconds;
using testing::AllOf;
using testing::HasSubstr;

TEST(Settings, AnEmptyEnvironmentDescribesNoCluster) {
  const Settings settings = Resolved({{"PATH", "/bin"}, {"GRADWIRE_SCHEDULER", " "}});
  EXPECT_EQ(settings.scheduler, "");
  EXPECT_TRUE(settings.sources.empty());
}

TEST(Settings, AFlagBeatsAVariableWhichBeatsTheFile) {
  const SavedFile file(R"({"workers": 2, "servers": 2, "replicas": 2})");
  Settings settings = Resolved(
      {{"GRADWIRE_CONFIG", file.path()}, {"GRADWIRE_WORKERS", "3"}, {"GRADWIRE_SERVERS", "3"}},
      {{"workers", "4"}});
  EXPECT_EQ(settings.workers, 4);
  EXPECT_EQ(settings.servers, 3);
  EXPECT_EQ(settings.replicas, 2);
  EXPECT_EQ(settings.sources["servers"], "GRADWIRE_SERVERS");
  EXPECT_EQ(settings.sources["replicas"], "file " + file.path());
  EXPECT_FALSE(settings.Given("partitions"));
}

TEST(Settings, AFileAsPeopleSaveItEqualsACleanOne) {
  const SavedFile file(
      "\xEF\xBB\xBF// A \"job\"\r\n{\r\n  \" Workers \": \" 4 \", # four, {\r\n"
      "  \"ROLE\": \"Server\", /* why\r\nnot */ \"insecure\": \"YES\",\r\n"
      "  \"servers\": 2.0, \"start-timeout\": 1.5, \"job\": \"a#b//c\\\",}\",\r\n"
      "  \"queue_bytes\": \"8 mib\", \"rank\": null,\r\n}");
  const Settings settings = Resolved(file.environment());
  EXPECT_EQ(settings.workers, 4);
  EXPECT_EQ(settings.servers, 2);
  EXPECT_EQ(settings.role, Role::kServer);
  EXPECT_TRUE(settings.insecure);
  EXPECT_EQ(settings.start_timeout, milliseconds(1500));
  EXPECT_EQ(settings.job, "a#b//c\",}");
  EXPECT_EQ(settings.queue_bytes, 8U << 20);
  EXPECT_FALSE(settings.rank.has_value());
}

TEST(Settings, ABadFileNamesItselfAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"wrokers": 2})", R"(did you mean "workers"?)"},
      {R"({"secret": "x"})", R"(did you mean "secret_file"?)"},
      {R"({"nworker_groups": 2})", R"(did you mean "worker_groups"?)"},
      {R"({"workers": 2, "workers": 3})", "twice"},
      {R"({"workers": 2, "Workers": 3})", "two values"},
      {R"({"workers": [2]})", "workers takes a whole number"},
      {R"({"workers": 2.5})", "workers takes a whole number"},
      {R"({"workers": 1e999})", "not JSON"},
      {R"({"recovery": {"storage_type": 2}})", "storage_type takes 1"},
      {"{\n\n\"workers\" 2}", "line 3"},
      {"{} /* open", "has no */"},
      {"[1]", "JSON object"},
      {"", "not JSON"},
      {"\xFF\xFE{", "UTF-16"},
      {std::string(100000, '['), "nested"},
  };
  for (const auto& [text, cause] : cases) {
    const SavedFile file(text);
    EXPECT_THAT(Refusal(file.environment()), AllOf(HasSubstr(file.path()), HasSubstr(cause)));
  }
  EXPECT_THAT(Refusal({}, {{"config", "/dev/zero"}}), HasSubstr("larger than 4MiB"));
  EXPECT_THAT(Refusal({}, {{"config", "/absent.json"}}), HasSubstr("No such file"));
}

TEST(Settings, RecoveryTakesBothSpellings) {
  for (const std::string key : {"storage_file_path", "storge_file_path"}) {
    const SavedFile file(R"({"recovery": {"storage_type": 1, ")" + key + R"(": "/state"}})");
    EXPECT_EQ(Resolved(file.environment()).recovery_path, "/state");
  }
}

TEST(Settings, ABadValueNamesTheSettingAndWhatItTakes) {
  EXPECT_EQ(Refusal({{"GRADWIRE_PORT", "70000"}}),
            R"(GRADWIRE_PORT: port takes a whole number from 0 to 65535, not "70000")");
  for (const auto& [name, value] :
       std::vector<std::pair<std::string, std::string>>{{"workers", "0"},
                                                        {"workers", "99999999999"},
                                                        {"role", "boss"},
                                                        {"encrypt", "maybe"},
                                                        {"start_timeout", "0"},
                                                        {"start_timeout", "-1s"},
                                                        {"start_timeout", "nan"},
                                                        {"start_timeout", "3 weeks"},
                                                        {"queue_bytes", "0"},
                                                        {"scheduler", "host"},
                                                        {"scheduler", "host:70000"},
                                                        {"bind_host", "host:80"},
                                                        {"on_worker_loss", "cry"}}) {
    EXPECT_THAT(Refusal({}, {{name, value}}), HasSubstr(name + " takes ")) << value;
  }
}

TEST(Settings, OnlyANearMissAmongVariablesIsAnError) {
  EXPECT_THAT(Refusal({{"GRADWIRE_WORKER", "2"}}), HasSubstr("did you mean GRADWIRE_WORKERS?"));
  EXPECT_EQ(Resolved({{"GRADWIRE_ROOT", "/x"}, {"GRADWIRE_BIN_DIR", "/x"}}).notes.size(), 2U);
}

TEST(Settings, VerbosityFollowsGlog) {
  EXPECT_EQ(Resolved({{"GLOG_v", "2"}}).verbosity, 2);
  EXPECT_EQ(Resolved({{"GLOG_v", "2"}, {"GRADWIRE_VERBOSITY", "1"}}).verbosity, 1);
  EXPECT_EQ(Resolved({{"GLOG_v", "-1"}}).verbosity, 0);
}

TEST(Settings, AnInterfaceGivesTheAdvertisedAddress) {
  EXPECT_EQ(Resolved({{"GRADWIRE_INTERFACE", "lo"}}).advertise_host, "127.0.0.1");
  EXPECT_THAT(Refusal({{"GRADWIRE_INTERFACE", "absent9"}}), HasSubstr("no interface \"absent9\""));
  EXPECT_EQ(Resolved({{"GRADWIRE_ADVERTISE_HOST", "[fd00::1]"}}).advertise_host, "fd00::1");
}

TEST(Settings, ValidateChecksWhatCodeSets) {
  EXPECT_TRUE(Config{}.Validate().ok());
  EXPECT_TRUE((Config{.servers = 0, .replicas = 3}).Validate().ok());
  EXPECT_TRUE(Config{.start_timeout = Duration::max()}.Validate().ok());
  EXPECT_THAT(Config{.partitions = 0}.Validate().message(), HasSubstr("partitions takes"));
  EXPECT_THAT(Config{.rank = -1}.Validate().message(), HasSubstr("rank takes"));
  EXPECT_THAT(Config{.lost_timeout = Duration(-1)}.Validate().message(), HasSubstr("lost_timeout"));
  EXPECT_THAT(Config{.encrypt = true}.Validate().message(), HasSubstr("needs secret_file"));
  EXPECT_THAT((Config{.workers = 3, .worker_groups = 2}).Validate().message(),
              HasSubstr("must divide"));
}

TEST(Settings, AChildProcessGetsTheSameSettingsUnderAnyLauncher) {
  const Settings parent{{.role = Role::kServer,
                         .rank = 3,
                         .scheduler = "[::1]:7000",
                         .workers = 4,
                         .queue_bytes = 12345,
                         .heartbeat_timeout = milliseconds(1250)}};
  const Settings child = Resolved(WithSettings({{"GRADWIRE_CONFIG", "/absent.json"},
                                                {"GRADWIRE_PORT", "9"},
                                                {"DMLC_ROLE", "worker"},
                                                {"RANK", "0"},
                                                {"WORLD_SIZE", "9"}},
                                               parent));
  for (const Setting* setting : AllSettings()) {
    EXPECT_EQ(setting->Print(child), setting->Print(parent)) << setting->name;
  }
}

TEST(Settings, TheReferencePageIsInStep) {
  std::ostringstream page;
  page << std::ifstream(std::filesystem::path(GRADWIRE_SOURCE_DIR) / "docs/settings.md").rdbuf();
  EXPECT_TRUE(page.str().ends_with(SettingsReference()))
      << "end docs/settings.md with the output of `gradwire config --reference`";
}

}  // namespace
}  // namespace gradwire
