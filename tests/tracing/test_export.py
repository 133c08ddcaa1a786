"""`configure()` changes its whole process, so each test runs a script against a collector."""

import os
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.spans import outline

pytestmark = pytest.mark.warm

SCRIPT = """
from agentloop import Agent, tracing
from agentloop.testing import ScriptedModel, call

def look() -> str:
    return "seen"

{before}
tracing.configure()
tracing.configure()
{after}
print(Agent(ScriptedModel([call("look"), "Done."]), tools=[look]).run_sync("Go.").output)
"""
TOOLS = """
from agentloop import tool
def tools(count):
    return [tool(look, name=f"look_{n}", description="Looks. " * 400) for n in range(count)]
"""
LARGE_BATCH = f"""{TOOLS}
agent = Agent(ScriptedModel(lambda _: "Hi."), tools=tools(20))
for _ in range(120):
    agent.run_sync(["語" * 15_000] * 4)
"""
CAPTURE = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if len(body) > 2**20:  # as nginx does by default
            self.send_error(413)
            return
        time.sleep(float(self.headers.get("x-delay", 0)))
        self.server.posts.append((self.path, self.headers, body))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def posts(monkeypatch):
    """What a collector at OTEL_EXPORTER_OTLP_ENDPOINT receives."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield server.posts
        server.shutdown()


def run(before="", after="", **variables):
    """The script's standard error. Only the flush at exit can send its spans."""
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT.format(before=before, after=after)],
        env={**os.environ, "OTEL_BSP_SCHEDULE_DELAY": "600000", **variables},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert (done.returncode, done.stdout) == (0, "Done.\n"), done.stderr
    return done.stderr


def names(posts):
    """The first word of each span's name."""
    requests = [ExportTraceServiceRequest.FromString(body) for _, _, body in posts]
    scopes = [scope for each in requests for r in each.resource_spans for scope in r.scope_spans]
    return [span.name.split()[0] for scope in scopes for span in scope.spans]


def values(attributes):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in attributes}


@pytest.mark.warm(False)
@pytest.mark.parametrize("service", ["shop", ""])
def test_a_short_script_sends_its_tree_as_otlp_before_it_exits(posts, service):
    assert run(OTEL_SERVICE_NAME=service, OTEL_EXPORTER_OTLP_HEADERS="x-team=a") == ""
    ((path, headers, body),) = posts
    assert (path, headers["x-team"]) == ("/v1/traces", "a")
    (resource,) = ExportTraceServiceRequest.FromString(body).resource_spans
    assert values(resource.resource.attributes)["service.name"] == (service or "agentloop")
    (scope,) = resource.scope_spans
    found = sorted(scope.spans, key=lambda span: span.start_time_unix_nano)
    rows = [(span.span_id, span.parent_span_id or None, span.name.split()[0]) for span in found]
    assert outline(rows) == [("invoke_agent", ["chat", "execute_tool", "observe", "chat"])]
    assert values(found[1].attributes)["gen_ai.usage.input_tokens"] > 0
    assert b"seen" not in body and b"Done." not in body


def test_metrics_are_sent_on_request(posts):
    assert run(OTEL_METRICS_EXPORTER="otlp") == ""
    (body,) = [body for path, _, body in posts if path == "/v1/metrics"]
    (resource,) = ExportMetricsServiceRequest.FromString(body).resource_metrics
    metrics = {metric.name: metric for scope in resource.scope_metrics for metric in scope.metrics}
    assert metrics["gen_ai.client.inference.duration"].histogram.data_points[0].count == 2
    assert metrics["gen_ai.client.inference.usage.output_tokens"].sum.data_points[0].as_int > 0


def test_the_applications_provider_is_left_in_place(posts):
    before = """
import sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
provider = TracerProvider()
exporter = export.ConsoleSpanExporter(out=sys.stderr, formatter=lambda span: span.name[0])
provider.add_span_processor(export.SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
"""
    assert sorted(run(before)) == sorted("icceo")
    assert posts == []


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_sends_its_spans_at_its_own_exit(posts):
    run(after="import os\nif os.fork(): os.wait(); raise SystemExit")
    assert [path for path, _, _ in posts] == ["/v1/traces"]


@pytest.mark.parametrize(
    ("name", "value", "warning"),
    [
        ("OTEL_SDK_DISABLED", "TRUE", ""),
        ("OTEL_TRACES_EXPORTER", "none", ""),
        ("OTEL_TRACES_EXPORTER", "zipkin", "sends only OTLP"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "127.0.0.1", "must be a URL"),
        ("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "long", "must be a non-negative integer"),
    ],
)
def test_settings_that_rule_export_out_fail_no_run(posts, name, value, warning):
    said = run(**{name: value})
    assert warning in said and len(set(said.splitlines())) == bool(warning)
    assert posts == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "thrift"),
        ("OTEL_TRACES_EXPORTER", "otlp, console"),
    ],
)
def test_a_setting_that_is_not_followed_is_named_and_spans_still_arrive(posts, name, value):
    said = run(**{name: value})
    assert value.split()[-1] in said and "is not followed" in said
    assert len(names(posts)) == 5


def test_grpc_without_its_exporter_says_what_to_install(posts):
    said = run("import sys; sys.modules['grpc'] = None", OTEL_EXPORTER_OTLP_PROTOCOL="grpc")
    assert "pip install opentelemetry-exporter-otlp-proto-grpc" in said
    assert posts == []


def test_no_span_is_lost_to_a_large_batch(posts):
    assert run(after=LARGE_BATCH, **CAPTURE) == ""
    assert names(posts).count("invoke_agent") == 121 and len(names(posts)) == 120 * 2 + 5


@pytest.mark.parametrize(
    "work",
    [
        "Agent(ScriptedModel(['Hi.']), tools=tools(400)).run_sync('Go.')",
        "Agent(ScriptedModel(['Hi.'])).run_sync(['é' * 10_000] * 100)",
        "Agent(ScriptedModel([[call('no', x='é' * 10_000)] * 100, 'Hi.'])).run_sync('Go.')",
    ],
    ids=["tools", "parts of a prompt", "calls of a reply"],
)
def test_no_span_is_too_large_by_itself(posts, work):
    assert run(after=f"{TOOLS}\n{work}", **CAPTURE) == ""
    assert names(posts).count("invoke_agent") == 2 and names(posts).count("chat") >= 3


def test_an_applications_oversized_span_takes_no_other_with_it(posts):
    after = """
from opentelemetry import trace
trace.get_tracer("app").start_span("large", attributes={"text": "x" * 2**21}).end()
"""
    assert "413" in run(after=after)
    assert len(names(posts)) == 5


def test_the_exit_waits_for_as_long_as_the_collector_takes_spans(posts):
    after = """
from opentelemetry import trace
tracing.export.EXIT_SECONDS = 1.5
for _ in range(25):
    trace.get_tracer("app").start_span("large", attributes={"text": "x" * 600_000}).end()
"""
    assert run(after=after, OTEL_EXPORTER_OTLP_HEADERS="x-delay=0.1") == ""
    assert names(posts).count("large") == 25


@pytest.mark.warm(False)
@pytest.mark.parametrize("listens", [False, True], ids=["refuses", "never answers"])
def test_a_dead_collector_neither_fails_the_run_nor_holds_the_exit(listens):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if listens:
            dead.listen()
        said = run(
            before="tracing.export.EXIT_SECONDS = 0.2",
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{dead.getsockname()[1]}",
            OTEL_EXPORTER_OTLP_TIMEOUT="600",
            OTEL_METRICS_EXPORTER="otlp",
        )
    assert "some telemetry is lost" in said
    assert "Traceback" not in said
