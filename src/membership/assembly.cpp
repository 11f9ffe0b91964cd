#include "membership/assembly.h"

#include <unistd.h>

#include <numeric>

#include "membership/network_setup.h"
#include "os/process.h"

namespace unisono::impl {
namespace {

// What a rank needs to say in every set-up.
struct Introduction {
  EndpointId endpoint;
  DescriptorBox::Label box;
};

struct TableEntry {
  uint64_t table = 0;
  int64_t entry = 0;
};

struct FirstIntroduction : Introduction {
  MemberCard card;
  std::array<TableEntry, 4> tables;  // Of liveness, that its process is in.
  CpuQuota quota;
  CpuSet cpus;
};

using Introductions = std::vector<FirstIntroduction>;

// Every rank gets every rank's, so the zeros at the end of the set of CPUs do not travel.
Introductions introduce(Exchange& exchange, const FirstIntroduction& mine) {
  const std::string_view bytes = bytes_of(mine);
  Introductions all;
  for (std::string& other : exchange.all_gather(bytes.substr(0, bytes.find_last_not_of('\0') + 1))) {
    other.resize(bytes.size());
    all.push_back(Reader(other).take<FirstIntroduction>());
  }
  return all;
}

bool is_crowded(const Introductions& all, const FirstIntroduction& mine) {
  CpuSet cpus;
  size_t ranks = 0;
  size_t confined_with_me = 0;
  double on_my_quota = 0;
  for (const FirstIntroduction& other : all) {
    if (other.card.machine != mine.card.machine) continue;
    cpus |= other.cpus;
    ++ranks;
    if ((other.cpus & ~mine.cpus).none()) ++confined_with_me;
    if (mine.quota.group != 0 && other.quota.group == mine.quota.group) ++on_my_quota;
  }
  return ranks > cpus.count() || confined_with_me > mine.cpus.count() || on_my_quota > mine.quota.cores;
}

// The ranks that may be able to share memory with this one. Only delivering it proves that they can.
std::vector<int> likely_local_ranks(const Introductions& all, int rank, const Settings& settings) {
  if (!settings.allows(TransportKind::shm)) return {rank};
  std::vector<int> ranks;
  for (int other = 0; other < int(all.size()); ++other) {
    if (all[other].card.shares_network_with(all[rank].card)) ranks.push_back(other);
  }
  if (ranks.size() > kMostLocalRanks) {
    fail(UNISONO_UNSUPPORTED, "{} ranks are on one host, and the limit is {}", ranks.size(), kMostLocalRanks);
  }
  return ranks;
}

int entry_in(const FirstIntroduction& rank, uint64_t table) {
  const auto* const found = std::ranges::find(rank.tables, table, &TableEntry::table);
  return table != 0 && found != rank.tables.end() ? int(found->entry) : -1;
}

// Zero if there is none.
uint64_t common_table(const Introductions& all, std::span<const int> ranks) {
  for (const TableEntry& candidate : all[ranks.front()].tables) {
    if (std::ranges::all_of(ranks, [&](int rank) { return entry_in(all[rank], candidate.table) >= 0; }))
      return candidate.table;
  }
  return 0;
}

// The memory of a host, and if need be a table of liveness, on their way from its lowest rank to the others. Ranks in
// the same process get no files, but find them in the context.
class Handout {
 public:
  Handout(Context& context, int ranks, MemorySize memory_size, bool with_table)
      : context_(context), ranks_(ranks), bytes_(memory_size(ranks)), with_table_(with_table) {}

  void create() {
    files_[0] = create_shared_file(bytes_);
    if (with_table_) files_[1] = create_shared_file(LivenessTable::bytes_for(ranks_));
  }

  // The lowest rank lists where it goes. A rank without a box is in its process.
  void address_to(int rank, std::optional<DescriptorBox::Label> box) { waiting_.emplace_back(rank, box); }

  // Collective. Returns, for each rank, the one that it got memory from, or else itself. It takes several rounds if
  // the system allows too few descriptors to be on their way at once.
  std::vector<int> distribute(Exchange& exchange, DescriptorBox* box) {
    std::vector<int> senders(exchange.size());
    std::iota(senders.begin(), senders.end(), 0);
    for (bool is_over = false; !is_over;) {
      const std::vector<std::string> reports = exchange.all_gather(deliver_some());
      is_over = true;
      for (int sender = 0; sender < exchange.size(); ++sender) {
        Reader reader(reports[sender]);
        is_over &= reader.take<uint8_t>() == 0;
        while (!reader.rest().empty()) senders.at(reader.take<int>()) = sender;
      }
      if (box != nullptr && senders[exchange.rank()] != exchange.rank()) take(*std::exchange(box, nullptr));
    }
    return senders;
  }

  // Both are known by the endpoint of the lowest rank.
  void map(Assembly& assembly, EndpointId identity, int own_entry) const {
    assembly.memory =
        context_.regions.find_or_make(identity, [&] { return std::make_shared<Region>(file(0), bytes_); });
    if (!with_table_) return;
    assembly.liveness = context_.monitor.enter(identity, [&] {
      return std::make_unique<LivenessTable>(std::make_unique<Region>(file(1), LivenessTable::bytes_for(ranks_)),
                                             identity, own_entry, context_.progress.wake_name());
    });
  }

 private:
  // Returns whether more is to come, and the ranks that were reached.
  std::string deliver_some() {
    constexpr Seconds kLongestStall = 10s;
    std::string reached;
    while (!waiting_.empty()) {
      const auto& [rank, box] = waiting_.back();
      const std::optional<bool> is_delivered = box ? DescriptorBox::try_deliver(*box, files_.at(next_file_)) : true;
      if (!is_delivered) break;
      since_delivery_ = {};
      if (*is_delivered && box && with_table_ && next_file_++ == 0) continue;
      if (*is_delivered) reached += pack(rank);
      next_file_ = 0;
      waiting_.pop_back();
    }
    if (!waiting_.empty() && since_delivery_.elapsed() > kLongestStall) fail_system("hand out shared memory", EMFILE);
    return pack(uint8_t{!waiting_.empty()}) + reached;
  }

  void take(DescriptorBox& box) {
    files_[0] = box.take();
    if (with_table_) files_[1] = box.take();
  }

  [[nodiscard]] const Descriptor& file(size_t index) const {
    if (!files_[index]) fail(UNISONO_RANK_LOST, "the lowest rank of this host gave up during set-up");
    return files_[index];
  }

  Context& context_;
  int ranks_;
  size_t bytes_;
  bool with_table_;
  std::array<Descriptor, 2> files_;
  std::vector<std::pair<int, std::optional<DescriptorBox::Label>>> waiting_;
  size_t next_file_ = 0;
  Stopwatch since_delivery_;
};

void find_local_ranks(Roster& roster) {
  for (int rank = 0; rank < std::ssize(roster.host_of); ++rank) {
    if (roster.host_of[rank] == roster.host_of[roster.rank]) roster.local_ranks.push_back(rank);
  }
  roster.local_rank = roster.local_rank_of(roster.rank);
}

// The lowest rank of each host hands out the memory, and then tells everyone who got it. Returns each local rank's
// entry in the table of liveness.
std::map<int, int> share_memory(Assembly& assembly, Exchange& exchange, const Introductions& all,
                                const std::vector<int>& likely, std::optional<DescriptorBox>& box,
                                const std::vector<std::shared_ptr<LivenessTable>>& tables, MemorySize memory_size) {
  Roster& roster = assembly.roster;
  const int leader = likely.front();
  const auto is_beside_leader = [&](int rank) { return all[rank].card.process == all[leader].card.process; };
  const uint64_t table = common_table(all, likely);
  if (table != 0) assembly.liveness = *std::ranges::find(tables, table, &LivenessTable::identity);
  // In a new table, a process has the entry of its lowest rank.
  std::map<uint64_t, int> new_entries;
  std::map<int, int> entries;
  for (int index = 0; const int rank : likely) {
    const int new_entry = new_entries.try_emplace(all[rank].card.process, index++).first->second;
    entries[rank] = table != 0 ? entry_in(all[rank], table) : new_entry;
  }

  Handout handout(*assembly.context, int(likely.size()), memory_size, table == 0);
  if (roster.rank == leader) {
    handout.create();
    handout.map(assembly, all[leader].endpoint, entries[leader]);
    for (const int other : std::span(likely).subspan(1))
      handout.address_to(other, is_beside_leader(other) ? std::nullopt : std::optional(all[other].box));
  }
  roster.host_of = handout.distribute(exchange, is_beside_leader(roster.rank) ? nullptr : &box.value());
  find_local_ranks(roster);

  if (roster.host_of[roster.rank] != leader) {
    Handout own(*assembly.context, 1, memory_size, true);
    own.create();
    own.map(assembly, all[roster.rank].endpoint, 0);
    return {{roster.rank, 0}};
  }
  handout.map(assembly, all[leader].endpoint, entries[roster.rank]);
  return entries;
}

}  // namespace

void require_agreement(Exchange& exchange, const std::string& settings) {
  const std::vector<std::string> all = exchange.all_gather(settings);
  if (std::adjacent_find(all.begin(), all.end(), std::not_equal_to()) != all.end()) {
    fail(UNISONO_INVALID_SETTING, "settings differ between ranks{}\nGive every rank the same.", tabulate_by_rank(all));
  }
}

Assembly assemble(std::shared_ptr<Context> context, Exchange& exchange, const Settings& settings,
                  MemorySize memory_size) {
  Assembly assembly{std::move(context)};
  // The tables that this rank names are held until one is chosen.
  const std::vector<std::shared_ptr<LivenessTable>> tables = assembly.context->monitor.liveness_tables();
  std::optional<DescriptorBox> box;
  if (!exchange.is_in_one_process()) box.emplace();
  FirstIntroduction mine{};
  mine.endpoint = random_word();
  if (box) mine.box = box->label();
  mine.quota = cpu_quota();
  mine.cpus = usable_cpus();
  mine.card = {machine_identity(), network_identity(),         process_identity(),
               getpid(),           FixedText<64>(host_name()), locate_cpus(mine.cpus)};
  for (size_t index = 0; index < std::min(tables.size(), mine.tables.size()); ++index)
    mine.tables[index] = {tables[index]->identity(), tables[index]->own_entry()};
  const Introductions all = introduce(exchange, mine);

  Roster& roster = assembly.roster;
  roster.rank = exchange.rank();
  roster.crowded = is_crowded(all, mine);
  const std::map<int, int> entries =
      share_memory(assembly, exchange, all, likely_local_ranks(all, roster.rank, settings), box, tables, memory_size);
  box.reset();

  std::vector<Member> members(all.size());
  for (int rank = 0; rank < exchange.size(); ++rank) {
    members[rank] = {all[rank].card, roster.local_rank_of(rank) >= 0 ? entries.at(rank) : -1, nullptr};
    roster.endpoints.push_back(all[rank].endpoint);
  }
  if (roster.local_size() != exchange.size() && settings.supplied_transport != nullptr && !settings.encrypt) {
    assembly.supplied_transport = *settings.supplied_transport;
  } else if (roster.local_size() != exchange.size()) {
    if (settings.supplied_transport != nullptr && roster.rank == 0)
      Log(settings.log, 0).info("the program's transport is not used, since it cannot be encrypted");
    join_network(assembly, members, exchange, settings);
  }
  for (Member& member : members) roster.members.push_back(std::make_shared<const Member>(std::move(member)));
  return assembly;
}

Assembly assemble_from(const Assembly& parent, std::span<const int> ranks, Exchange& exchange, MemorySize memory_size) {
  Assembly assembly{parent.context, parent.liveness, nullptr, parent.network, parent.transport};
  Roster& roster = assembly.roster;
  roster.rank = exchange.rank();
  roster.crowded = parent.roster.crowded;
  std::map<int, int> leaders;
  for (const int rank : ranks) {
    roster.host_of.push_back(leaders.try_emplace(parent.roster.host_of[rank], roster.size()).first->second);
    roster.members.push_back(parent.roster.members[rank]);
  }
  find_local_ranks(roster);
  if (roster.on_one_host()) assembly.network = nullptr;

  // The lowest rank makes the memory while the others make their boxes.
  const int leader = roster.local_ranks.front();
  Introduction mine{random_word(), {}};
  Handout handout(*assembly.context, roster.local_size(), memory_size, false);
  std::optional<DescriptorBox> box;
  if (roster.rank == leader) {
    handout.create();
    handout.map(assembly, mine.endpoint, 0);
  } else if (!roster.is_in_this_process(leader)) {
    mine.box = box.emplace().label();
  }
  const std::vector<Introduction> all = exchange.all_gather_values(mine);
  for (const Introduction& other : all) roster.endpoints.push_back(other.endpoint);
  for (const int other : roster.local_ranks) {
    if (roster.rank == leader && !roster.is_in_this_process(other)) handout.address_to(other, all[other].box);
  }
  // A rank that cannot be reached has died, which the round shows.
  handout.distribute(exchange, box ? &*box : nullptr);
  handout.map(assembly, all[leader].endpoint, 0);
  return assembly;
}

}  // namespace unisono::impl
