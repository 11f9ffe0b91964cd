#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "strip.h"

namespace {

class HostStrip final : public Strip {
 public:
  explicit HostStrip(Shape shape) : width_(shape.width), end_(width_ + shape.inner()) {}

  [[nodiscard]] void* stream() const override { return nullptr; }
  double* allocate(size_t count) override { return memory_.emplace_back(count).data(); }
  void copy(double* to, const double* from, size_t count) override { std::copy_n(from, count, to); }
  void synchronize() override {}

  void apply_laplacian(const double* in, double* out) override {
    for (size_t row = width_; row < end_; row += width_) {
      for (size_t i = row; i < row + width_; ++i) {
        const double beside = (i > row ? in[i - 1] : 0) + (i + 1 < row + width_ ? in[i + 1] : 0);
        out[i] = 4 * in[i] - beside - in[i - width_] - in[i + width_];
      }
    }
  }

  void dot(const double* a, const double* b, double* result) override {
    *result = std::transform_reduce(a + width_, a + end_, b + width_, 0.0);
  }

  void add_scaled(double* out, const double* a, double sign, const double* numerator, const double* denominator,
                  const double* b) override {
    const double scale = *denominator == 0 ? 0 : sign * *numerator / *denominator;
    for (size_t i = width_; i < end_; ++i) out[i] = a[i] + scale * b[i];
  }

 private:
  size_t width_;
  size_t end_;
  std::vector<std::vector<double>> memory_;
};

}  // namespace

std::unique_ptr<Strip> make_host_strip(Shape shape) { return std::make_unique<HostStrip>(shape); }

#ifndef UNISONO_CUDA
std::unique_ptr<Strip> make_cuda_strip(Shape /*shape*/) {
  throw std::runtime_error("this solver was built without CUDA");
}
#endif
