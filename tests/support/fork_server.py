"""Import Restow once, and fork a process for each script that `forking.py` asks for.

Standard input is a socket on which each request arrives as a socket of its own. The client writes
one line of JSON there, and reads two: the process ID, and in the end the exit status.
"""

import contextlib
import gc
import importlib
import json
import os
import pkgutil
import runpy
import socket
import sys

import restow


def import_restow():
    # A process with threads can't fork safely, and NumPy would start some.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for module in pkgutil.walk_packages(restow.__path__, "restow."):
        if module.name != "restow.__main__":
            importlib.import_module(module.name)
    gc.freeze()


def accept():
    """Return a request's socket, in a new process. The server itself ends with its client."""
    with socket.socket(fileno=os.dup(0)) as requests:
        while descriptors := socket.recv_fds(requests, 1, 1)[1]:
            if not os.fork():
                return socket.socket(fileno=descriptors[0])
            os.close(descriptors[0])
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
    sys.exit()


def supervise(channel):
    """Return in a new process, while this one stays behind to report its exit status."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        try:
            channel.sendall(b"%d\n" % status)
        finally:
            os._exit(0)


def become(request):
    os.setpgid(0, 0)
    for number, stream in enumerate(("stdin", "stdout", "stderr")):
        opened = os.open(request[stream], os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY)
        os.dup2(opened, number)
        os.close(opened)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    sys.dont_write_bytecode = "PYTHONDONTWRITEBYTECODE" in os.environ
    sys.argv = request["command"]


if __name__ == "__main__":
    import_restow()
    with accept() as channel, channel.makefile() as lines:
        request = json.loads(lines.readline())
        supervise(channel)
        become(request)
        channel.sendall(b"%d\n" % os.getpid())
    runpy.run_path(sys.argv[0], run_name="__main__")
