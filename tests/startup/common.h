#pragma once

#include <fmt/core.h>
#include <sched.h>
#include <sys/mount.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <thread>

#include "support/hosts.h"
#include "support/shell.h"

namespace unisono::testing {

inline void expect_sum_of_ranks(Communicator world) {
  EXPECT_EQ(world.all_reduce(world.rank(), Op::sum), world.size() * (world.size() - 1) / 2);
}

inline void join_by_environment() { expect_sum_of_ranks(Communicator({.timeout = kPatience})); }

// For a process of the test's own: an empty folder in place of `folder`.
inline void mount_empty(const char* folder) {
  ASSERT_EQ(unshare(CLONE_NEWNS) + mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
  ASSERT_EQ(mount("none", folder, "tmpfs", 0, nullptr), 0);
}

// A store in a folder, which processes can share and which outlives them.
class FolderStore {
 public:
  FolderStore() { EXPECT_NE(mkdtemp(folder_.data()), nullptr); }
  FolderStore(const FolderStore&) = delete;
  FolderStore& operator=(const FolderStore&) = delete;
  ~FolderStore() { std::filesystem::remove_all(folder_); }

  [[nodiscard]] unisono_comm_options options(int rank, int size, Seconds timeout = kPatience) {
    unisono_comm_options options{.size = sizeof options, .timeout = timeout.count(), .rank = rank, .rank_count = size};
    options.context = this;
    options.store_set = [](const char* key, const void* value, size_t bytes, void* self) {
      const std::string file = static_cast<FolderStore*>(self)->file_of(key);
      std::ofstream(file + ".new") << std::string_view(static_cast<const char*>(value), bytes);
      return std::rename((file + ".new").c_str(), file.c_str());
    };
    options.store_get = [](const char* key, void* value, size_t* bytes, void* self) {
      const std::string found = content_of(static_cast<FolderStore*>(self)->file_of(key));
      found.copy(static_cast<char*>(value), std::exchange(*bytes, found.size()));
      return 0;
    };
    return options;
  }

  [[nodiscard]] Communicator join(int rank, int size, Seconds timeout = kPatience) {
    const unisono_comm_options chosen = options(rank, size, timeout);
    unisono_comm* comm = nullptr;
    if (const unisono_status status = unisono_comm_create(&chosen, &comm)) throw Error(status, unisono_last_error());
    return Communicator::adopt(comm);
  }

  [[nodiscard]] std::string all_values() const {
    std::string values;
    for (const auto& entry : std::filesystem::directory_iterator(folder_)) values += content_of(entry.path());
    return values;
  }

 private:
  static std::string content_of(const std::string& file) {
    std::ifstream stream(file);
    return {std::istreambuf_iterator(stream), {}};
  }

  [[nodiscard]] std::string file_of(std::string key) const {
    std::ranges::replace(key, '/', '-');
    return folder_ + '/' + key;
  }

  std::string folder_ = std::filesystem::temp_directory_path() / "unisono-store-XXXXXX";
};

}  // namespace unisono::testing
