# Needs Go and GNU make 3.81, the one that macOS ships.

ETCD_VERSIONS          := 3.5.9 3.5.30 3.5.36 3.6.17 3.7.4
CONTROLLER_GEN_VERSION := v0.23.0
CONTROLLER_GEN         := bin/tools/controller-gen-$(CONTROLLER_GEN_VERSION)/controller-gen

# No image is published, and nobody can hold a name under .invalid, so a node never pulls a stranger's.
IMG  ?= registry.invalid/etcdplan-controller:dev
ARCH ?= $(shell go env GOHOSTARCH)

# For a release.
VERSION    ?= $(shell git describe --tags --always --dirty)
REPOSITORY ?= registry.invalid/etcdplan-controller
SOURCE_URL ?= https://repository.invalid
PLATFORMS  ?= linux_amd64 linux_arm64 darwin_amd64 darwin_arm64

# Images hold no C library, and one setting for everything lets all targets share a build cache.
export CGO_ENABLED := 0

# `make lint` vets everything, and go test would do much of that again.
GO_TEST       := go test -vet=off -timeout 40m -count=1
UNIT_PACKAGES  = $(filter-out $(shell go list -m)/test/%,$(shell go list -e ./...))
E2E_TEST       = E2E_LAB="$(abspath $(E2E_LAB))" go test -tags e2e -vet=off -count=1 -v -exec "$(abspath $(E2E_LAB)) run"
E2E_LAB       ?= test/lab/lab
SCRIPTS       := .ci/run test/lab/lab test/lab/node-init $(wildcard hack/*.sh)

.DEFAULT_GOAL := help
.PHONY: help build image dist demo etcd servers test test-slow test-unit soak lab e2e e2e-flux bench bench-local bench-lab generate lint verify

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/etcdplan
	go build -o bin/etcdplan ./cmd/etcdplan

image: ## Build the image archive bin/etcdplan-controller.tar, tagged IMG, with no Docker
	GOOS=linux GOARCH=$(ARCH) go build -ldflags '-s -w' -o bin/etcdplan-controller ./cmd/etcdplan-controller
	go run ./hack/image -o bin/etcdplan-controller.tar -tag $(IMG) -arch $(ARCH) \
		-entrypoint /etcdplan-controller -user 65532:65532 bin/etcdplan-controller=/etcdplan-controller

dist: ## Build a release in bin/dist/VERSION, with the chart and an image named REPOSITORY
	rm -rf bin/platforms
	set -e; for platform in $(PLATFORMS); do \
		case $$platform in linux_*) commands=./cmd/... ;; *) commands=./cmd/etcdplan ;; esac; \
		GOOS=$${platform%_*} GOARCH=$${platform#*_} go build -trimpath -o bin/platforms/$$platform/ \
			-ldflags '-s -w -X $(shell go list -m)/internal/buildinfo.stamped=$(VERSION)' $$commands; \
	done
	go run ./hack/dist -version '$(VERSION)' -repository '$(REPOSITORY)' -source '$(SOURCE_URL)' -binaries bin/platforms -o 'bin/dist/$(VERSION)'

demo: build ## Rehearse the tour on real etcd, then delete keys and get them back
	go build -o bin/keys ./hack/keys
	hack/demo.sh bin examples/tour/*.yaml examples/backup/plan.yaml

etcd: ## Build the versions of etcd that the tests and the tour run
	go run ./hack/prebuild $(ETCD_VERSIONS)

servers: etcd ## Build etcd, kube-apiserver and an S3 server for the tests
	hack/tool.sh --install kube-apiserver
	hack/tool.sh --install versitygw

test: servers ## Run the quick tests, which need only Go
	ONLY_GO_TOOLS=1 hack/test.sh fast $(GO_TEST)

test-slow: servers ## Run the other tests, which test/slow.txt lists (git, micromamba; no root)
	hack/test.sh slow $(GO_TEST)

test-unit: servers ## Run the tests outside test/
	@$(GO_TEST) $(UNIT_PACKAGES)

soak: etcd ## Inject 200 faults into real etcd, and simulate a million histories
	$(GO_TEST) -timeout 0 -v -parallel 4 -run '^TestRandomFaults$$' ./test/integration/ -faults 200
	$(GO_TEST) -timeout 0 -v -run '^TestHistories$$' ./test/sim/ -histories 1000000

lab: $(CONTROLLER_GEN) ## Install what the lab needs (root, Debian, micromamba)
	$(E2E_LAB) tools
	$(E2E_LAB) etcd 3.6.17 3.7.4
	hack/tool.sh --install helm
	hack/tool.sh weed version
	$(CONTROLLER_GEN) crd paths=sigs.k8s.io/cluster-api/api/core/v1beta2 output:crd:dir=bin/crds

e2e: lab build image ## Run the tests on kubeadm clusters; RUN=regexp picks some. See also e2e-flux
	$(E2E_TEST) -timeout 300m -run '$(value RUN)' ./test/e2e/

# The test would install its tools too, but within its timeout.
e2e-flux: etcd ## Run the test with real Flux, as processes (Linux, git; no root)
	hack/tool.sh --install kube-apiserver
	hack/flux.sh
	go test -tags e2e -vet=off -count=1 -v -timeout 40m ./test/flux/

bench: ## Run every benchmark; RUN=regexp picks some
	$(MAKE) -k bench-local bench-lab

bench-local: etcd ## Run the benchmarks that need no root
	$(GO_TEST) -timeout 240m -run '^$$' -bench '$(or $(value RUN),.)' -benchtime 5x ./test/bench/

bench-lab: lab build image ## Run the benchmarks on kubeadm clusters
	$(E2E_TEST) -timeout 90m -run '^$$' -bench '$(or $(value RUN),.)' -benchtime 1x ./test/e2e/

generate: $(CONTROLLER_GEN) ## Regenerate deep copies, CRDs, RBAC and the JSON schema
	hack/generate.sh $(CONTROLLER_GEN)

lint: ## Run go vet, golangci-lint, shellcheck and actionlint, and test the alerts
	go vet -tags e2e ./...
	hack/tool.sh golangci-lint run
	hack/tool.sh shellcheck $(SCRIPTS)
	hack/tool.sh actionlint -shellcheck 'hack/tool.sh shellcheck' .github/workflows/*.yaml examples/github/*.yaml
	hack/tool.sh promtool test rules test/alerts/rules_test.yaml

verify: $(CONTROLLER_GEN) ## Check that generated files and go.mod are current
	hack/verify-generated.sh $(CONTROLLER_GEN)
	go mod tidy -diff

# Installed by version, so that its dependencies stay out of go.mod.
$(CONTROLLER_GEN):
	GOBIN="$(CURDIR)/$(@D)" go install sigs.k8s.io/controller-tools/cmd/controller-gen@$(CONTROLLER_GEN_VERSION)
