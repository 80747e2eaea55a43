# Needs only Go and GNU make 3.81, the one that macOS ships.

ETCD_VERSIONS          := 3.5.30 3.5.36 3.6.17 3.7.4
CONTROLLER_GEN_VERSION := v0.23.0
CONTROLLER_GEN         := bin/tools/controller-gen-$(CONTROLLER_GEN_VERSION)/controller-gen

GO_TEST       := go test -timeout 25m -count=1
UNIT_PACKAGES  = $(filter-out $(shell go list -m)/test/%,$(shell go list -e ./...))
SCRIPTS       := .ci/run $(wildcard hack/*.sh)

.DEFAULT_GOAL := help
.PHONY: help build demo etcd test test-unit bench generate lint verify

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/etcdplan
	go build -o bin/etcdplan ./cmd/etcdplan

demo: build ## Rehearse the tour on real etcd
	bin/etcdplan rehearse examples/tour/*.yaml

etcd: ## Build the versions of etcd that the tests and the tour run
	go run ./hack/prebuild $(ETCD_VERSIONS)

# One package at a time, since each runs whole clusters whose elections suffer under load.
test: etcd test-unit ## Run every test
	$(GO_TEST) -p 1 -parallel 4 ./test/...

test-unit: ## Run the tests outside test/
	@$(GO_TEST) $(UNIT_PACKAGES)

bench: etcd ## Run the benchmarks
	go test -run '^$$' -bench . -benchtime 5x ./test/bench/

generate: $(CONTROLLER_GEN) ## Regenerate deep copies, CRDs and RBAC
	hack/generate.sh $(CONTROLLER_GEN)

lint: ## Run go vet, golangci-lint and shellcheck
	go vet ./...
	hack/tool.sh golangci-lint run
	hack/tool.sh shellcheck $(SCRIPTS)

verify: $(CONTROLLER_GEN) ## Check that generated files and go.mod are current
	hack/verify-generated.sh $(CONTROLLER_GEN)
	go mod tidy -diff

# Installed by version, so that its dependencies stay out of go.mod.
$(CONTROLLER_GEN):
	GOBIN="$(CURDIR)/$(@D)" go install sigs.k8s.io/controller-tools/cmd/controller-gen@$(CONTROLLER_GEN_VERSION)
