#include "engine/tracer.h"

#include <nlohmann/json.hpp>

#ifdef UNISONO_NVTX
#include <nvtx3/nvToolsExt.h>
#endif

namespace unisono::impl {
namespace {

std::string json_text(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

class NvtxRange {
#ifdef UNISONO_NVTX
 public:
  explicit NvtxRange(const std::string& name) : id_(nvtxRangeStartA(name.c_str())) {}
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
  ~NvtxRange() { nvtxRangeEnd(id_); }

 private:
  nvtxRangeId_t id_;
#else
 public:
  explicit NvtxRange(const std::string& /*name*/) {}
#endif
};

}  // namespace

class Tracer::Follower final : public Path {
 public:
  Follower(Tracer& tracer, Path& path) : tracer_(tracer), path_(path) {}

  void start(const Call& call, Route& taken) override {
    call_ = &call;
    taken_ = &taken;
    range_.emplace(describe(call.announced()));
    waits_.clear();
    awaited_.clear();
    began_ = looked_ = now();
    path_.start(call, taken);
  }

  Progress advance() override {
    const Seconds before = now();
    for (const int rank : awaited_) waits_[rank] += before - looked_;
    looked_ = before;
    const Progress progress = path_.advance();
    awaited_ = progress == Progress::stuck ? path_.awaited() : std::vector<int>();
    if (progress == Progress::done) finish("");
    return progress;
  }

  [[nodiscard]] std::vector<int> awaited() const override { return path_.awaited(); }

  bool abandon() noexcept override {
    if (!path_.abandon()) return false;
    try {
      finish(",\"error\":" + json_text(tracer_.membership_.failure.error().what()));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the failure itself matters more.
    }
    return true;
  }

 private:
  void finish(const std::string& outcome) {
    range_.reset();
    std::string waits;
    for (const auto& [rank, time] : waits_)
      waits += fmt::format("{}\"rank {}\":{:.3f}", waits.empty() ? "" : ",", rank, time / 1us);
    tracer_.add(fmt::format(
        R"({{"name":"{}","ph":"X",{},"ts":{:.3f},"dur":{:.3f},"args":{{"call":{},"arguments":"{}","path":"{}","algorithm":"{}","bytes":{},"microseconds waited for":{{{}}}{}}}}})",
        info(call_->announced().collective).name, tracer_.track_, began_ / 1us, (now() - began_) / 1us, call_->number,
        describe(call_->announced()), name_of(taken_->path), algorithm_name(*taken_),
        payload_bytes(*call_, tracer_.membership_.roster.size()), waits, outcome));
  }

  Tracer& tracer_;
  Path& path_;
  const Call* call_ = nullptr;
  std::optional<NvtxRange> range_;
  const Route* taken_ = nullptr;
  Seconds began_{};
  Seconds looked_{};
  std::vector<int> awaited_;
  std::map<int, Seconds> waits_;
};

// Process ids repeat across hosts, so tracks take their numbers from the ranks' random identities.
Tracer::Tracer(const std::string& file, const Membership& membership, Log log)
    : file_(membership.context->trace_files.find_or_make(file, [&] { return std::make_shared<JsonArrayFile>(file); })),
      membership_(membership),
      log_(log) {
  const Roster& roster = membership.roster;
  const Member& self = roster.member(roster.rank);
  track_ =
      fmt::format(R"("pid":{},"tid":{})", self.process % INT32_MAX + 1, roster.endpoints[roster.rank] % INT32_MAX + 1);
  const auto name = [&](const char* kind, const std::string& text) {
    add(fmt::format(R"({{"name":"{}","ph":"M",{},"args":{{"name":{}}}}})", kind, track_, json_text(text)));
  };
  name("process_name", fmt::format("host {}, pid {}", self.host_name.view(), self.pid));
  name("thread_name", fmt::format("rank {} of {}", roster.rank, membership.roster.quoted_name));
}

Tracer::~Tracer() { flush(); }

Path& Tracer::follow(Path& path) {
  if (dynamic_cast<Follower*>(&path) != nullptr) return path;
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Path>& follower = followers_[&path];
  if (!follower) follower = std::make_unique<Follower>(*this, path);
  return *follower;
}

// Messages overlap, so each is a pair of asynchronous events.
void Tracer::note_message(const Call& call, Seconds began, bool failed) {
  const std::string common =
      fmt::format(R"("name":"{}","cat":"message","id":"{:x}",{})", info(call.collective).name, random_word(), track_);
  add(fmt::format(
      R"({{{},"ph":"b","ts":{:.3f},"args":{{"peer":{},"tag":{},"bytes":{},"failed":{}}}}},{{{},"ph":"e","ts":{:.3f}}})",
      common, began / 1us, call.peer, call.tag, call.block_bytes(), failed, common, now() / 1us));
}

void Tracer::add(const std::string& event) {
  constexpr size_t kMostUnwritten = 4 * kMiB;
  std::unique_lock lock(mutex_);
  unwritten_.append(",\n").append(event);
  if (unwritten_.size() < kMostUnwritten) return;
  lock.unlock();
  flush();
}

void Tracer::flush() {
  const std::scoped_lock writing(file_mutex_);
  std::unique_lock lock(mutex_);
  std::string events = std::exchange(unwritten_, {});
  lock.unlock();
  if (events.empty() || file_->append(std::move(events)) || std::exchange(warned_, true)) return;
  log_.warn("cannot write to the file in UNISONO_TRACE, so some calls are missing from it");
}

}  // namespace unisono::impl
