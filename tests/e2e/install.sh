#!/usr/bin/env bash
# Installs the real programs that tests/e2e and the benchmarks run. Needs Debian, micromamba,
# and root or sudo if a Debian package is missing. A second run changes nothing.
# `install.sh conda` stops after the programs in .stack/bin, which are all that a release needs.
set -euo pipefail
cd "$(dirname "$0")/../.."

readonly STACK="$PWD/.stack"
readonly POLICY=/usr/sbin/policy-rc.d
readonly SERVERS=(prometheus prometheus-alertmanager prometheus-pushgateway)

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

missing_debian_packages() {
  local package
  for package in "${SERVERS[@]}" chromium fonts-dejavu-core git; do
    [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      echo "$package"
  done
  command -v node >/dev/null || echo nodejs
  command -v npm >/dev/null || echo npm
}

# A subshell, so that the trap fires as soon as the packages are in.
install_debian() (
  mapfile -t missing < <(missing_debian_packages)
  ((${#missing[@]})) || exit 0
  echo "Installing from Debian: ${missing[*]}"
  # Debian starts a server when it installs one, unless this script forbids it.
  if [[ ! -e $POLICY ]]; then
    trap 'as_root rm -f "$POLICY"' EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin "$POLICY"
  fi
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
    -o DPkg::Lock::Timeout=300 "${missing[@]}" >/dev/null
  # Nor may it start at the next boot.
  for server in "${SERVERS[@]}"; do
    if [[ -d /run/systemd/system && " ${missing[*]} " == *" $server "* ]]; then
      as_root systemctl disable --quiet "$server"
    fi
  done
)

conda_into() {
  if ! command -v micromamba >/dev/null; then
    echo "micromamba is not on PATH. It is a single program: follow \"Micromamba Installation\" in" \
      "the Mamba manual, or run 'conda install -c conda-forge micromamba'. Then try again." >&2
    exit 1
  fi
  local prefix=$1 verb=create
  [[ -d $prefix/conda-meta ]] && verb=install
  micromamba "$verb" --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${@:2}"
}

install_conda() { conda_into "$STACK" "$@"; }
install_helm3() { conda_into "$STACK/helm3" "$@"; }
install_python() { conda_into "$STACK/python" "$@"; }

install_npm() {
  npm install --prefix "$STACK" --no-save --no-package-lock --no-audit --no-fund --ignore-scripts \
    --loglevel error "$@"
}

# Its own environment keeps its dependencies from changing ours.
install_pip() {
  "${PYTHON:-python3}" -m venv "$STACK/pve-exporter"
  "$STACK/pve-exporter/bin/pip" install --quiet --disable-pip-version-check "$@"
}

# Runs install_KIND with that kind's lines of versions.txt, unless they are what it last installed.
install_pinned() {
  local kind=$1 stamp="$STACK/installed-$1.txt" pins
  mapfile -t pins < <(sed -n "s/^$kind //p" tests/e2e/versions.txt)
  [[ -f $stamp && $(<"$stamp") == "${pins[*]}" ]] && return
  echo "Installing with $kind: ${pins[*]}"
  "install_$kind" "${pins[@]}"
  echo "${pins[*]}" >"$stamp"
}

install_pinned conda
[[ ${1:-} == conda ]] && exit
install_pinned helm3
install_pinned python
install_debian
install_pinned npm
install_pinned pip
