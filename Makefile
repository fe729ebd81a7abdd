PKTSIEVE := target/release/pktsieve
DEMO := target/demo
PYTHON_TOOLS := target/venv/bin
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: build demo demo-live deb test test-all test-rules test-faults test-drivers test-slurm test-chart fuzz bpf lint bench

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
	@scripts/install-packages.sh run live deb test fuzz promtool
	@scripts/test.sh $(TESTS)

test-all:
	@$(MAKE) --no-print-directory test TESTS=--include-ignored

lint:
	@scripts/install-packages.sh lint
	cargo fmt --check
	cargo clippy --locked --all-targets --all-features -- -D warnings
	shellcheck .ci/run scripts/*.sh packaging/deb/p* packaging/*/*.sh
	@test -x $(PYTHON_TOOLS)/mypy || { python3 -m venv target/venv && $(PYTHON_TOOLS)/pip install -q ruff mypy; }
	$(PYTHON_TOOLS)/ruff check --no-cache --line-length 120 scripts
	$(PYTHON_TOOLS)/ruff format --no-cache --line-length 120 --check scripts
	$(PYTHON_TOOLS)/mypy --strict --cache-dir target/mypy scripts
	scripts/check-layers.py
	scripts/build-bpf.sh --check

# After a change to src/port/live/bpf/c.
bpf:
	@scripts/install-packages.sh bpf
	scripts/build-bpf.sh

# With PKTSIEVE_CORPUS set, on real traffic and lists.
bench: build
	@scripts/install-packages.sh live bench
	@$(MAKE) -s -C benches/peers
	cargo bench --locked --bench peers -- $(BENCH)
	$(if $(BENCH),,$(AS_ROOT) scripts/bench-live.sh $(PKTSIEVE))

# Compares alerts with Suricata's, on captures made from the rules. Its suricata.yaml lies beside the program.
test-rules: build
	python3 scripts/rule_traffic generate $(RULES) target/rule-traffic
	python3 scripts/rule_traffic suricata $(SURICATA) $(RULES) target/rule-traffic
	python3 scripts/rule_traffic compare $(PKTSIEVE) $(RULES) target/rule-traffic

test-faults: build
	@scripts/install-packages.sh live test
	for mode in packet xdp nfqueue; do $(AS_ROOT) scripts/fault-campaign.py $(PKTSIEVE) $$mode || exit; done

# `make test-drivers BINARY=target/debug/pktsieve CASES=gro` runs those cases on that binary, and builds nothing.
test-drivers: $(if $(BINARY),,build)
	@scripts/install-packages.sh run live drivers
	python3 -B scripts/test-drivers.py $(or $(BINARY),$(PKTSIEVE)) $(CASES)

# `make test-slurm HUNT="/archive --indicators iocs.txt"`; a shard must take long enough to be killed.
test-slurm: build
	$(AS_ROOT) scripts/test-slurm.sh $(PKTSIEVE) $(HUNT)

test-chart:
	$(AS_ROOT) python3 -B scripts/test-chart.py $(if $(BINARY),--binary $(BINARY))

# Ten minutes for each of 13 targets, or `make fuzz SECONDS=60`.
fuzz:
	@scripts/install-packages.sh run fuzz
	scripts/fuzz.sh build target/fuzz
	scripts/fuzz.sh run target/fuzz $(SECONDS)
