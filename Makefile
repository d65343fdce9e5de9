# Each target builds the environment in .venv first, if it must.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

# Values go to the shell as variables, so that spaces and quotes in them stay text.
export STUDY SCANNER PHANTOM DECAYS ENGINE SEED WORKERS SCHEDULER OUT BRAINWEB QUICK PEERS
flag = $${$(1):+--$(2)="$$$(1)"}
CLUSTER = $(call flag,ENGINE,engine) $(call flag,SCHEDULER,scheduler)

.PHONY: simulate test lint reproduce benchmark environment

# Each choice of settings has its own folder, so the same command finishes an interrupted run.
simulate: $(READY)
	@name=$$(for part in "$$STUDY" "$$SCANNER" "$$PHANTOM" "$$DECAYS" "$$ENGINE" "$$SEED"; \
	    do [ -z "$$part" ] || basename -- "$$part" | sed 's/\.[a-zA-Z].*//'; done | paste -sd- -); \
	$(BIN)/pet-sim run $${STUDY:+"$$STUDY"} $(call flag,SCANNER,scanner) $(call flag,PHANTOM,phantom) \
	    $(call flag,DECAYS,decays) $(call flag,SEED,seed) $(call flag,WORKERS,workers) $(CLUSTER) \
	    --out "$${OUT:-runs/$${name:-default}}"

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

reproduce: $(READY)
	@$(BIN)/python examples/reproduce.py $(call flag,BRAINWEB,brainweb) $(CLUSTER) $${QUICK:+--quick} \
	    --out "$${OUT:-results/papers$${QUICK:+-quick}}"

benchmark: $(READY)
	@$(BIN)/python benchmarks/everything.py $(call flag,BRAINWEB,brainweb) $(call flag,PEERS,peers)

environment: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "polypet needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	@touch $@
