#!/bin/sh
# Installs the build, moves the installed copy, and builds and runs the examples against it alone.
set -eu
cmake=$1 build=$2 source=$3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"$cmake" --install "$build" --prefix "$work/first" > /dev/null
prefix=$work/moved
mv first "$prefix"
examples=$prefix/share/unisono/examples

if grep -rlIF -e "$source" -e "$build" "$prefix" || readelf -d "$prefix"/bin/* "$prefix"/lib/*.so | grep -F "$build"; then
  echo "the installed copy refers to the checkout"
  exit 1
fi
if nm -D --defined-only "$prefix/lib/libunisono.so" | grep -v ' unisono_'; then
  echo "the library exports names that are not its own"
  exit 1
fi

prints() {
  expected=$1
  shift
  timeout 60 "$prefix/bin/unisono" run -n 3 -- "$@" > output
  grep "$expected" output
}

# shellcheck disable=SC2046
cc -std=c99 -pedantic -Wall -Werror "$examples/first.c" -o first_c \
  $(PKG_CONFIG_PATH="$prefix/lib/pkgconfig" pkg-config --cflags --libs unisono)
prints "rank 2: the sum is 6" ./first_c

"$cmake" -S "$examples" -B build -DCMAKE_PREFIX_PATH="$prefix" > /dev/null
"$cmake" --build build --target first_c first_cpp > /dev/null
prints "rank 2: the sum is 6" build/first_cpp
prints ": right" "$prefix/bin/unisono-poisson" --grid 64
prints "3 ranks as processes" "$prefix/bin/unisono" bench --sizes 1K
