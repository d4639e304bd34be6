#!/bin/sh
# Installs the missing system packages.
#   setup.sh build       to build and run the library
#   setup.sh test        to test it as well
#   setup.sh fuzz        to fuzz its parsers
#   setup.sh data DIR    prints the directory of Fashion-MNIST, downloading it to DIR if necessary
set -eu

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu. If the build fails, install the equivalents of: $*" >&2
    return 0
  fi
  missing=
  for package; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
  done
  [ -n "$missing" ] || return 0
  echo "Installing:$missing" >&2
  as_root=
  [ "$(id -u)" = 0 ] || as_root=sudo
  $as_root apt-get update -qq >&2
  # shellcheck disable=SC2086
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $missing >/dev/null
}

download_dataset() {
  mkdir -p "$1"
  for file in train-images-idx3 train-labels-idx1 t10k-images-idx3 t10k-labels-idx1; do
    target="$1/$file-ubyte.gz"
    [ -f "$target" ] && continue
    echo "Downloading $target from Fashion-MNIST's publisher, Zalando Research" >&2
    curl -fsSL -o "$target.part" "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/$file-ubyte.gz"
    mv "$target.part" "$target"
  done
}

case "$1" in
  build)
    # Mesa has the drivers for AMD and Intel GPUs, and lavapipe for a machine with none.
    install_packages g++ ninja-build python3-venv libfmt-dev nlohmann-json3-dev libxxhash-dev \
      libcli11-dev zlib1g-dev libminizip-dev libcurl4-openssl-dev libstb-dev \
      libvulkan1 mesa-vulkan-drivers
    ;;
  test)
    # Exported kernels run in Chromium, and from their Metal source under clang's sanitizers.
    install_packages libgtest-dev libgmock-dev python3-dev chromium clang libclang-rt-dev
    ;;
  fuzz)
    install_packages clang-22 libclang-rt-22-dev
    ;;
  data)
    packaged=/usr/share/datasets/fashion-mnist
    if command -v apt-get >/dev/null && install_packages dataset-fashion-mnist && [ -d $packaged ]; then
      echo $packaged
    else
      download_dataset "$2"
      echo "$2"
    fi
    ;;
esac
