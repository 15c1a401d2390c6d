"""The main loop of a local worker process: serve requests until the parent exits."""

import gc
import os
import pickle
import sys
import threading
import time
import traceback
from contextlib import suppress
from importlib import import_module

import psutil

_SLOW_IMPORTS = ("psoreg.network.objective", "psoreg.fitting.finalists")


def serve_requests(parent_pid: int) -> None:
    reply_stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a print to standard output must not corrupt the reply stream
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
    gc.disable()  # imports make many objects and no garbage
    with suppress(Exception):  # the first call raises the same error, and reports it
        for module_name in _SLOW_IMPORTS:  # while the parent reads the data
            import_module(module_name)
    gc.freeze()
    gc.enable()
    shared = None
    with suppress(OSError, EOFError, pickle.UnpicklingError):
        while True:
            function, shared_update, item = pickle.load(sys.stdin.buffer)
            shared = shared_update[0] if shared_update else shared
            try:
                reply = pickle.dumps((function(shared, item), None), protocol=5)
            except Exception as error:
                error.add_note(f"In a worker:\n{traceback.format_exc()}")
                reply = pickle.dumps((None, error))
            reply_stream.write(reply)
            reply_stream.flush()
    os._exit(0)


def _exit_with_parent(parent_pid: int) -> None:
    """Terminate a busy worker when its parent is killed. An idle worker exits on the EOF of its input."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent_pid)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(0)
