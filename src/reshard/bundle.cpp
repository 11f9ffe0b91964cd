#include "reshard/bundle.h"

#include <algorithm>

#include "reshard/gpu_copies.h"

namespace unisono::impl {

static_assert(Bundle::kPieceBytes <= StridedCopier::kStagingBytes);

Piece::Piece(const Bundle& bundle, size_t index, size_t number)
    : bundle_(&bundle),
      number_(number),
      start_(index * (Bundle::kPieceBytes / bundle.width())),
      count_(std::min(Bundle::kPieceBytes / bundle.width(), bundle.count - start_)),
      first_segment_(std::ranges::upper_bound(bundle.segments, start_, {}, &Bundle::Segment::start) -
                     bundle.segments.begin() - 1) {}

// Calls `visit(segment, first element in its views, count, bytes of the piece before)`.
template <class Visit>
void Piece::for_each_part(const Visit& visit) const {
  for (size_t done = 0, index = first_segment_; done < count_; ++index) {
    const Bundle::Segment& segment = bundle_->segments[index];
    const size_t skipped = start_ + done - segment.start;
    const size_t count = std::min(segment.count - skipped, count_ - done);
    visit(segment, segment.first + skipped, count, done * bundle_->width());
    done += count;
  }
}

std::byte* Piece::in_place(Side side) const {
  const Bundle::Segment& segment = bundle_->segments[first_segment_];
  const size_t skipped = start_ - segment.start;
  if (skipped + count_ > segment.count) return nullptr;
  return (segment.*side).in_one_run(segment.first + skipped, count_, bundle_->type);
}

std::span<std::byte> Piece::fetch(Side side, std::byte* room) const {
  if (std::byte* const place = in_place(side)) return {place, bytes()};
  read(side, room);
  return {room, bytes()};
}

void Piece::read(Side side, std::byte* to) const {
  PieceStager stager;
  for_each_part([&](const Bundle::Segment& segment, size_t first, size_t count, size_t offset) {
    const View& view = segment.*side;
    if (view.copier() != nullptr) return stager.add_read(view, first, count, bundle_->type, offset);
    view.read(first, count, bundle_->type, to + offset);
  });
  stager.read(to);
}

void Piece::write(const std::byte* from) const {
  PieceStager stager;
  for_each_part([&](const Bundle::Segment& segment, size_t first, size_t count, size_t offset) {
    if (segment.target.copier() != nullptr) return stager.add_write(segment.target, first, count, offset);
    segment.target.write(first, count, from + offset);
  });
  stager.write(from);
}

}  // namespace unisono::impl
