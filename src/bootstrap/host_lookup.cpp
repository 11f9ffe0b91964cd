#include "bootstrap/host_lookup.h"

#include "base/text.h"
#include "os/process.h"

namespace unisono::impl {

HostLookup::HostLookup(std::string host, uint16_t port) : host_(std::move(host)), port_(port) {
  if (host_.starts_with('[') && host_.ends_with(']')) host_ = host_.substr(1, host_.size() - 2);
  if (const std::optional<Address> literal = Address::parse(host_, port)) addresses_ = {*literal};
  is_literal_ = !addresses_.empty();
  problem_ = fmt::format("cannot find the host {}: the name server does not answer", quote(host_));
}

void HostLookup::advance() {
  if (pending_.valid() && pending_.wait_for(0s) == std::future_status::ready) {
    const Answer answer = std::exchange(pending_, {}).get();
    if (!answer.addresses.empty()) addresses_ = answer.addresses;
    problem_ = answer.problem;
    ++answers_;
    since_answer_ = {};
  }
  // Thousands of ranks may be asking one server.
  if (is_literal_ || pending_.valid() || since_answer_.elapsed() < std::min<Seconds>(answers_ * 100ms, 2s)) return;
  const auto promise = std::make_shared<std::promise<Answer>>();
  const std::shared_future<Answer> future = promise->get_future();
  start_thread("unisono-lookup", [promise, host = host_, port = port_] {
    Answer answer;
    try {
      answer.addresses = Address::resolve(host, port);
    } catch (...) {
      answer.problem = current_error().what();
    }
    promise->set_value(std::move(answer));
  }).detach();
  pending_ = future;
}

void HostLookup::wait(const Patience& patience) {
  for (const Stopwatch stopwatch; stopwatch.elapsed() < patience.timeout; patience.pause_after(stopwatch.elapsed())) {
    advance();
    if (is_literal_ || answers_ != 0) return;
  }
}

}  // namespace unisono::impl
