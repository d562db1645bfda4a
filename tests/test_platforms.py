"""One process works without the names that Windows or macOS lack. This runs on neither."""

import pytest

from tests.support import jobs

LINUX_ONLY = {
    "os": "sched_getaffinity sched_setaffinity memfd_create posix_fadvise posix_fallocate",
    "mmap": "MADV_HUGEPAGE MAP_POPULATE",
}
POSIX_ONLY = {
    "os": "fork register_at_fork setsid getsid killpg geteuid getuid sched_yield pread pwrite "
    f"sysconf statvfs uname WNOHANG O_ACCMODE {LINUX_ONLY['os']}",
    "mmap": f"MAP_SHARED MAP_PRIVATE MAP_ANONYMOUS PROT_READ PROT_WRITE {LINUX_ONLY['mmap']}",
    "signal": "SIGALRM SIGUSR1 SIGUSR2 SIGHUP SIGKILL SIGPIPE SIGSTOP SIGCHLD alarm setitimer "
    "pthread_sigmask",
}
PROGRAM = """
import importlib, os, pkgutil, sys
# Libraries know their platforms, and would be misled here.
import filelock, numpy as np, pandas, platformdirs.unix, threadpoolctl, tqdm, uuid
for module, names in {names}.items():
    for name in names.split():
        vars(importlib.import_module(module)).pop(name, None)
sys.modules.update(dict.fromkeys({modules}))
import kelpdist as kd
from kelpdist import cli

x = np.ones((8, 200), "float32")
model = kd.Sequential([kd.layers.Dense(200)])
model.compile("adam", "mse")
for epochs in 1, 2:
    loader = kd.data.DataLoader(kd.data.ArrayDataset(x, x), 4)
    model.fit(loader, epochs=epochs, callbacks=[kd.callbacks.Checkpoint("fit")])
model.save("model")
assert np.array_equal(kd.load_model("model").predict(x), model.predict(x))
open("table.csv", "w").write("a,b\\n" + "".join(f"{{n}},{{n / 3}}\\n" for n in range(60)))
assert not cli.main("train --data table.csv --target b --epochs 1 --out run".split())
assert not cli.main("predict run --data table.csv".split())
if not hasattr(os, "setsid"):
    assert cli.main("launch -- python".split()) == 1
"""


@pytest.mark.parametrize(
    ("names", "modules", "env"),
    [
        (POSIX_ONLY, ["fcntl", "resource", "pwd", "grp", "termios"], {"CC": "none"}),
        pytest.param(LINUX_ONLY, [], {}, marks=pytest.mark.slow),
    ],
    ids=["Windows", "macOS"],
)
def test_one_process_trains_saves_and_predicts(names, modules, env, tmp_path):
    program = PROGRAM.format(names=names, modules=modules)
    done = jobs.run_script(
        program, tmp_path, env=env | {"KELPDIST_CACHE": str(tmp_path)} if env else {}
    )
    assert "Resuming after step 2" in done.stderr and "Traceback" not in done.stderr
    assert ("use WSL" in done.stderr) == bool(modules)
