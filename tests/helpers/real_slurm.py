"""Real Slurm on a private host: one node with 8 cores, 40 GB and four GPUs, which are device files and no more."""

import json
import socket
import subprocess
import tempfile
from contextlib import contextmanager

from private_host import PrivateHost, from_debian
from waiting import until

_PACKAGES = "slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge libmunge2 libhwloc15 libnuma1"
_CONFIGURATION = """\
ClusterName=test
SlurmctldHost={name}(127.0.0.1)
SlurmUser=root
AuthInfo=cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1000
SlurmdParameters=config_overrides
ReturnToService=2
GresTypes=gpu
NodeName={name} NodeAddr=127.0.0.1 CPUs=8 RealMemory=40000 Gres=gpu:t4:4
PartitionName=gpu Nodes=ALL Default=YES State=UP
"""
_SET_UP = """
ip address add 127.0.0.2/8 dev lo  # with 127.0.0.1 alone, Slurm resolves no address
for name in slurmctld slurmd slurmstepd; do [ -e /usr/sbin/$name ] || ln -s $name-wlm /usr/sbin/$name; done
mkdir -p /run/munge /etc/munge /var/log/munge /var/lib/munge state spool
for index in 0 1 2 3; do mknod /dev/gpu$index c 1 $((index + 5)); done
mungekey --force --keyfile /etc/munge/munge.key
munged --force
"""


@contextmanager
def slurm(folder):
    with PrivateHost(folder, from_debian("bookworm", _PACKAGES)) as host:
        name = socket.gethostname().partition(".")[0]
        host.write("/etc/slurm/slurm.conf", _CONFIGURATION.format(name=name, folder=folder))
        host.write("/etc/slurm/gres.conf", "Name=gpu Type=t4 File=/dev/gpu[0-3]\n")
        host.run("bash", "-ec", _SET_UP)
        host.start("slurmctld", "-D")
        host.start("slurmd", "-D")
        until(lambda: host.run("sinfo", "--noheader", "--format=%t", expect=None).stdout == "idle\n")
        yield host


def define(sif, source):
    """Makes the file say that it was pulled from `source`. Its second object is what `apptainer inspect` shows."""
    said = json.loads(subprocess.check_output(["apptainer", "sif", "dump", "2", sif]))
    said["data"]["attributes"]["deffile"] = f"bootstrap: docker\nfrom: {source}"
    with tempfile.NamedTemporaryFile("w") as file:
        print(json.dumps(said), file=file, flush=True)
        add = ["add", "--datatype", "6", "--groupid", "1", "--filename", "inspect-metadata.json", sif, file.name]
        for words in (["del", "2", sif], add):
            subprocess.run(["apptainer", "sif", *words], check=True)
