"""Threads, signals, forks and the command."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from onnx_models import ENDLESS, LAYER

import tegula

ONE = {"x": np.ones(1, np.float32)}
PRELUDE = """
import os, signal, sys, threading, time
import numpy as np, tegula
from onnx_models import ENDLESS
endless, one = tegula.InferenceSession(ENDLESS), {"x": np.ones(1, np.float32)}

def in_child(action):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            print(action(), flush=True)
        except tegula.Error as error:
            print(error, flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def start_endless():
    until = time.process_time() + 0.3
    threading.Thread(target=endless.run, args=(None, one), daemon=True).start()
    while time.process_time() < until:
        time.sleep(0.05)
"""


def output_of(script):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + script], cwd=Path(__file__).parent, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_many_threads_share_a_session():
    session = tegula.InferenceSession(LAYER)

    def check(rows):
        x = np.full((rows, 2), rows, np.float32)
        return session.run(["y"], {"x": x, "rows": np.array([0])})[0].tolist() == [[3 * rows, 0]] * rows

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(check, range(1, 300)))


def test_another_thread_runs_meanwhile_and_can_terminate():
    options = tegula.RunOptions()
    threading.Timer(0.2, setattr, (options, "terminate", True)).start()
    with pytest.raises(tegula.Error) as raised:
        tegula.InferenceSession(ENDLESS).run(None, ONE, options)
    assert (raised.value.status, raised.value.code_name) == (tegula.Status.INTERRUPTED, "CANCELLED")
    options.terminate = False
    assert tegula.InferenceSession(LAYER).run(["y"], {"x": [[1, 0]], "rows": [0]}, options)[0].tolist() == [[1, 0]]


def test_ctrl_c_stops_a_run_each_time():
    script = """
signal.signal(signal.SIGINT, signal.default_int_handler)
for _ in range(2):
    try:
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        endless.run(None, one)
    except KeyboardInterrupt:
        print("stopped", tegula.ones(2).sum().item())
"""
    assert output_of(script) == "stopped 2.0\n" * 2


def test_a_child_forked_at_rest_works():
    script = """
tegula.set_threads(2)
square = lambda: (tegula.ones((512, 512)) @ tegula.ones((512, 512)))[7, 7].item()
square()
in_child(square)
"""
    assert output_of(script) == "512.0\n"


def test_forked_children_draw_their_own_random_values():
    script = """
draw = lambda: tegula.rand([4]).tolist()
draw()
in_child(draw)
in_child(draw)
print(draw())
"""
    assert len(set(output_of(script).splitlines())) == 3


@pytest.mark.parametrize(
    "start",
    [
        "start_endless(); x = 1",
        "x = tegula.ones(2, device=tegula.Stream())",
    ],
)
def test_a_child_forked_while_busy_gets_an_error(start):
    assert '"spawn"' in output_of(f"{start}\nin_child(lambda: (tegula.ones(2) + x).tolist())\nos._exit(0)")


def test_a_daemon_thread_in_a_run_does_not_spoil_the_exit():
    script = "threading.Thread(target=endless.run, args=(None, one), daemon=True).start(); time.sleep(0.02); print(1)"
    assert output_of(script) == "1\n"


def test_the_command_is_installed(tmp_path):
    (tmp_path / "model.onnx").write_bytes(LAYER)
    command = Path(sys.executable).with_name("tegula")
    done = subprocess.run([command, "inspect", tmp_path, "--json"], capture_output=True, check=True)
    assert json.loads(done.stdout)["inputs"][0]["shape"] == ["batch", 2]
    statuses = [subprocess.run([command, *words], capture_output=True).returncode for words in [["fly"], ["run", "no"]]]
    assert statuses == [2, 1]
