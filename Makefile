PKTSIEVE := target/release/pktsieve
DEMO := target/demo
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: build demo demo-live deb test test-all lint bench

build:
	@scripts/install-packages.sh run
	cargo build --release --locked

demo: build
	@mkdir -p $(DEMO)
	$(PKTSIEVE) gen -w $(DEMO)/traffic.pcap --count 100000 --patterns 10000 --write-patterns $(DEMO)/patterns.txt
	$(PKTSIEVE) replay $(DEMO)/traffic.pcap --filter literals --arg patterns=$(DEMO)/patterns.txt -w $(DEMO)/clean.pcap

demo-live: build
	@scripts/install-packages.sh live
	$(AS_ROOT) scripts/demo-live.sh $(PKTSIEVE)

# `make deb BINARY=target/debug/pktsieve` packages that binary, and builds nothing.
deb: $(if $(BINARY),,build)
	@scripts/install-packages.sh deb
	scripts/build-deb.sh $(or $(BINARY),$(PKTSIEVE)) target/deb

test:
	@scripts/install-packages.sh run live deb test promtool
	@scripts/test.sh $(TESTS)

test-all:
	@$(MAKE) --no-print-directory test TESTS=--include-ignored

lint:
	@scripts/install-packages.sh lint
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck .ci/run scripts/*.sh packaging/deb/p* packaging/test/*.sh

bench: build
	@scripts/install-packages.sh live bench
	@$(MAKE) -s -C benches/peers
	cargo bench --locked --bench peers -- $(BENCH)
	$(if $(BENCH),,$(AS_ROOT) scripts/bench-live.sh $(PKTSIEVE))
