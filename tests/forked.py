"""Running a script in a process of its own, without paying for the imports each time."""

import atexit
import os
import runpy
import sys
import tempfile
from pathlib import Path

from commands import FORKS, Done


def run_forked(script, *arguments, status=0, cwd=".", env=None):
    with tempfile.TemporaryDirectory() as folder:
        command = [str(word) for word in (script, *arguments)]
        process = FORKS.Process(target=_main, args=(command, os.path.abspath(cwd), dict(env or os.environ), folder))
        process.start()
        process.join(300)
        process.kill()
        return Done(process.exitcode, *(Path(folder, name).read_text() for name in ("out", "err"))).checked(status)


def _main(command, cwd, environment, folder):
    for descriptor, name in enumerate(("out", "err"), 1):
        os.dup2(os.open(Path(folder, name), os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    # The script must find Frostline by itself, as it does in a new interpreter.
    for name in [name for name in sys.modules if name.partition(".")[0] == "frostline"]:
        del sys.modules[name]
    sys.path[:] = [cwd, *(path for path in sys.path if not Path(path, "frostline.py").exists())]
    sys.argv = command
    try:
        runpy.run_path(command[0], run_name="__main__")
    finally:
        atexit._run_exitfuncs()
