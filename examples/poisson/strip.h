// One rank's rows of the grid, and the arithmetic on them. The solver is the same on the host and on a GPU.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

// A vector has `rows` + 2 rows of `width` values: its first and last rows are halos, copies of the neighbours' edges.
struct Shape {
  int rows;
  int width;

  [[nodiscard]] size_t inner() const { return size_t(rows) * width; }
  [[nodiscard]] size_t with_halos() const { return inner() + 2 * size_t(width); }
};

// All pointers are to this strip's memory, scalars too, so on a GPU an iteration never waits for the host.
class Strip {
 public:
  virtual ~Strip() = default;

  // The stream that orders all work; null on the host.
  [[nodiscard]] virtual void* stream() const = 0;
  // Zeroed, and freed with the strip.
  virtual double* allocate(size_t count) = 0;
  // Either side may be host memory.
  virtual void copy(double* to, const double* from, size_t count) = 0;
  virtual void synchronize() = 0;

  // out = 4 * in - its four neighbours
  virtual void apply_laplacian(const double* in, double* out) = 0;
  // *result = this rank's part of a . b
  virtual void dot(const double* a, const double* b, double* result) = 0;
  // out = a + sign * (*numerator / *denominator) * b
  virtual void add_scaled(double* out, const double* a, double sign, const double* numerator, const double* denominator,
                          const double* b) = 0;
};

std::unique_ptr<Strip> make_host_strip(Shape shape);
std::unique_ptr<Strip> make_cuda_strip(Shape shape);
