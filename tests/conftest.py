import html
import json
import os
import shutil
import threading
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from uuid import uuid4

import hypothesis
import nbformat
import pytest

from forked import run_forked
from strictness.cli import defer_full_collections
from strictness.core import Store
from strictness.engine import Checkpoint
from strictness.models import LocalModel
from strictness.runs import find_notebook
from tiny import ARCHITECTURES, Oracle, save_tiny

ROOT = Path(__file__).parents[1]
SHORT_SEARCH = {"grid_extensions": 0, "curve_prompts": 0}
defer_full_collections()
hypothesis.settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def create_local_model(directory):
    return LocalModel(Checkpoint.resolve(directory, dtype="float32"), Store(None))


@pytest.fixture(scope="session", autouse=True)
def _unset_shared_store():
    os.environ.pop("STRICTNESS_STORE", None)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The directory of a tiny model, by architecture."""
    return cache(lambda name="llama": str(save_tiny(name, tmp_path_factory.mktemp("models") / f"tiny-{name}")))


@pytest.fixture(params=ARCHITECTURES)
def architecture(request):
    return request.param


@pytest.fixture
def model(tiny, architecture):
    return create_local_model(tiny(architecture))


@pytest.fixture
def oracle(tiny, architecture):
    return Oracle(tiny(architecture))


@pytest.fixture
def llama(tiny):
    return create_local_model(tiny())


@pytest.fixture(scope="session")
def strictness():
    """Runs the command in a process of its own. test_reliability.py starts the installed script too."""

    def run(*arguments, fails=False, cwd=ROOT):
        done = run_forked(list(map(str, arguments)), cwd, os.environ | {"PYTHONPATH": str(ROOT / "tests")})
        assert bool(done.returncode) == fails, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture
def serve():
    """`serve(reply)` is the URL of a loopback endpoint. `reply(body, headers)` gives (status, JSON[, headers])."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, content, *headers = server.reply(body, self.headers)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            for name, value in (headers[0] if headers else {"Retry-After": "0.01"}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        def log_message(self, *_):
            pass

    def with_reply(reply):
        server.reply = reply
        return f"http://127.0.0.1:{server.server_port}/v1"

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield with_reply
    server.shutdown()


@pytest.fixture
def jsonl(tmp_path):
    def write(rows, name="rows.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / name

    return write


@pytest.fixture
def study_directory(tmp_path, monkeypatch):
    """The working directory: a study directory with the notebooks and parameters, and no published run."""
    for name in ("notebooks", "params"):
        shutil.copytree(ROOT / name, tmp_path / "study" / name)
    for name in ("methods", "reports/results"):
        (tmp_path / "study" / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "study")
    return tmp_path / "study"


@pytest.fixture
def planted_settings(tiny, monkeypatch):
    """Small parameters for a tiny model, with planted verdicts and no task-completion model."""
    monkeypatch.setattr("strictness.study.study.judge_task_completion", lambda *_: None)
    values = {"model": tiny(), "judge": {"plugin": "planted:Planted"}, "dtype": "float32", "max_new_tokens": 3}
    return values | {"premises": 12, "variants": 1, "sweep_prompts": 4, "control_prompts": 1} | SHORT_SEARCH


@pytest.fixture
def run_notebook(tmp_path, monkeypatch):
    """Executes a notebook's cells in this process, after an optional text `edit`. Returns its globals and its text."""

    def run(name, parameters, edit=("", "")):
        outputs, namespace = [], {"__name__": "__main__"}
        monkeypatch.setattr("IPython.display.display", lambda x, **_: outputs.append(getattr(x, "data", "")))
        cells = [cell for cell in nbformat.read(find_notebook(name).path, 4).cells if cell.cell_type == "code"]
        assert any(edit[0] in cell.source for cell in cells)
        with suppress(SystemExit):
            for cell in cells:
                path = tmp_path / f"cell_{uuid4().hex}.py"  # inspect and nnsight need the source
                path.write_text(cell.source.replace(*edit), encoding="utf-8")
                exec(compile(path.read_bytes(), path, "exec"), namespace)
                if "parameters" in cell.metadata.get("tags", []):
                    namespace |= {"parameter_file": None} | parameters
        return namespace, html.unescape("".join(outputs))

    return run


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that no worker runs one alone at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_smoke.py", "test_runner.py", "test_reliability.py"))
