PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
SOURCES := msl mojo triton ascendc
COMPILER := $(shell find transpiler templates -type f \( -name '*.py' -o -name '*.j2' \)) grammars/mojo/src/parser.c
REPORTS := $(foreach language,$(SOURCES),$(patsubst corpus/%,build/corpus/%.json,$(basename $(basename \
	$(wildcard corpus/$(language)/*.toml)))))

.PHONY: corpus verify ggml test lint wheel grammar clean $(addprefix verify-,tile $(SOURCES))
.DELETE_ON_ERROR:

corpus: build/corpus/verdicts.txt

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/installed-test: .venv/installed
	$(BIN)/pip install --quiet --editable '.[test]'
	@touch $@

# One run of tilex writes a kernel's seven outputs, and the report that says what became of each.
outputs = $(addprefix build/corpus/$(1)/,%.json msl/%.metal mojo/%.mojo triton/%.py ascendc/%.cpp pto/%.pto \
	tilelang/%.py cuda/%.cu)
define convert
$(call outputs,$(1)): corpus/$(1)/%.$(2) corpus/$(1)/%.$(2).toml $(COMPILER) .venv/installed
	@mkdir -p build/corpus/$(1)
	@echo "converting $$<"
	@$(BIN)/tilex lower $$< --target all --json -o build/corpus/$(1) > build/corpus/$(1)/$$*.json
endef
$(eval $(call convert,msl,metal))
$(eval $(call convert,mojo,mojo))
$(eval $(call convert,triton,py))
$(eval $(call convert,ascendc,cpp))

OUTPUTS := $(foreach report,$(REPORTS),$(subst %,$(basename $(notdir $(report))), \
	$(call outputs,$(notdir $(patsubst %/,%,$(dir $(report)))))))

build/corpus/verdicts.txt: $(OUTPUTS) corpus/verdicts.py
	@$(BIN)/python corpus/verdicts.py $(REPORTS) > $@
	@cat $@

# VERIFY takes the options of corpus/verify.py, such as --gpu.
verify: $(addprefix verify-,tile $(SOURCES))
$(addprefix verify-,tile $(SOURCES)): verify-%: build/corpus/verdicts.txt .venv/installed-test
	$(BIN)/python corpus/verify.py $* $(VERIFY)

ggml: .venv/installed-test
	$(BIN)/python corpus/ggml/show.py

test: .venv/installed-test
	$(BIN)/pytest -n auto -rs

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel: .venv/installed-test
	$(BIN)/python tests/installed.py

# Needs Node.js. The generated parser is committed, so only a change to the grammar calls for this.
grammar:
	cd grammars/mojo && npx --yes tree-sitter-cli@0.26.7 generate && npx --yes tree-sitter-cli@0.26.7 test

clean:
	rm -rf build dist
