#include <unistd.h>

#include <atomic>
#include <cmath>
#include <fstream>

#include "base/json.h"
#include "base/machine.h"
#include "base/numa.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "support.h"

namespace tetrad {
namespace {

TEST(Numbers, EveryHalfHasItsIeeeValueAndRoundsBackToItself) {
  for (uint16_t bits = 0; bits < 0x7c00; ++bits) {
    const int exponent = bits >> 10;
    const float value =
        std::ldexp(static_cast<float>((bits & 1023) + (exponent > 0 ? 1024 : 0)), std::max(exponent, 1) - 25);
    ASSERT_EQ(half_to_float(bits), value);
    ASSERT_EQ(half_to_float(bits | 0x8000), -value);
    ASSERT_EQ(float_to_half(value), bits);
    const float midway = (value + (bits == 0x7bff ? 65536 : half_to_float(bits + 1))) / 2;
    ASSERT_EQ(float_to_half(midway), bits + (bits & 1)) << "ties go to even";
    ASSERT_EQ(float_to_half(std::nextafter(midway, 0.0F)), bits);
  }
  EXPECT_EQ(half_to_float(0x7c00), INFINITY);
  EXPECT_TRUE(std::isnan(half_to_float(float_to_half(NAN))));
}

TEST(Utf8Stream, GivesWholeCharactersHoweverTheBytesAreCut) {
  const std::string text = "aé€😀z";
  for (size_t step = 1; step <= text.size(); ++step) {
    Utf8Stream stream;
    std::string joined;
    for (size_t at = 0; at < text.size(); at += step) {
      const std::string piece = stream.push(text.substr(at, step));
      EXPECT_EQ(find_invalid_utf8(piece), std::nullopt);
      joined += piece;
    }
    EXPECT_EQ(joined + stream.finish(), text);
  }
}

// The example of table 3-11 in the Unicode standard, then a surrogate, an overlong form and a cut-off character.
TEST(Utf8Stream, ReplacesEachMaximalInvalidPart) {
  Utf8Stream stream;
  EXPECT_EQ(stream.push("\x61\xF1\x80\x80\xE1\x80\xC2\x62\x80\x63\x80\xBF\x64"), "a���b�c��d");
  EXPECT_EQ(stream.push("\xED\xA0\x80|\xC0\xAF|\xF0\x9F"), "���|��|");
  EXPECT_EQ(stream.finish(), "�");
}

TEST(Text, PrintableDisarmsTerminalCommands) {
  EXPECT_EQ(printable("a\x1b[2J\r\xC2\x9B\xFF é\n\t"), "a\\u001b[2J\\u000d\\u009b\\xff é\n\t");
}

TEST(Json, ErrorsNameTheDocumentAndThePath) {
  const Json json = Json::parse("\xEF\xBB\xBF{\"a\": {\"b\": [1, 2.5]}}\r\n", "f.json");
  EXPECT_EQ(json["a"]["b"].items()[0].integer(0, 9), 1U);
  EXPECT_THAT([&] { json["a"]["b"].items()[1].integer(0, 9); }, fails_with("f.json: \"a.b[1]\" is 2.5"));
  EXPECT_THAT([&] { json["c"]["d"].string(); }, fails_with("\"c.d\" is missing"));
  EXPECT_THAT([] { Json::parse(std::string(100'000, '['), "f.json"); }, fails_with("nested deeper"));
  EXPECT_EQ(Json::parse("\"\\\"" + std::string(500, '[') + "\"", "f.json").string().size(), 501U);
}

TEST(ThreadPool, RunsEachTaskOnceWithMoreThreadsThanCores) {
  ThreadPool pool(7);
  for (size_t tasks = 0; tasks < 600; ++tasks) {
    std::vector<int> runs(tasks);
    pool.run(tasks, [&](size_t task, size_t thread) { runs[task] += thread < 7 ? 1 : 100; });
    ASSERT_EQ(runs, std::vector<int>(tasks, 1));
  }
}

TEST(ThreadPool, PassesOnAnErrorAndWorksAfterwards) {
  ThreadPool pool(3);
  EXPECT_THAT([&] { pool.run(100, [](size_t task, size_t) { task == 70 ? fail("task {}", task) : void(); }); },
              fails_with("task 70"));
  std::atomic<size_t> sum = 0;
  pool.run(100, [&](size_t task, size_t) { sum += task; });
  EXPECT_EQ(sum, 4950U);
}

class Machine : public testing::Test {
 protected:
  void SetUp() override { put("proc/meminfo", "MemTotal: 16000000 kB\nMemFree: 5 kB\nMemAvailable: 8000000 kB\n"); }
  void TearDown() override { fs::remove_all(root); }
  void put(const std::string& name, const std::string& text) const {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  const fs::path root = fs::temp_directory_path() / ("tetrad-machine-" + std::to_string(getpid()));
};

TEST_F(Machine, WithoutLimitsAllAvailableMemoryCounts) {
  put("proc/self/cgroup", "0::/a\n");
  put("sys/fs/cgroup/a/memory.max", "max\n");
  EXPECT_EQ(available_memory(root).size_bytes, size_t{8'000'000} * 1024);
}

TEST_F(Machine, AnAncestorsLimitCountsAndItsPageCacheDoesNot) {
  put("proc/self/cgroup", "0::/pod/container\n");
  put("sys/fs/cgroup/pod/container/memory.max", "max\n");
  put("sys/fs/cgroup/pod/memory.max", "1000000\n");
  put("sys/fs/cgroup/pod/memory.current", "900000\n");
  put("sys/fs/cgroup/pod/memory.stat", "anon 200000\ninactive_file 400000\nactive_file 300000\n");
  EXPECT_EQ(available_memory(root).size_bytes, 800'000U);
  EXPECT_THAT(available_memory(root).source, testing::HasSubstr("container"));
}

TEST_F(Machine, AContainerOfVersionOneSeesOnlyItsOwnGroup) {
  put("proc/self/cgroup", "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  put("sys/fs/cgroup/memory/memory.usage_in_bytes", "1500\n");
  put("sys/fs/cgroup/memory/memory.stat", "total_inactive_file 500\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(available_memory(root).size_bytes, 4000U);
  EXPECT_EQ(default_threads(root), 1U);
}

TEST_F(Machine, ThreadsSpreadOverTheNodesThatHaveMemoryAndRoom) {
  put("sys/devices/system/node/has_memory", "0,2-3\n");
  put("sys/devices/system/node/node0/cpulist", "0-1,8-9\n");
  put("sys/devices/system/node/node1/cpulist", "4-5\n");
  put("sys/devices/system/node/node2/cpulist", "2-3,10\n");
  put("sys/devices/system/node/node3/cpulist", "\n");
  const std::vector<size_t> cpus = {0, 1, 2, 3, 4, 5, 8, 10};
  EXPECT_THAT(numa_nodes(6, cpus, root), testing::ElementsAre(testing::FieldsAre(0, std::vector<size_t>{0, 1, 8}),
                                                              testing::FieldsAre(2, std::vector<size_t>{2, 3, 10})));
  EXPECT_THAT(numa_nodes(7, cpus, root), testing::IsEmpty());
  EXPECT_THAT(numa_nodes(4, std::vector<size_t>{0, 1, 8, 9}, root), testing::IsEmpty());
}

}  // namespace
}  // namespace tetrad
