#pragma once

#include "comm/communicator.h"
#include "growth/lobby.h"

namespace unisono::impl {

// An exchange among the members of a communicator and newcomers, on a member. The members trade among themselves, and
// each speaks for the newcomers from its lobby. So a newcomer's failure reaches all members in the same round, and does
// no harm to their communicator.
class AdmissionExchange final : public Exchange {
 public:
  struct Guest {
    Applicant applicant;
    int rank;
  };

  AdmissionExchange(const Communicator& members, Exchange& among_members, std::vector<Guest> guests, int rank,
                    int size);

  [[nodiscard]] Secret secret() const override { return secret_; }
  [[nodiscard]] Seconds round_trip() const override { return members_.roster().member(members_.rank()).round_trip; }

 private:
  std::vector<std::string> trade(std::string_view mine) override;
  // Nothing if it has gone, or is silent.
  std::optional<std::string> hear(Applicant& applicant) const;
  void tell_guests(const std::string& round);

  const Communicator& members_;
  Secret secret_ = members_.lineage().lobby->secret();
  Exchange& among_members_;
  std::vector<Guest> guests_;
  Seconds longest_silence_ = Applicant::kLongestSilence;
};

}  // namespace unisono::impl
