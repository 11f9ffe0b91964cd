#include "paths/staged/staged_parts.h"

#include "cpu/copies.h"

namespace unisono::impl {
namespace {

Steps copy_chunk(Arguments chunk, std::byte*& host) {
  chunk.collective == Collective::send ? copy_plain(host, chunk.in, chunk.count)
                                       : copy_plain(chunk.out, host, chunk.count);
  host += chunk.count;
  co_return;
}

// As a staged message, whose other end is `host`. It goes after the stream's work, and ends once the copies have.
Steps pass(const Call& whole, Arguments arguments, std::byte* host, std::shared_ptr<Copier> copier,
           Counters& counters) {
  Call message(arguments);
  message.stream = whole.stream;
  message.residence = whole.residence;
  const size_t chunk_bytes = copier->slot_bytes();
  Pipeline pipeline(message, 0, 1, message.count, chunk_bytes, std::move(copier));
  Steps chunks = pipeline.run(std::nullopt, [&](const Arguments& chunk) { return copy_chunk(chunk, host); }, counters);
  co_await std::move(chunks);
}

}  // namespace

Steps stage_parts(const Call& call, int ranks, std::shared_ptr<Copier> copier,
                  std::function<Steps(const Call& on_host)> host_call, Counters& counters) {
  const bool has_pointers = call.parts.source == Parts::behind_pointers;
  const size_t runs = has_pointers ? call.parts.held : 1;
  const size_t run_bytes = part_bytes(call, ranks) * (has_pointers ? 1 : call.parts.held);
  // Even parts in host memory are copied, since the stream may yet have to write them.
  std::vector<std::byte> parts(runs * run_bytes);
  std::vector<std::byte> result(call.count * kTypes[call.parts.terms.out_type].size);
  for (size_t run = 0; run < runs && run_bytes != 0; ++run) {
    const void* const data = has_pointers ? static_cast<const void* const*>(call.parts.holder)[run] : call.in;
    const Arguments download{
        .collective = Collective::send, .in = static_cast<const std::byte*>(data), .count = run_bytes};
    co_await pass(call, download, parts.data() + run * run_bytes, copier, counters);
  }

  Call on_host = call;
  on_host.become_step_of(call);
  on_host.placement = Placement::host;
  on_host.in = parts.data();
  on_host.out = result.data();
  if (has_pointers) on_host.parts.source = Parts::in_input;
  co_await host_call(on_host);

  const Arguments upload{.collective = Collective::receive, .out = call.out, .count = result.size()};
  co_await pass(call, upload, result.data(), copier, counters);
}

}  // namespace unisono::impl
