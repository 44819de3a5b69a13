# Sourced by the scripts that build Carina. Moves to the repository's root and defines `need` and
# `build`.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

build_packages=(g++ cmake ninja-build libboost-dev libflatbuffers-dev libcli11-dev libinih-dev
                libminizip-dev zlib1g-dev nlohmann-json3-dev doctest-dev)
# Without these, only the GPU commands are left out.
gpu_packages=(opencl-clhpp-headers ocl-icd-opencl-dev libepoxy-dev libgles2)
sanitizer_packages=(clang-19 libclang-rt-19-dev llvm-19)  # The last names functions in a report.
lint_packages=(git clang-19 clang-format-19 clang-tidy-19 libclang-19-dev llvm-19-dev libclblast-dev)

# Where packages are unpacked for a user who cannot install them.
unpacked=$PWD/.deps

use_unpacked() {
  [[ -d $unpacked/usr ]] || return 0
  export PATH=$unpacked/usr/bin:$PATH CMAKE_PREFIX_PATH=$unpacked/usr
  for folder in "$unpacked"/{usr/,}lib/*-linux-gnu*; do
    export LD_LIBRARY_PATH=$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  done
}

is_present() {
  [[ -e $unpacked/usr/share/doc/$1 || -L $unpacked/usr/share/doc/$1 ]] ||
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

install_as_root() {
  local run=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  [[ $EUID == 0 ]] || run=(sudo "${run[@]}")
  "${run[@]}" update || true  # One broken source should not stop the others from serving.
  "${run[@]}" install -y --no-install-recommends "$@" >/dev/null
}

unpack_as_user() {
  if ! is_present g++; then
    echo "A compiler can only be installed by root: apt-get install $*" >&2
    exit 1
  fi
  local state=$unpacked/apt
  local run=(apt-get -qq -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state"
             -o Debug::NoLocking=true)
  mkdir -p "$state"/{lists,archives}/partial
  "${run[@]}" update 2>/dev/null || true
  "${run[@]}" install -y --no-install-recommends --download-only "$@" >/dev/null
  for package in "$state"/archives/*.deb; do dpkg-deb -x "$package" "$unpacked"; done
  use_unpacked
}

can_sudo() {
  command -v sudo >/dev/null && { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }
}

# Installs those of the named Debian packages that are missing.
need() {
  if ! command -v apt-get >/dev/null; then
    echo "Not a Debian system; assuming that it has the equivalents of: $*" >&2
    return
  fi
  local missing=()
  for package in "$@"; do is_present "$package" || missing+=("$package"); done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing ${missing[*]}"
  if [[ $EUID == 0 ]] || can_sudo; then
    install_as_root "${missing[@]}"
  else
    unpack_as_user "${missing[@]}"
  fi
}

# Creates the Python environment $1, and installs into it with the remaining arguments.
python_environment() {
  need python3 python3-venv
  [[ -x $1/bin/pip ]] || python3 -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
}

# One job for each core, but no more than the memory allows: a job may take 2 GiB.
parallel_jobs() {
  local cores room=$(($(getconf _PHYS_PAGES) * $(getconf PAGE_SIZE) >> 31))
  cores=$(nproc)
  echo $((room < 1 ? 1 : room < cores ? room : cores))
}

# Builds the targets in $2 in the folder $1, configured with the remaining arguments.
build_in() {
  need "${build_packages[@]}"
  [[ $2 != all ]] || need "${gpu_packages[@]}"
  local generator=(-G Ninja) wanted
  [[ ! -f $1/CMakeCache.txt ]] || generator=()
  read -ra wanted <<<"$2"
  cmake -S . -B "$1" --log-level=WARNING "${generator[@]}" "${@:3}"
  cmake --build "$1" --parallel "$(parallel_jobs)" --target "${wanted[@]}"
}

build() { build_in build "$@"; }

use_unpacked
