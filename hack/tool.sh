#!/usr/bin/env bash
# Runs a tool, installing it under bin/tools on first use. With --install, it only installs the tool.
# With ONLY_GO_TOOLS set, as in `make test`, it refuses a tool that Go alone cannot install.
# Usage: hack/tool.sh [--install] TOOL [ARGUMENT...]
set -euo pipefail

fail() { echo "$0: $1" >&2 && exit 2; }
have() { command -v "$1" >/dev/null; }

root=$(cd "$(dirname "$0")/.." && pwd)
only_install=false
if [[ ${1-} == --install ]]; then
  only_install=true
  shift
fi
(($#)) || fail "name a tool: hack/tool.sh [--install] TOOL [ARGUMENT...]"
tool=$1
shift

# Each tool has a version, and a source that names one of the functions from_SOURCE below.
package=$tool
case $tool in
  actionlint) version=1.7.12 source=conda_or_go main=github.com/rhysd/actionlint/cmd/actionlint ;;
  azurite-blob) version=3.37.0 source=npm package=azurite ;;
  fake-gcs-server) version=1.56.1 source=go main=github.com/fsouza/fake-gcs-server ;;
  golangci-lint) version=2.12.2 source=conda_or_go main=github.com/golangci/golangci-lint/v2/cmd/golangci-lint ;;
  helm) version=4.2.0 source=conda_or_go package=kubernetes-helm main=helm.sh/helm/v4/cmd/helm ;;
  kube-apiserver)
    # Kubernetes 1.X.Y publishes its libraries as v0.X.Y, and go.mod names those.
    version=$(sed -n 's|^[[:space:]]*k8s.io/apiserver v0\.\([^ ]*\).*|1.\1|p' "$root/go.mod")
    source=module module=k8s.io/kubernetes
    ;;
  prometheus | promtool) version=system source=debian ;;
  shellcheck) version=0.11.0 source=conda_or_system ;;
  versitygw) version=1.8.0 source=module module=github.com/versity/versitygw ;;
  weed) version=4.18 source=conda package=seaweedfs ;;
  *) fail "unknown tool $tool; the tools are listed in this script" ;;
esac
prefix=$root/bin/tools/$tool-$version

from_go() { CGO_ENABLED=0 GOBIN=$prefix/bin go install -ldflags='-s -w' "$main@v$version"; }

# from_module builds a module's cmd/TOOL with a copy of this project's go.mod. The tool's dependencies stay out of the
# real go.mod, and the libraries that both use are compiled only once.
from_module() (
  echo "Building $tool $version; this takes some minutes, once."
  export CGO_ENABLED=0 GOWORK=off
  mkdir -p "$prefix/bin" "$prefix/build"
  cd "$prefix/build"
  cp "$root/go.mod" "$root/go.sum" .
  stamp=
  if [[ $module == k8s.io/kubernetes ]]; then
    # Its go.mod takes its libraries from folders that the module lacks.
    go_mod=$(go list -m -f '{{.GoMod}}' "$module@v$version")
    awk -v at="v0.${version#1.}" '$3 ~ /^\.\/staging/ { print "replace", $1, "=>", $1, at }' "$go_mod" >>go.mod
    stamp="-X k8s.io/component-base/version.gitVersion=v$version"
  fi
  go mod edit -require "$module@v$version"
  # Optimizing the module's own packages would take longer than it saves in the tests.
  go build -mod=mod -buildvcs=false -gcflags="$module/...=-N -l -dwarf=false" -ldflags="-s -w $stamp" -o "$tool" "$module/cmd/$tool"
  # Moved last, so that a test never runs half a binary.
  mv "$tool" "$prefix/bin/"
)

from_conda() {
  have micromamba || fail "needs micromamba, to install $package from conda-forge"
  micromamba create -y -q -p "$prefix" -c conda-forge "$package=$version"
}

from_conda_or_go() {
  if have micromamba; then from_conda; else from_go; fi
}

link_system_tool() {
  have "$tool" || fail "$tool is missing; install it with your package manager"
  mkdir -p "$prefix/bin"
  ln -s "$(command -v "$tool")" "$prefix/bin/$tool"
}

# Without micromamba, shellcheck is whichever version the system offers.
from_conda_or_system() {
  if have micromamba; then
    from_conda
    return
  elif have shellcheck; then
    :
  elif have brew; then
    brew install shellcheck
  elif ((EUID == 0)) && have apt-get; then
    apt-get update && apt-get install -y shellcheck
  elif ((EUID == 0)) && have dnf; then
    dnf install -y ShellCheck
  fi
  link_system_tool
}

# conda-forge's Prometheus is old, and lacks promtool. Debian's package is only unpacked, because installing it starts a
# server.
from_debian() (
  if have "$tool" || ! have apt-get; then
    link_system_tool
    exit
  fi
  mkdir -p "$prefix/bin"
  cd "$prefix"
  if ((EUID == 0)); then apt-get update -qq; fi
  apt-get download -qq "$package" 2>/dev/null || apt-get download -qq prometheus
  dpkg-deb -x ./*.deb .
  mv "usr/bin/$tool" bin/
)

# If the system has no Node.js, the tool gets conda-forge's.
from_npm() {
  if ! have npm; then
    have micromamba || fail "needs npm or micromamba, to install $package"
    micromamba create -y -q -p "$prefix" -c conda-forge nodejs=24
  fi
  npm install --global --prefix "$prefix" --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel=error "$package@$version"
}

# Where the system has flock, a second caller waits for the first.
install_once() (
  mkdir -p "$root/bin/tools"
  exec 9>"$prefix.lock"
  if have flock; then flock 9; fi
  if [[ -x $prefix/bin/$tool ]]; then exit; fi
  rm -rf "$prefix" # what an interrupted install left
  "from_$source" 9>&-
)

if [[ -n ${ONLY_GO_TOOLS-} && $source != go && $source != module ]]; then
  fail "make test may need only Go, and $tool comes from elsewhere; list this test in test/slow.txt"
fi
if [[ $source == npm ]]; then PATH=$prefix/bin:$PATH; fi
if [[ ! -x $prefix/bin/$tool ]]; then install_once >&2; fi
if $only_install; then exit; fi
# golangci-lint caches findings with their paths. With a cache from another checkout, it would miss the nolint
# comments.
export GOLANGCI_LINT_CACHE=$root/bin/lint-cache
exec "$prefix/bin/$tool" "$@"
