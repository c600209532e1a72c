"""`tallybook dev` on the embedded stores. The UI is seen through a browser in tests/test_deployment.py."""

import re
import signal
import socket

import dagster as dg
import pytest

from support.console import Client
from support.processes import running, wait_until
from support.servers import free_port
from support.site import ids

pytestmark = pytest.mark.slow


def test_a_dropped_file_reaches_an_output_and_sigkill_leaves_no_process(embedded):
    embedded.settings(outputs={"lake": {"delta": "tables"}})
    with running(embedded, "dev", "--port", free_port(), code=-signal.SIGKILL) as dev:
        wait_until(lambda: "Dagster is at" in dev.log.read_text(), dev)
        console = re.search(r"The console is at (\S+)\.", dev.log.read_text())[1]
        embedded.day(1, ids(1, 2))
        with dg.DagsterInstance.from_config(str(embedded.root / "data/dagster")) as dagster:
            table = dg.AssetKey(["outputs", "lake", "t_versions"])
            wait_until(lambda: dagster.get_latest_materialization_event(table), dev)
            assert (
                dagster.get_latest_materialization_event(table).asset_materialization.metadata["rows_sent"].value == 2
            )
            pools = [run.run_op_concurrency.all_pools for run in dagster.get_runs(ascending=True)]
            assert pools[-2:] == [{"tallybook_t"}, {"tallybook_outputs__lake"}]
            assert dagster.event_log_storage.get_concurrency_info("tallybook_t").slot_count == 1
            loaded = dagster.get_latest_materialization_event(dg.AssetKey(["history", "t"])).asset_materialization
        assert loaded.metadata["console"].url == f"{console}/sources/t/deliveries/1"
        assert "Nothing needs attention" in Client(console, None).text("/")
        assert embedded.show() == [(1, "v1"), (2, "v2")]
        dev.kill()


@pytest.mark.parametrize("command", [["dev"], ["serve", "webserver"]])
def test_a_taken_port_gets_a_plain_message(embedded, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        said = embedded.cli(*command, "--port", taken.getsockname()[1], code=2).output
    assert "address already in use. Choose another with --port" in said


@pytest.mark.parametrize(("text", "why"), [("a: [", "not valid YAML"), ("telemetri: {}", '"telemetri"')])
def test_a_mistake_in_dagsters_settings_gets_a_plain_message(embedded, text, why):
    (embedded.root / "dagster.yaml").write_text(text)
    said = embedded.spawn("serve", "daemon").communicate()[0]
    assert why in said
    assert "Traceback" not in said
