#include "comm/join.h"

#include "growth/application.h"
#include "growth/lobby.h"

namespace unisono::impl {
namespace {

// A newcomer that can never be set up, as behind a firewall, costs the members a pause each time.
constexpr int kMostAdmissions = 8;

class ExchangeThroughLobby final : public Exchange {
 public:
  ExchangeThroughLobby(Application& application, const Admission& admission)
      : Exchange(admission.rank, admission.size), application_(application) {}

  [[nodiscard]] Secret secret() const override { return application_.entrance().secret; }

 private:
  std::vector<std::string> trade(std::string_view mine) override {
    return unpack_round(application_.trade(mine), size());
  }

  Application& application_;
};

// Its steps match those of admit() in grow.cpp.
std::unique_ptr<Communicator> set_up_as_newcomer(Application& application, const Admission& admission,
                                                 const Settings& settings, std::string_view name) {
  std::pair context{&application, settings.idle};
  const auto stay_in_touch = [](void* given) {
    const auto [applying, users] = *static_cast<decltype(context)*>(given);
    applying->ping_if_due();
    return users.function != nullptr ? users.function(users.context) : 0;
  };
  ExchangeThroughLobby exchange(application, admission);
  std::vector<int> job_ranks = exchange.all_gather_values(int(admission.job_rank));
  std::unique_ptr<Communicator> communicator =
      Communicator::create(exchange, settings, name, Patience(kTimeForNewcomer, {stay_in_touch, &context}));
  exchange.all_gather({});
  communicator->continue_lineage(
      {std::make_shared<Lobby>(application.entrance(), shared_settings(settings)), std::move(job_ranks)});
  return communicator;
}

}  // namespace

void open_to_newcomers(Communicator& first, Exchange& exchange, std::optional<Entrance> entrance) {
  const Settings settings = first.settings_for_offspring(first.settings().timeout);
  Lineage lineage{nullptr, std::vector<int>(first.size())};
  std::iota(lineage.job_ranks.begin(), lineage.job_ranks.end(), 0);
  if (!entrance) {
    std::string own;
    if (first.rank() == 0) {
      lineage.lobby = std::make_shared<Lobby>(Entrance::anywhere(settings), shared_settings(settings));
      own = pack(lineage.lobby->invitation());
    }
    entrance = Entrance::by_invitation(Reader(exchange.all_gather(own).front()).take<Invitation>(), settings);
  }
  if (!lineage.lobby) lineage.lobby = std::make_shared<Lobby>(std::move(*entrance), shared_settings(settings));
  first.continue_lineage(std::move(lineage));
}

Successor join_job(Entrance entrance, int wish, const Settings& settings, std::string_view name) {
  if (settings.error) throw Error(*settings.error);
  // Its threads start now, and not while the members wait.
  const std::shared_ptr<Context> context = Context::of_this_thread();
  Application application(std::move(entrance), wish, shared_settings(settings), settings);
  for (int admissions = 1;; ++admissions) {
    const Admission admission = application.await_admission();
    try {
      return {set_up_as_newcomer(application, admission, settings, name), admission.finished_by_all};
    } catch (const Error& error) {
      if (Patience::is_interruption(error)) throw;
      if (admissions == kMostAdmissions)
        fail(error.status(), "a newcomer was admitted {} times, and could not be set up: {}", admissions, error.what());
    }
    application.hang_up();
    for (const Stopwatch rest; rest.elapsed() < 10ms * (1 << admissions);) Patience(settings).pause({}, 10ms);
  }
}

}  // namespace unisono::impl
