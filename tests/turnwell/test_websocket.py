import threading

import pytest
from websockets.sync.server import serve

from turnwell.websocket import connect


@pytest.fixture
def echo():
    with serve(lambda caller: caller.send(caller.recv()), "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"


def close_first(protocol):
    protocol.receive_eof()


def break_down(protocol):
    raise KeyError


@pytest.mark.parametrize(("on_arrival", "logged"), [(close_first, []), (break_down, [KeyError])])
def test_data_that_crosses_a_close_is_no_error_though_others_still_are(echo, caplog, on_arrival, logged):
    with connect(echo, proxy=None) as stream:
        receive = stream.protocol.receive_data
        stream.protocol.receive_data = lambda data: (on_arrival(stream.protocol), receive(data))
        stream.send(b"late")
        stream.recv_events_thread.join()
    assert [each.exc_info[0] for each in caplog.records if "client" in each.name and each.exc_info] == logged
