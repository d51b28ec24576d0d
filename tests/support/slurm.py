"""A real Slurm with two nodes, on loopback. The second has two GPUs that are null devices."""

import ipaddress
import json
import os
import socket
import stat
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.command import call, wait_until
from support.needs import need, program
from support.servers import free_port

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={top}/munge.sock
StateSaveLocation={top}/state
SlurmdSpoolDir={top}/spool-%n
SlurmctldPidFile={top}/controller.pid
SlurmdPidFile={top}/%n.pid
SlurmctldLogFile={top}/controller.log
SlurmdLogFile={top}/%n.log
ProctrackType=proctrack/linuxproc
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
JobAcctGatherFrequency=1
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=1000
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
ReturnToService=2
KillWait=2
MailProg=/bin/true
GresTypes=gpu
NodeName=DEFAULT CPUs=8 RealMemory=8000
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[1]}
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[2]} Gres=gpu:2
PartitionName=main Nodes=n1,n2 Default=YES State=UP
"""

# Real commands find other clusters through an accounting database. This stands in for that part.
FRONT = """#!{python} -S
import json, os, subprocess, sys, time
folder, name = os.path.split(sys.argv[0])
configurations, words = {configurations}, []
clusters = os.environ.pop("SLURM_CLUSTERS", None)
for word in (given := iter(sys.argv[1:])):
    if word == "-M" or word.startswith("--clusters="):
        clusters = next(given) if word == "-M" else word.partition("=")[2]
    else:
        words.append(word)
with open(f"{{folder}}/calls", "a") as calls:
    print(json.dumps([name, time.time(), dict(os.environ)]), file=calls)
if name == "squeue" and os.path.exists(f"{{folder}}/forgetful"):
    words.append("--states=pending,running")
names = list(configurations) if clusters == "all" else (clusters or "test").split(",")
for cluster in names[-1:] if name == "sbatch" else names:
    os.environ["SLURM_CONF"] = configurations[cluster]
    ran = subprocess.run([{real!r}, *words], stdout=subprocess.PIPE, text=True)
    if clusters and name == "squeue" and "--noheader" not in words:
        print("CLUSTER:", cluster)
    is_named = clusters and name == "sbatch" and ran.stdout
    print(f"{{ran.stdout.strip()}};{{cluster}}\\n" if is_named else ran.stdout, end="")
sys.exit(ran.returncode)
"""


@dataclass
class Front:
    """Programs in front of the real sbatch, squeue and scancel."""

    folder: Path
    configurations: dict

    def install(self):
        self.folder.mkdir()
        paths = {name: str(path) for name, path in self.configurations.items()}
        for name in ("sbatch", "squeue", "scancel"):
            text = FRONT.format(python=sys.executable, configurations=paths, real=program(name))
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o755)
        self._earlier = self._listed("far")
        (self.folder / "calls").write_text("")

    def forget_ended_jobs(self):
        """As Slurm does after MinJobAge."""
        (self.folder / "forgetful").touch()

    def calls(self, name):
        """The time and the variables of each call of a program."""
        calls = map(json.loads, (self.folder / "calls").read_text().splitlines())
        return [(time, variables) for called, time, variables in calls if called == name]

    def far_states(self):
        """The state of each job that this test has sent to the second cluster."""
        return [state for job, state in self._listed("far").items() if job not in self._earlier]

    def _listed(self, cluster):
        words = ["--noheader", "--states=all", "--sort=i", "--format=%i %T"]
        lines = call(self.folder / "squeue", "-M", cluster, *words).splitlines()
        return dict(map(str.split, lines))


@contextmanager
def running_slurm():
    """Yield the path of its configuration."""
    daemons = {name: program(name) for name in ("munged", "slurmctld", "slurmd")}
    for name in ("sbatch", "ps"):
        program(name)
    need(os.geteuid() == 0, "root, for Slurm's daemons")
    address = ipaddress.ip_address(socket.gethostbyname(socket.gethostname()))
    need(address.is_loopback, "a host name on loopback, where alone Slurm should listen")
    with ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # Short, for its sockets.
        top.chmod(0o755)
        ports = [free_port() for _ in range(3)]
        (configuration := top / "slurm.conf").write_text(CONFIGURATION.format(top=top, ports=ports))
        (top / "gres.conf").write_text(f"NodeName=n2 Name=gpu File={top}/gpu[0-1]\n")
        for number in range(2):
            os.mknod(top / f"gpu{number}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        for name in ("state", "spool-n1", "spool-n2"):
            (top / name).mkdir()
        (top / "munge.key").touch(mode=0o600)
        (top / "munge.key").write_bytes(os.urandom(128))
        environment = os.environ | {"SLURM_CONF": str(configuration)}

        def start(*command):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            child = stack.enter_context(subprocess.Popen(command, env=environment, **quiet))
            stack.callback(child.terminate)

        def idle_nodes():
            command = ["sinfo", "--noheader", "--Node", "--format=%t"]
            return subprocess.run(command, env=environment, capture_output=True, check=False).stdout

        own = (f"--{name}-file={top}/munge.{name}" for name in ("key", "pid", "log", "seed"))
        start(daemons["munged"], "--foreground", "--force", f"--socket={top}/munge.sock", *own)
        wait_until((top / "munge.sock").exists)
        start(daemons["slurmctld"], "-D")
        for node in ("n1", "n2"):
            start(daemons["slurmd"], "-D", "-N", node)
        wait_until(lambda: idle_nodes().split() == [b"idle"] * 2)
        yield configuration
