# Sourced by the other scripts: installs what is missing, on Debian 12 or Ubuntu 24.04, and builds.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
rust_version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$root/server/ffi/Cargo.toml")

say() { echo "windlass: $*" >&2; }

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

is_debian() { grep -qx ID=debian /etc/os-release; }

refresh_packages() {
  [ -n "${packages_refreshed:-}" ] || as_root apt-get update -qq
  packages_refreshed=1
}

install_packages() {
  say "installing $*"
  refresh_packages
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >&2
}

need_packages() {
  if ! command -v apt-get >/dev/null; then
    say "there is no apt-get here, so install the equivalents of: $*"
    return
  fi
  local package missing=()
  for package in "$@"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  [ ${#missing[@]} = 0 ] || install_packages "${missing[@]}"
}

# Ubuntu keeps each newer Rust in a folder of its own, off the PATH.
has_rust() {
  local folder version
  for folder in "$(dirname "$(command -v cargo)")" "$HOME/.cargo/bin" /usr/lib/rust-*/bin; do
    version=$("$folder/cargo" --version 2>/dev/null | cut -d' ' -f2) || continue
    if printf '%s\n' "$rust_version" "$version" | sort -VC; then
      PATH=$folder:$PATH
      return
    fi
  done
  return 1
}

# Debian 12 has a new enough Rust only in its security updates, which a minimal system may not list.
need_security_updates() {
  refresh_packages
  local mirror
  mirror=$(apt-get indextargets --format '$(CODENAME) $(REPO_URI)' | sort -u)
  ! grep -q '^bookworm-security ' <<<"$mirror" || return 0
  mirror=$(awk '$1 == "bookworm" { print $2; exit }' <<<"$mirror")
  [ -n "$mirror" ] || return 0
  say "adding Debian's security updates as /etc/apt/sources.list.d/bookworm-security.list, for Rust"
  echo "deb ${mirror%/}-security bookworm-security main" | as_root tee /etc/apt/sources.list.d/bookworm-security.list >/dev/null
  as_root apt-get update -qq
}

need_rust() {
  has_rust && return
  if is_debian; then
    need_security_updates
    install_packages cargo-web rustc-web
  elif command -v apt-get >/dev/null; then
    refresh_packages
    need_packages "$(apt-cache pkgnames cargo-1. | grep -xE 'cargo-1\.[0-9]+' | sort -V | tail -n 1)"
  fi
  has_rust || { say "Rust $rust_version or later is needed: install it with rustup" && return 1; }
}

need_build_tools() {
  local boost=libboost-dev
  ! grep -qx VERSION_CODENAME=bookworm /etc/os-release || boost=libboost1.81-dev
  need_packages ca-certificates g++ cmake ninja-build pkg-config "$boost" libxsimd-dev nlohmann-json3-dev libcli11-dev \
    libspdlog-dev libtomlplusplus-dev libyaml-cpp-dev libhwloc-dev libcurl4-openssl-dev libssl-dev \
    libtiff-dev ocl-icd-opencl-dev opencl-clhpp-headers
  command -v npm >/dev/null || need_packages npm
  need_rust
}

# Installs a requirements file into .venv, unless it is there as it stands, and puts .venv on the PATH.
need_python() {
  local installed=$root/.venv/installed-$(cksum <"$1" | cut -d' ' -f1)
  if [ ! -e "$installed" ]; then
    need_packages python3-venv
    say "installing the Python packages of ${1#"$root/"} into .venv"
    python3 -m venv "$root/.venv"
    "$root/.venv/bin/pip" install --quiet --requirement "$1"
    touch "$installed"
  fi
  PATH=$root/.venv/bin:$PATH
}

# Takes CMake options. A folder that plain cmake made keeps its generator.
configure() {
  CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} cmake -S "$root" -B "$root/build" --log-level=WARNING "$@" >&2
}

build() { cmake --build "$root/build" --parallel "$(nproc)" "$@" >&2; }
