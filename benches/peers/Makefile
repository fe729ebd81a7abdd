# Builds each peer whose library is installed, into OUT. The benchmark skips the others by name.
OUT ?= ../../target/peers
CFLAGS := -O3 -Wall -Wextra -pthread

has = $(shell pkg-config --exists $(1) && echo $(2))

all: $(call has,libhs,$(OUT)/hyperscan) $(call has,libdpdk,$(OUT)/rte_acl)

# Linked statically, so that it can be carried to a machine without Hyperscan.
$(OUT)/hyperscan: LIBRARY = -static -s $(shell pkg-config --libs libhs) -lstdc++ -lm
$(OUT)/hyperscan: payloads.c payloads.h
$(OUT)/rte_acl: LIBRARY = $(shell pkg-config --cflags --libs libdpdk)
$(OUT)/rte_acl: scan.c scan.h

$(OUT)/%: %.c passes.c passes.h
	@mkdir -p $(OUT)
	@echo "building $@"
	@$(CC) $(CFLAGS) -o $@ $(filter %.c,$^) $(LIBRARY)
