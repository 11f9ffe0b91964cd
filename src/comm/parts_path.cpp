#include "comm/parts_path.h"

#include "base/text.h"
#include "comm/host_paths.h"

namespace unisono::impl {
namespace {

[[noreturn]] void reject_holdings(const Roster& roster, const Call& call, std::span<const Holding> holdings,
                                  const std::string& fault) {
  std::vector<std::string> texts;
  for (const auto [count, first] : holdings) {
    texts.push_back(fmt::format("{} part{}", count, count == 1 ? "" : "s") +
                    (first == Holding::kAnywhere ? "" : fmt::format(", accumulated from part {} on", first)));
  }
  fail(UNISONO_MISMATCH, "{} differs between ranks: {}{}\n{}", roster.name_call(call.number),
       describe(call.announced()), tabulate_by_rank(texts), fault);
}

}  // namespace

std::vector<int> cuts_of(const Roster& roster, const Call& call, std::span<const Holding> holdings) {
  const auto reject = [&](const std::string& fault) { reject_holdings(roster, call, holdings, fault); };
  std::vector<int> cuts{0};
  for (const auto [count, first] : holdings) {
    if (first != Holding::kAnywhere && first != cuts.back())
      reject(fmt::format("The ranks below rank {} hold {} parts, so its first is part {}.", cuts.size() - 1,
                         cuts.back(), cuts.back()));
    if (count < 0 || size_t(cuts.back()) + count > kMostParts)
      reject(fmt::format("There can be at most {} parts.", kMostParts));
    cuts.push_back(cuts.back() + count);
  }
  const uint32_t total = call.parts.terms.total;
  if (total != 0 && cuts.back() != int(total))
    reject(fmt::format("They hold {} parts in all, and not {}.", cuts.back(), total));
  if (cuts.back() == 0 && call.count != 0 && call.op != UNISONO_SUM)
    reject("No rank has a part, and only a sum has a result then.");
  return cuts;
}

PartsPath::PartsPath(HostPaths& host, LocalCall& local, const PathWiring& wiring)
    : host_(host),
      lockstep_(local.lockstep),
      wiring_(wiring),
      rank_(wiring.membership.roster.rank),
      size_(wiring.membership.roster.size()),
      shared_(local, reducer_),
      short_(local),
      executor_(wiring) {}

void PartsPath::start(const Call& call, Route& taken) {
  call_ = &call;
  taken_ = &taken;
  const bool is_in_shared_memory = taken.path == PathKind::shared_memory;
  if (is_in_shared_memory && short_.repeats(call)) {
    stage_ = Stage::repeating;
    short_.post(call);
  } else {
    start_anew();
  }
  // After the post, for which the others wait.
  if (call.whole == nullptr)
    wiring_.counters.add(is_in_shared_memory ? UNISONO_SHARED_MEMORY_BYTES : UNISONO_PLANNED_BYTES,
                         payload_bytes(call, size_));
}

[[gnu::noinline]] void PartsPath::start_anew() {
  if (const auto found = known_.find(call_->parts.terms.total); found != known_.end())
    return begin_attempt(found->second);
  ask_anew();
}

void PartsPath::begin_attempt(Known& known) {
  reducer_.prepare(*call_, known.division, rank_, size_);
  if (taken_->path == PathKind::shared_memory) {
    stage_ = Stage::in_shared_memory;
    shared_.start(*call_);
    if (shared_.is_all_reduce_in_one_step() && reducer_.is_plain_and_even())
      short_.remember(*call_, known.division.total());
  } else if (taken_->path == PathKind::across_hosts) {
    stage_ = Stage::in_one_trip;
    steps_ = trade_parcels();
  } else {
    stage_ = Stage::by_plan;
    const auto [entry, is_new] = known.plans.try_emplace(taken_->plan);
    auto& [plan, depths] = entry->second;
    if (is_new) {
      plan = make_plan(*taken_->plan,
                       {.domains = wiring_.topology.hosts(), .rank = rank_, .cuts = known.division.cuts()}, false);
      depths = slot_depths(plan);
    }
    executor_.start(*call_, plan, depths, &reducer_);
  }
}

Steps PartsPath::ask() {
  holdings_.resize(size_);
  holdings_[rank_] = holding_of(*call_);
  auto* const all = reinterpret_cast<std::byte*>(holdings_.data());
  return host_.run_within(*call_, {Collective::all_gather, all + rank_ * sizeof(Holding), all, sizeof(Holding)});
}

// All ranks see the same holdings, and so come to the same division or the same error.
void PartsPath::learn() {
  constexpr size_t kMostKnown = 32;
  short_.forget();
  std::vector<int> cuts = cuts_of(wiring_.membership.roster, *call_, holdings_);
  if (cuts.back() == 0) {
    std::fill_n(call_->out, call_->count * kTypes[call_->parts.terms.out_type].size, std::byte{});
    return;
  }
  if (known_.size() == kMostKnown) known_.clear();
  begin_attempt(
      known_.insert_or_assign(uint32_t{call_->parts.terms.total}, Known{Division(std::move(cuts))}).first->second);
}

// For a short call between hosts. Behind each parcel is a byte that tells of doubt.
Steps PartsPath::trade_parcels() {
  const bool scatters = call_->collective == Collective::reduce_scatter_parts;
  const size_t items = reducer_.block_items();
  const size_t bytes =
      reducer_.division().most_subtrees() * items * reducer_.partial_bytes() + alignof(std::max_align_t);
  const size_t blocks = scatters ? size_ : 1;
  std::byte* const sent = aligned_room(parcels_, (blocks + size_) * bytes);
  std::byte* const received = sent + blocks * bytes;
  for (size_t block = 0; block < blocks; ++block) {
    if (reducer_.fits() && items != 0) reducer_.pack(block * items, items, sent + block * bytes);
    sent[(block + 1) * bytes - 1] = std::byte{!reducer_.fits()};
  }
  const Arguments trade{scatters ? Collective::all_to_all : Collective::all_gather, sent, received, bytes};
  co_await host_.run_within(*call_, trade);
  sources_.resize(size_);
  for (int from = 0; from < size_; ++from) {
    sources_[from] = received + from * bytes;
    if (sources_[from][bytes - 1] != std::byte{}) reducer_.share_doubt();
  }
  if (!reducer_.is_in_doubt() && items != 0) reducer_.join(sources_, 0, items, {&call_->out, 1});
}

Progress PartsPath::advance_stage() {
  if (stage_ == Stage::in_shared_memory) return shared_.advance();
  return stage_ == Stage::by_plan ? executor_.advance() : steps_.advance();
}

Progress PartsPath::advance() {
  if (stage_ != Stage::repeating) return advance_in_full();
  if (!lockstep_.all_posted()) return Progress::stuck;
  if (lockstep_.marks_differed()) return ask_anew();
  short_.deliver(*call_);
  return Progress::done;
}

[[gnu::noinline]] Progress PartsPath::ask_anew() {
  stage_ = Stage::asking;
  steps_ = ask();
  return Progress::moved;
}

[[gnu::noinline]] Progress PartsPath::advance_in_full() {
  const Progress progress = advance_stage();
  if (progress != Progress::done) return progress;
  if (stage_ == Stage::asking) {
    learn();
    return stage_ == Stage::asking ? Progress::done : Progress::moved;
  }
  return reducer_.is_in_doubt() ? ask_anew() : Progress::done;
}

std::vector<int> PartsPath::awaited() const {
  if (stage_ == Stage::repeating || stage_ == Stage::in_shared_memory) return lockstep_.missing();
  if (stage_ == Stage::by_plan) return executor_.awaited();
  return is_in_step() ? host_.busy()->awaited() : std::vector<int>();
}

bool PartsPath::abandon() noexcept { return !is_in_step() || host_.busy()->abandon(); }

// When staging runs this path, it is itself the busy one between its steps.
bool PartsPath::is_in_step() const { return host_.busy() != nullptr && host_.busy() != this; }

}  // namespace unisono::impl
