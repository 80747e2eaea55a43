#!/usr/bin/env bash
# Runs a tool, installing it under bin/tools on first use. With --install, it only installs the tool.
# Usage: hack/tool.sh [--install] actionlint|azurite-blob|fake-gcs-server|golangci-lint|kube-apiserver|promtool|shellcheck|weed [ARGUMENT...]
set -euo pipefail

only_install=false
if [[ $1 == --install ]]; then
  only_install=true
  shift
fi
tool=$1
shift
package=$tool
case $tool in
  actionlint) version=1.7.12 ;;
  azurite-blob) version=3.37.0 ;;
  fake-gcs-server) version=1.56.1 ;;
  golangci-lint) version=2.12.2 ;;
  kube-apiserver) version=1.34.3 package=kubernetes-server ;;
  promtool) version=system ;;
  shellcheck) version=0.11.0 ;;
  weed) version=4.18 package=seaweedfs ;;
  *)
    echo "$0: unknown tool $tool; use actionlint, azurite-blob, fake-gcs-server, golangci-lint, kube-apiserver, promtool, shellcheck or weed" >&2
    exit 2
    ;;
esac
prefix=$(cd "$(dirname "$0")/.." && pwd)/bin/tools/$tool-$version

have() { command -v "$1" >/dev/null; }

# Without micromamba, shellcheck is whichever version the system offers.
install_system_shellcheck() {
  if have shellcheck; then
    return
  elif have brew; then
    brew install shellcheck
  elif ((EUID == 0)) && have apt-get; then
    apt-get update && apt-get install -y shellcheck
  elif ((EUID == 0)) && have dnf; then
    dnf install -y ShellCheck
  else
    echo "$0: shellcheck is missing; install it with your package manager" >&2
    exit 2
  fi
}

# conda-forge's Prometheus lacks promtool. Debian's package is only unpacked, because installing it starts a
# server.
install_promtool() (
  mkdir -p "$prefix/bin"
  cd "$prefix"
  if have promtool; then
    ln -s "$(command -v promtool)" bin/promtool
  elif have apt-get; then
    if ((EUID == 0)); then apt-get update -qq; fi
    apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus
    dpkg-deb -x ./*.deb .
    mv usr/bin/promtool bin/
  else
    echo "$0: promtool is missing; install Prometheus with your package manager" >&2
    exit 2
  fi
)

# Azurite comes from its makers' npm package. If the system has no Node.js, it gets conda-forge's.
install_azurite() {
  if ! have npm && have micromamba; then
    micromamba create -y -q -p "$prefix" -c conda-forge nodejs=24
  elif ! have npm; then
    echo "$0: needs npm or micromamba, to install Azurite" >&2
    exit 2
  fi
  npm install --global --prefix "$prefix" --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel=error "azurite@$version"
}

install_tool() {
  rm -rf "$prefix" # what an interrupted install left
  if [[ $tool == promtool ]]; then
    install_promtool
  elif [[ $tool == azurite-blob ]]; then
    install_azurite
  elif [[ $tool == fake-gcs-server ]]; then
    GOBIN=$prefix/bin go install -ldflags='-s -w' "github.com/fsouza/fake-gcs-server@v$version"
  elif have micromamba; then
    micromamba create -y -q -p "$prefix" -c conda-forge "$package=$version"
  elif [[ $package != "$tool" ]]; then
    echo "$0: needs micromamba, to install $package from conda-forge" >&2
    exit 2
  elif [[ $tool == actionlint ]]; then
    GOBIN=$prefix/bin go install "github.com/rhysd/actionlint/cmd/actionlint@v$version"
  elif [[ $tool == golangci-lint ]]; then
    GOBIN=$prefix/bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version"
  else
    install_system_shellcheck
    mkdir -p "$prefix/bin"
    ln -s "$(command -v shellcheck)" "$prefix/bin/shellcheck"
  fi
}

if [[ $tool == azurite-blob ]]; then PATH=$prefix/bin:$PATH; fi
[[ -x $prefix/bin/$tool ]] || install_tool >&2
if $only_install; then exit; fi
# golangci-lint caches findings with their paths. With a cache from another checkout, it would miss the nolint
# comments.
export GOLANGCI_LINT_CACHE=${prefix%/tools/*}/lint-cache
exec "$prefix/bin/$tool" "$@"
