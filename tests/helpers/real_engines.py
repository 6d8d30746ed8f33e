"""Real Podman and Docker 28, each on a private host.

with podman(tmp_path_factory.mktemp("podman")) as host:
    host.load(client, standin_base)
    host.run("podman", "build", ...)    # or, from outside, anything with DOCKER_HOST=host.address
"""

import json
from contextlib import closing, contextmanager

import docker
from private_host import PrivateHost, from_conda_forge, from_debian
from waiting import until

from builder.checks import simulator

_PODMAN_4 = (
    "podman conmon golang-github-containers-common golang-github-containers-image libgpgme11 libsubid4 libyajl2 "
    "netavark catatonit"
)
_REGISTRIES = """
unqualified-search-registries = []
[[registry]]
location = "docker.io"
blocked = true
[[registry]]
location = "127.0.0.1"
insecure = true
"""


class EngineHost(PrivateHost):
    @property
    def address(self):
        return f"unix://{self.folder}/engine.sock"

    def serve(self, *command):
        self.env["DOCKER_HOST"] = self.address
        self.start(*command)
        until((self.folder / "engine.sock").exists)

    def client(self):
        return closing(docker.DockerClient(base_url=self.address, timeout=600))

    def load(self, source, reference):
        """Copy an image from the engine of the client `source`."""
        with self.client() as client:
            client.images.load(source.api.get_image(reference))

    def output_of(self, image, script):
        """The SDK's `run` removes a container before it reads the log, and Podman's is then sometimes empty."""
        return self.run("docker", "run", "--rm", "--network", "none", image, "/bin/sh", "-ec", script).stdout

    def offer_gpus(self, names=("all", "0", "1")):
        """The simulated GPU, through CDI. $GIVEN_GPU of a container's first process is the name it came by."""
        devices = [{"name": name, "containerEdits": {"env": [f"GIVEN_GPU={name}"]}} for name in names]
        driver = {"hostPath": str(simulator.built() / "driver"), "containerPath": "/usr/local/nvidia/lib64"}
        edits = {"mounts": [driver | {"options": ["ro", "bind"]}]}
        spec = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices, "containerEdits": edits}
        self.write("/etc/cdi/nvidia.json", json.dumps(spec))


@contextmanager
def podman(folder, major=5):
    """Podman 5 from conda-forge, with the settings and helpers of Debian 12's Podman 4.3, or that one itself."""
    debian = from_debian("bookworm", _PODMAN_4)
    programs = from_conda_forge("podman=5") / "bin" if major == 5 else "/usr/bin"
    with EngineHost(folder, debian) as host:
        host.write("/etc/containers/registries.conf", _REGISTRIES)
        host.write(
            "/etc/containers/storage.conf",
            f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/storage"\nrunroot = "/run/containers"\n',
        )
        host.write(
            "/etc/containers/containers.conf",
            # Podman's own limits are above what a virtual machine may allow.
            '[containers]\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]\n'
            f'[engine]\nconmon_path = ["{programs}/conmon"]\nhelper_binaries_dir = ["/usr/lib/podman"]\n'
            'cgroup_manager = "cgroupfs"\nevents_logger = "file"\nruntime = "runc"\n'
            '[network]\nnetwork_backend = "netavark"\n',
        )
        host.env["CONTAINERS_CONF"] = "/etc/containers/containers.conf"  # conda's looks in its own folder
        host.run("ln", "-sf", f"{programs}/podman", "/usr/local/bin/podman")
        host.serve("podman", "system", "service", "--time", "0", host.address)
        yield host


@contextmanager
def docker_28(folder, programs=None, files=None, suite="sid", **settings):
    """Debian's newest, which is 28 or later. `programs` are scripts for its PATH, and `settings` its daemon.json's."""
    with EngineHost(folder, from_debian(suite, "docker.io containerd" + " docker-cli" * (suite == "sid"))) as host:
        for name, script in (programs or {}).items():
            host.write(f"/usr/local/bin/{name}", script)
        for path, text in (files or {}).items():
            host.write(path, text)
        own = {"data-root": f"{folder}/storage", "hosts": [host.address], "cgroup-parent": "/test-host"}
        offline = {"bridge": "none", "iptables": False, "ip6tables": False, "storage-driver": "overlay2"}
        host.write("/etc/docker/daemon.json", json.dumps(own | offline | settings))
        host.run("mkdir", "-p", "/etc/cdi")
        host.serve("/usr/sbin/dockerd")
        yield host


def docker_20(folder):
    """Debian 12's."""
    return docker_28(folder, suite="bookworm")
