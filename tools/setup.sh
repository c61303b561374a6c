# shellcheck shell=bash
# What tools/quickstart and tools/check share. Source it from the project's root.

# With relative paths, ccache serves a copy of the tree too, as tools/check-install makes.
export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# One unreachable source fails the update, yet the others may have all that is needed.
update_package_lists() { as_root apt-get update -qq >&2 || true; }

# install_packages PURPOSE: installs those of tools/packages.txt that are missing, or names them.
install_packages() {
  local wanted missing=() package
  read -ra wanted <<<"$(sed -n "s/^$1 //p" tools/packages.txt | tr '\n' ' ')"
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so nothing is installed. Gradwire needs the equivalents of: ${wanted[*]}" >&2
    return
  fi
  for package in "${wanted[@]}"; do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -x installed >/dev/null ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  echo "Installing ${missing[*]}" >&2
  update_package_lists
  if ! as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >&2; then
    echo "Could not install them. As root, run: apt-get update && apt-get install ${missing[*]}" >&2
    return 1
  fi
}

# list_files [PATTERN...]: the project's files, with a NUL after each. An empty repository serves to
# apply .gitignore, so that this works in an unpacked archive too.
list_files() {
  local empty
  empty=$(mktemp -d)
  git init --quiet --bare "$empty"
  git --git-dir "$empty" --work-tree . ls-files -z --others --exclude-standard -- "$@"
  rm -rf "$empty"
}

# Makes .venv hold the tools of tools/requirements.txt.
install_python_tools() {
  install_packages test
  cmp -s tools/requirements.txt .venv/requirements.txt && return
  python3 -m venv .venv
  .venv/bin/python -m pip install --quiet --disable-pip-version-check -r tools/requirements.txt
  cp tools/requirements.txt .venv/requirements.txt
}

# Makes build-torch hold PyTorch and TorchRec, for the same Python as .venv's, so that one extension
# serves both. PyPI's PyTorch brings gigabytes of CUDA libraries, so conda-forge's comes first.
install_torch() {
  [[ -f build-torch/has-torchrec ]] && return
  rm -rf build-torch
  if command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$PWD/build-torch" --channel conda-forge \
      pytorch-cpu=2.13 numpy pytest \
      "python=$(.venv/bin/python -c 'import sys; print("%d.%d" % sys.version_info[:2])')"
  else
    python3 -m venv build-torch
    build-torch/bin/python -m pip install --quiet --disable-pip-version-check 'torch==2.13.*' numpy pytest
  fi
  # TorchRec asks for FBGEMM's build for GPUs, so its dependencies are named here.
  local pip=(build-torch/bin/python -m pip install --quiet --disable-pip-version-check)
  "${pip[@]}" iopath pyre-extensions tensordict torchmetrics==1.0.3 tqdm
  "${pip[@]}" --no-deps 'fbgemm-gpu-cpu==1.8.*' 'torchrec==1.8.*'
  touch build-torch/has-torchrec
}

# Puts promtool in .venv/bin. Installing its package would start a Prometheus server too.
install_promtool() {
  install_python_tools
  if [[ -x .venv/bin/promtool ]] || ! command -v apt-get >/dev/null; then return; fi
  local folder
  folder=$(mktemp -d)
  update_package_lists
  (cd "$folder" && apt-get download -qq prometheus && dpkg-deb --extract prometheus_*.deb .)
  mv "$folder/usr/bin/promtool" .venv/bin
  rm -rf "$folder"
}

# configure FOLDER [CMAKE_OPTION...]
configure() {
  install_packages build
  cmake -S . -B "$1" -G Ninja --log-level=WARNING \
    -DCMAKE_CXX_COMPILER_LAUNCHER="$(command -v ccache)" "${@:2}" >&2
}

# build FOLDER [TARGET...]
build() {
  ninja -C "$1" -j "$(nproc)" "${@:2}" >&2
}
