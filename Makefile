PREFIX ?= /usr/local
PYTHON ?= $(shell for candidate in python$(file < .python-version) python3.15 python3; do \
	$$candidate -c 'import sys; assert sys.version_info >= (3, 14); print(sys.executable)' \
	2>/dev/null && break; done)
DEMO_DIR ?= /usr/share/doc
SUITES ?= index incremental watch soak ingest
# Most tests wait for a subprocess, so two of them run per CPU.
JOBS ?= $(shell echo $$((2 * $$(nproc))))

DEMO = build/demo
VENV = .venv
BIN = $(CURDIR)/$(VENV)/bin
COMMANDS = $(notdir $(wildcard bin/*))
PAGES = $(notdir $(wildcard man/*))
ROOT = $(DESTDIR)$(PREFIX)
COMPLETIONS = $(ROOT)/share/bash-completion/completions

.PHONY: demo test lint check bench install uninstall clean

demo: export PATH := $(BIN):$(PATH)
demo: $(VENV)/installed
	@mkdir -p $(DEMO)/hotfolder
	sys-file-indexer --update $(DEMO)/index.csv "$(DEMO_DIR)" > /dev/null || [ $$? = 1 ]
	idx-sql --dialect sqlite --create $(DEMO)/index.csv > $(DEMO)/index.sql || [ $$? = 1 ]
	python -c 'import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.stdin.read())' \
		$(DEMO)/files.db < $(DEMO)/index.sql
	@printf '\n%s\n' "$(DEMO)/files.db holds $(DEMO_DIR). Most frequent MIME types, with file count and bytes:"
	@python -m sqlite3 $(DEMO)/files.db \
		'SELECT mime_type, COUNT(*), SUM(size) FROM sys_file GROUP BY 1 ORDER BY 2 DESC LIMIT 5'
	@printf '\n%s\n' "Ingest a programme into $(DEMO)/repository, and store the result in a collection:"
	cp tests/fixtures/programme.xml $(DEMO)/hotfolder/
	rtv-ingest --base $(DEMO) --once >> $(DEMO)/ingest.jsonl
	bc-watch --home $(DEMO) --once -q $(DEMO)/ingest.jsonl audit.ingests line json
	@python -m sqlite3 $(DEMO)/audit/data.db 'SELECT _id, status, title, pid FROM ingests'

test: $(VENV)/dev
	"$(BIN)/pytest" --numprocesses=$(JOBS) --dist=worksteal $(ARGS)

lint: $(VENV)/dev
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"

check: lint test

bench: $(VENV)/dev
	"$(BIN)/python" -m compileall -q lib
	$(foreach suite,$(SUITES),PATH="$(BIN):$$PATH" PYTHONPATH=tests python -m benchmarks.$(suite) \
		$(if $(and $(GO),$(filter index incremental,$(suite))),--go="$(GO)") $(ARGS) &&) true

$(VENV)/pyvenv.cfg:
	$(or $(PYTHON),$(error filefeed needs Python 3.14 or later; name it with PYTHON=)) -m venv $(VENV)

$(VENV)/installed: setup.cfg $(wildcard bin/*) | $(VENV)/pyvenv.cfg
	"$(BIN)/pip" install --quiet --editable .
	@touch $@

$(VENV)/dev: $(VENV)/installed
	"$(BIN)/pip" install --quiet --editable '.[dev]'
	@touch $@

# The commands are installed beside the libraries in a private directory, and symlinked from bin.
# Python searches a script's resolved directory first, so this works under any PREFIX.
install: $(VENV)/pyvenv.cfg
	rm -rf build/lib build/install
	"$(BIN)/pip" install --quiet --target build/install .
	rm -rf build/install/bin build/install/share "$(ROOT)/lib/filefeed"
	for command in $(COMMANDS); do \
		sed '1s|.*|#!$(PYTHON)|' bin/$$command > build/install/$$command || exit; \
		chmod +x build/install/$$command; done
	install -d "$(ROOT)/bin" "$(ROOT)/lib"
	cp -R build/install "$(ROOT)/lib/filefeed"
	chmod -R a+rX "$(ROOT)/lib/filefeed"
	for command in $(COMMANDS); do ln -sf ../lib/filefeed/$$command "$(ROOT)/bin/" || exit; done
	for page in $(PAGES); do \
		install -D -m 644 man/$$page "$(ROOT)/share/man/man$${page##*.}/$$page" || exit; done
	for command in $(COMMANDS); do \
		install -D -m 644 lib/completion/filefeed.bash "$(COMPLETIONS)/$$command" || exit; done

uninstall:
	rm -rf "$(ROOT)/lib/filefeed"
	for command in $(COMMANDS); do rm -f "$(ROOT)/bin/$$command" "$(COMPLETIONS)/$$command"; done
	for page in $(PAGES); do rm -f "$(ROOT)/share/man/man$${page##*.}/$$page"; done

clean:
	rm -rf $(VENV) build dist lib/*.egg-info .mypy_cache .pytest_cache .ruff_cache
