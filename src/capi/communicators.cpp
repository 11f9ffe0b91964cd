
#include "bootstrap/callback_exchange.h"
#include "bootstrap/id.h"
#include "bootstrap/launch.h"
#include "bootstrap/thread_exchange.h"
#include "capi/submit.h"
#include "comm/grow.h"
#include "comm/join.h"
#include "comm/shrink.h"

using namespace unisono::impl;

namespace {

int ways_to_meet(const unisono_comm_options& options) {
  const std::array given{options.id != nullptr, options.all_gather != nullptr,
                         options.store_set != nullptr || options.store_get != nullptr};
  return int(std::count(given.begin(), given.end(), true));
}

std::unique_ptr<Exchange> bootstrap(const unisono_comm_options& options, const Environment& environment,
                                    const Settings& settings) {
  if (ways_to_meet(options) > 1) fail(UNISONO_INVALID_ARGUMENT, "give only one of an id, an all_gather and a store");
  if (ways_to_meet(options) == 0 && (options.rank != 0 || options.rank_count != 0)) {
    fail(UNISONO_INVALID_ARGUMENT, "rank and rank_count need an id, an all_gather or a store");
  }
  try {
    if (options.id != nullptr) return bootstrap_by_id(*options.id, options.rank, options.rank_count, settings);
    if (ways_to_meet(options) == 0) return bootstrap_by_environment(environment, settings);
    return bootstrap_by_callbacks(options, settings);
  } catch (const Error&) {
    if (settings.error) throw Error(*settings.error);  // The likely cause.
    throw;
  }
}

Settings settings_for(const unisono_comm_options& options, const Environment& environment) {
  Settings settings = read_settings(environment);
  settings.timeout = read_timeout(options.timeout, settings.timeout);
  settings.mixed_placement = options.mixed_placement != 0;
  settings.joinable = options.joinable != 0;
  settings.idle = {options.idle, options.idle_context, read_timeout(options.idle_interval, IdleHook().interval)};
  settings.accepts_shorter = options.accepts_shorter != 0;
  settings.enqueue_ahead = options.enqueue_ahead != 0;
  if (options.stops_streams != 0 && !settings.gpu_failure) settings.gpu_failure = GpuFailure::stop;
  if (settings.enqueue_ahead && (settings.mixed_placement || options.transport != nullptr))
    fail(UNISONO_INVALID_ARGUMENT, "enqueue_ahead goes with neither mixed_placement nor a transport");
  if (const unisono_transport* const transport = settings.supplied_transport = options.transport) {
    if (transport->post_send == nullptr || transport->post_receive == nullptr || transport->test == nullptr ||
        transport->cancel == nullptr)
      fail(UNISONO_INVALID_ARGUMENT, "a transport needs post_send, post_receive, test and cancel");
    if (settings.joinable) fail(UNISONO_UNSUPPORTED, "a communicator with a transport cannot be joinable");
    settings.multicast = Usage::off;
  }
  return settings;
}

const char* name_in(const unisono_comm_options& options) { return options.name != nullptr ? options.name : "world"; }

// Where the options or the settings lead a newcomer.
std::optional<Entrance> entrance_for(const unisono_comm_options& options, const Settings& settings) {
  if (options.id != nullptr) return Entrance::by_id(*options.id, settings);
  if (ways_to_meet(options) == 0 && settings.address) return Entrance::by_address(settings);
  return std::nullopt;
}

std::unique_ptr<Communicator> create_first(Exchange& exchange, const Settings& settings, const char* name,
                                           const unisono_comm_options* meeting) {
  if (settings.joinable && exchange.size() > kMostRanksToShrink)
    fail(UNISONO_UNSUPPORTED, "a joinable communicator has at most {} ranks", kMostRanksToShrink);
  std::unique_ptr<Communicator> first = Communicator::create(exchange, settings, name, Patience(settings));
  if (settings.joinable)
    open_to_newcomers(*first, exchange, meeting != nullptr ? entrance_for(*meeting, settings) : std::nullopt);
  return first;
}

Successor join_as(int rank, const unisono_comm_options& options, const Settings& settings) {
  if (settings.error) throw Error(*settings.error);
  if (rank < UNISONO_ANY_RANK || rank >= kMostRanks)
    fail(UNISONO_INVALID_ARGUMENT, "the rank is {}, but must be from 0 to {}, or UNISONO_ANY_RANK", rank,
         kMostRanks - 1);
  std::optional<Entrance> entrance = entrance_for(options, settings);
  if (!entrance) fail(UNISONO_INVALID_ARGUMENT, "joining a running job needs its id, or UNISONO_ADDRESS");
  return join_job(std::move(*entrance), rank, settings, name_in(options));
}

// Set-up blocks, so each rank but the first borrows a thread for it.
std::vector<std::unique_ptr<Communicator>> create_in_threads(int size, const Settings& settings, const char* name) {
  ThreadExchange::Board board(size);
  std::vector<std::unique_ptr<Communicator>> created(size);
  std::vector<std::optional<Error>> errors(size);
  const auto create = [&](int rank) {
    try {
      ThreadExchange exchange(board, rank, size);
      created[rank] = create_first(exchange, settings, name, nullptr);
    } catch (...) {
      errors[rank] = current_error();
    }
  };
  std::vector<std::thread> threads;
  try {
    threads.reserve(size);
    for (int rank = 1; rank < size; ++rank)
      threads.push_back(start_thread("unisono-boot", [&, rank] { create(rank); }));
    create(0);
  } catch (...) {
    board.give_up(errors[0].emplace(current_error()));
  }
  for (std::thread& thread : threads) thread.join();
  for (const std::optional<Error>& error : errors) {
    if (error) throw Error(*error);
  }
  return created;
}

unisono_comm* handle_of(std::unique_ptr<Communicator> communicator) {
  return reinterpret_cast<unisono_comm*>(communicator.release());
}

std::unique_ptr<Communicator> hand_over(Successor successor, uint64_t* finished_by_all) {
  if (finished_by_all != nullptr) *finished_by_all = successor.finished_by_all;
  return std::move(successor.communicator);
}

unisono_comm_options read_without_ranks(const unisono_comm_options* options) {
  const unisono_comm_options chosen = read_options(options);
  if (ways_to_meet(chosen) != 0 || chosen.rank != 0 || chosen.rank_count != 0) {
    fail(UNISONO_INVALID_ARGUMENT, "here the options cannot give ranks or a way to meet");
  }
  return chosen;
}

template <class Make>
unisono_status derive(const char* function, unisono_comm* comm, const unisono_comm_options* options,
                      const std::string& suffix, unisono_comm** result, const Make& make) {
  return guarded(function, [&] {
    required(result, "the place for the result") = nullptr;
    Communicator& parent = communicator_of(comm);
    const Scheduler::Stay stay = parent.stay();
    if (open_group() != nullptr) fail(UNISONO_INVALID_ARGUMENT, "it cannot be part of a group");
    parent.membership().throw_if_supplied();
    const unisono_comm_options chosen = read_without_ranks(options);
    if (chosen.mixed_placement != 0 || chosen.idle != nullptr || chosen.transport != nullptr ||
        chosen.accepts_shorter != 0 || chosen.joinable != 0 || chosen.enqueue_ahead != 0 || chosen.stops_streams != 0) {
      fail(UNISONO_INVALID_ARGUMENT, "here the options can give only a name and a timeout");
    }
    *result = handle_of(make(parent, Offspring{chosen.name != nullptr ? chosen.name : parent.name() + suffix,
                                               read_timeout(chosen.timeout, parent.settings().timeout)}));
  });
}

}  // namespace

unisono_status unisono_id_create(unisono_reach reach, unisono_id* id) {
  return guarded(__func__, [&] {
    unisono_id& result = required(id, "id");
    result = create_id(reach, read_settings(environment_of_caller()));
  });
}

unisono_status unisono_comm_create(const unisono_comm_options* options, unisono_comm** comm) {
  return guarded(__func__, [&] {
    required(comm, "comm") = nullptr;
    const unisono_comm_options chosen = read_options(options);
    const Environment environment = environment_of_caller();
    const Settings settings = settings_for(chosen, environment);
    if (settings.join && settings.joinable) {
      const int rank = chosen.id != nullptr ? chosen.rank : settings.rank.value_or(UNISONO_ANY_RANK);
      *comm = handle_of(join_as(rank, chosen, settings).communicator);
    } else if (settings.join && ways_to_meet(chosen) == 0) {
      fail(UNISONO_INVALID_SETTING, "UNISONO_JOIN is on, but the program does not create its communicator as joinable");
    } else {
      *comm = handle_of(create_first(*bootstrap(chosen, environment, settings), settings, name_in(chosen), &chosen));
    }
  });
}

unisono_status unisono_comm_join(const unisono_comm_options* options, int rank, unisono_comm** comm,
                                 uint64_t* finished_by_all) {
  return guarded(__func__, [&] {
    required(comm, "comm") = nullptr;
    unisono_comm_options chosen = read_options(options);
    chosen.joinable = 1;
    if (chosen.rank != 0 || chosen.rank_count != 0)
      fail(UNISONO_INVALID_ARGUMENT, "here the options cannot give ranks");
    *comm = handle_of(hand_over(join_as(rank, chosen, settings_for(chosen, environment_of_caller())), finished_by_all));
  });
}

unisono_status unisono_comm_id(const unisono_comm* comm, unisono_id* id) {
  return guarded(__func__, [&] {
    unisono_id& result = required(id, "id");
    result = communicator_of(comm).id_for_newcomers();
  });
}

unisono_status unisono_comm_newcomers(unisono_comm* comm, int* count) {
  return guarded(__func__, [&] {
    int& result = required(count, "count");
    if (open_group() != nullptr) fail(UNISONO_INVALID_ARGUMENT, "it cannot be part of a group");
    Communicator& members = communicator_of(comm);
    const Scheduler::Stay stay = members.stay();
    result = count_newcomers(members);
  });
}

unisono_status unisono_comm_grow(unisono_comm* comm, int most_ranks, const unisono_comm_options* options,
                                 unisono_comm** grown, uint64_t* finished_by_all) {
  return derive(__func__, comm, options, "", grown, [&](Communicator& members, const Offspring& offspring) {
    return hand_over(grow(members, most_ranks, offspring), finished_by_all);
  });
}

unisono_status unisono_comm_create_all(int rank_count, const unisono_comm_options* options, unisono_comm** comms) {
  return guarded(__func__, [&] {
    if (rank_count < 1 || rank_count > kMostLocalRanks) {
      fail(UNISONO_INVALID_ARGUMENT, "the rank count is {}, but must be from 1 to {}", rank_count, kMostLocalRanks);
    }
    std::fill_n(&required(comms, "comms"), rank_count, nullptr);
    const unisono_comm_options chosen = read_without_ranks(options);
    std::vector<std::unique_ptr<Communicator>> created =
        create_in_threads(rank_count, settings_for(chosen, environment_of_caller()), name_in(chosen));
    std::transform(std::move_iterator(created.begin()), std::move_iterator(created.end()), comms, handle_of);
  });
}

unisono_status unisono_comm_split(unisono_comm* comm, int color, int key, const unisono_comm_options* options,
                                  unisono_comm** part) {
  return derive(
      __func__, comm, options, '/' + std::to_string(color), part,
      [&](Communicator& parent, const Offspring& offspring) { return make_split(parent, color, key, offspring); });
}

unisono_status unisono_comm_duplicate(unisono_comm* comm, const unisono_comm_options* options, unisono_comm** copy) {
  return derive(__func__, comm, options, "/copy", copy,
                [](Communicator& parent, const Offspring& offspring) { return make_duplicate(parent, offspring); });
}

unisono_status unisono_comm_subset(unisono_comm* comm, const int* ranks, int rank_count,
                                   const unisono_comm_options* options, unisono_comm** subset) {
  return derive(__func__, comm, options, "/subset", subset, [&](Communicator& parent, const Offspring& offspring) {
    if (rank_count < 0 || (ranks == nullptr && rank_count != 0))
      fail(UNISONO_INVALID_ARGUMENT, "the list of {} ranks is missing", rank_count);
    return make_subset(parent, {ranks, size_t(rank_count)}, offspring);
  });
}

unisono_status unisono_comm_shrink(unisono_comm* comm, double patience, const unisono_comm_options* options,
                                   unisono_comm** survivors, uint64_t* finished_by_all) {
  return derive(__func__, comm, options, "", survivors, [&](Communicator& old, const Offspring& offspring) {
    return hand_over(shrink(old, read_timeout(patience, old.settings().timeout), offspring), finished_by_all);
  });
}

uint64_t unisono_comm_finished_calls(const unisono_comm* comm) {
  return comm != nullptr ? communicator_of(comm).finished_calls() : 0;
}

uint64_t unisono_comm_counter(const unisono_comm* comm, unisono_counter counter) {
  return comm != nullptr ? communicator_of(comm).counter(counter) : 0;
}

unisono_status unisono_comm_abort(unisono_comm* comm, const char* reason) {
  return guarded(__func__, [&] { communicator_of(comm).abort(reason != nullptr ? reason : ""); });
}

unisono_status unisono_comm_destroy(unisono_comm* comm) {
  return guarded(__func__, [&] {
    if (comm != nullptr) Communicator::destroy(std::unique_ptr<Communicator>(&communicator_of(comm)));
  });
}

int unisono_comm_rank(const unisono_comm* comm) { return comm != nullptr ? communicator_of(comm).rank() : -1; }

int unisono_comm_size(const unisono_comm* comm) { return comm != nullptr ? communicator_of(comm).size() : -1; }

unisono_status unisono_comm_check(const unisono_comm* comm) {
  return guarded(__func__, [&] { communicator_of(comm).check(); });
}
