#include "bootstrap/noticeboard.h"

#include "bootstrap/invitation.h"
#include "bootstrap/token.h"

namespace unisono::impl {
namespace {

enum class NoticeKind : uint8_t { invitation, failure };

// Ranks cannot tell by counting which attempt they belong to: each node counts its own restarts, and a rank may have
// died before it could count. So they follow whatever notice is there, and look again as long as it leads nowhere.
class NoticeFollower {
 public:
  NoticeFollower(std::shared_ptr<Noticeboard> board, Settings settings)
      : board_(std::move(board)), settings_(std::move(settings)) {}

  void operator()(BootstrapPlace& place) {
    const std::string notice = board_->read();
    const std::optional<std::string> before = std::exchange(notice_, notice);
    if (notice == before) return;
    place.addresses.clear();
    place.problem = fmt::format("it has left no address with {}", board_->name);
    if (notice.empty()) return;
    Reader reader(notice);
    if (reader.take<NoticeKind>() == NoticeKind::invitation) return follow(reader.rest(), place);
    const Error reason = unpack_error(reader);
    if (before || !board_->outlives_failure) fail(reason.status(), "rank 0 failed during set-up: {}", reason.what());
    place.problem = fmt::format("it has failed, in this attempt or an earlier one: {}", reason.what());
  }

 private:
  void follow(std::string_view bytes, BootstrapPlace& place) const {
    const std::optional<Invitation> invitation = Invitation::unpack(bytes);
    if (!invitation) fail(UNISONO_MISMATCH, "rank 0 runs another version of Unisono");
    BootstrapPlace named = invitation->place(settings_);
    place.addresses = std::move(named.addresses);
    place.secret = named.secret;
    place.problem = "it listens only in its own network namespace, since all ranks seemed to be on one host";
    if (place.addresses.empty() && !board_->outlives_ranks)
      fail(UNISONO_UNSUPPORTED, "cannot reach rank 0: {}", place.problem);
  }

  std::shared_ptr<Noticeboard> board_;
  Settings settings_;
  std::optional<std::string> notice_;
};

BootstrapPlace invite_through(Noticeboard& board, const Settings& settings) {
  constexpr size_t kLongestNotice = 480;  // In hexadecimal, it fits a value of PMI's.
  const bool is_one_host = board.local_size == board.size;
  std::string notice;
  BootstrapPlace place;
  try {
    if (!is_one_host) require_token_to_encrypt(settings, board.name);
    if (board.rank == 0) {
      const Invitation invitation =
          Invitation::to_this_process(is_one_host ? UNISONO_THIS_HOST : UNISONO_ANY_HOST, settings);
      notice = pack(NoticeKind::invitation) + invitation.pack();
      place = invitation.place(settings);
      place.server = invitation.take_server();
    }
  } catch (const Error& error) {
    board.post((pack(NoticeKind::failure) + pack_error(error)).substr(0, kLongestNotice));
    throw;
  }
  board.post(notice);
  return place;
}

}  // namespace

std::unique_ptr<Exchange> bootstrap_through(const std::shared_ptr<Noticeboard>& board, const Settings& settings) {
  if (board->size == 1) return std::make_unique<SoloExchange>();
  BootstrapPlace place = invite_through(*board, settings);
  if (board->rank != 0) {
    place.token = token_secret(settings);
    place.rules = SetUpRules::of(settings);
    place.absence = board->outlives_ranks ? BootstrapPlace::Absence::outdated : BootstrapPlace::Absence::final;
    place.refresh = NoticeFollower(board, settings);
    place.refresh(place);
  }
  return std::make_unique<BootstrapClient>(board->rank, board->size, std::move(place), Patience(settings),
                                           Log(settings.log, board->rank));
}

}  // namespace unisono::impl
