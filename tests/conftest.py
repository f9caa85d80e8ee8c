import contextlib
import gc
import http.server
import os
import threading
from unittest import mock

import jax
import pytest

import loopback_hub
from iclab.llm import subjects

jax.config.update("jax_numpy_rank_promotion", "raise")
# Tracing makes so many objects that Python's usual threshold keeps the collector busy.
gc.set_threshold(50_000)

# A test's arrays are small, so most of its time would go on optimising programs that run once.
USERS_FLAGS = os.environ.get("XLA_FLAGS", "")
# XLA aborts on a flag that it doesn't know, and newer versions have dropped one of these.
KNOWS_THE_FLAGS = jax.version.__version_info__ < (0, 11)
FLAGS = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
QUICK_FLAGS = f"{FLAGS} {USERS_FLAGS}" if KNOWS_THE_FLAGS else USERS_FLAGS
# XLA reads its flags once. They are then taken back, or the notebooks' kernels would inherit them.
with mock.patch.dict(os.environ, XLA_FLAGS=QUICK_FLAGS):
    jax.random.key(0)


def pytest_collection_finish():
    # The modules and tests stay to the end, so no later collection of garbage need visit them.
    gc.freeze()


@contextlib.contextmanager
def compiling(quickly):
    """Switch XLA's optimiser off or on, here and in the processes that a test starts."""
    option = "jax_disable_most_optimizations"
    before = jax.config.read(option)
    flags = QUICK_FLAGS if quickly else USERS_FLAGS
    with mock.patch.dict(os.environ, {"XLA_FLAGS": flags, option.upper(): str(quickly)}):
        jax.config.update(option, quickly)
        yield
        jax.config.update(option, before)


@pytest.fixture(autouse=True, scope="module")
def unoptimised():
    with compiling(quickly=True):
        yield
    # Otherwise a worker ends up holding gigabytes of compiled programs and models.
    jax.clear_caches()
    subjects._loader.cache_clear()
    gc.collect()


@pytest.fixture
def optimised():
    """For a test that computes much, or that must run as a user's program does."""
    with compiling(quickly=False):
        yield


@pytest.fixture(autouse=True)
def optimised_for_real_models_and_data(request):
    if any(mark.args for mark in request.node.iter_markers("download")):
        request.getfixturevalue("optimised")


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture
def serve():
    """Start a loopback server from `respond(request) -> (status, headers, body)`; get its URL."""

    def start(respond):
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_HEAD(self):
                status, headers, body = respond(self)
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                return body

            def do_GET(self):
                self.wfile.write(self.do_HEAD())

            def log_message(self, *_):
                pass

        server = servers.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        servers.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    with contextlib.ExitStack() as servers:
        yield start


@pytest.fixture
def hub(serve, tmp_path):
    return loopback_hub.Hub(serve, home=tmp_path / "huggingface")
