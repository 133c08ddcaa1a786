import asyncio
import os
import subprocess
import sys
import threading

import pytest

from agentloop.adapters.loading import loaded


async def test_runs_share_one_import_and_a_cancel_spoils_it_for_no_other():
    go, calls = threading.Event(), []

    def load():
        calls.append(go.wait(10))
        return "sdk"

    first, *rest = (asyncio.create_task(loaded(load)) for _ in range(50))
    await asyncio.sleep(0)
    first.cancel()
    await asyncio.wait([first])
    go.set()
    assert await asyncio.gather(*rest) == ["sdk"] * 49 and calls == [True]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_child_forked_during_an_import_can_use_it():
    script = """
import asyncio, os, signal, threading
from agentloop.adapters.loading import loaded
began, forking = threading.Event(), threading.Event()
os.register_at_fork(before=forking.set)
def load():
    began.set()
    return forking.wait()
threading.Thread(target=asyncio.run, args=(loaded(load),)).start()
began.wait()
if not os.fork():
    signal.alarm(30)
    print(asyncio.run(loaded(load)), asyncio.run(loaded(int)), flush=True)
    os._exit(0)
os.wait()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True 0\n"
