ENV := $(CURDIR)/.conda
READY := .conda/.ready
TEST_READY := .conda/.test-ready
RUN := PATH="$(ENV)/bin:$$PATH"

# A shell function hides these from make, but their set-up exports the program's path.
CONDA := $(shell command -v micromamba || command -v mamba || command -v conda || echo "$${MAMBA_EXE:-$$CONDA_EXE}")

.PHONY: study test lint lab report env

study: $(READY)
	@run="$$($(RUN) strictness run params/quick.yml)" && $(RUN) strictness report "$$run"

test: $(TEST_READY)
	$(RUN) OMP_NUM_THREADS=1 pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: $(TEST_READY)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports --no-cache

lab: $(READY)
	$(RUN) jupyter lab notebooks

report: $(READY)
	@$(RUN) strictness report

env: $(READY)

$(TEST_READY): $(READY) requirements-test.txt
	"$(ENV)/bin/python" -m pip install --quiet --requirement requirements-test.txt
	@touch $@

$(READY): environment.yml pyproject.toml
	@test -n "$(CONDA)" || { echo "Install micromamba (https://mamba.readthedocs.io), mamba or conda, then run this again." >&2; exit 1; }
	rm -rf "$(ENV)"
	"$(CONDA)" env create --yes --quiet --prefix "$(ENV)" --file environment.yml
	"$(ENV)/bin/python" -m pip install --quiet --no-deps --editable .
	@touch $@
