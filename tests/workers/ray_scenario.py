"""Starts a Ray cluster of two cores and two mock GPUs, and runs a shell script with its address in RAY_CLUSTER.

Meant for a network namespace of its own.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

SIOCSIFFLAGS, LOOPBACK_UP = 0x8914, 0x49

fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", LOOPBACK_UP))
# Without this file Ray asks cloud metadata services where it runs, even with usage statistics off.
(Path.home() / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")

import ray  # noqa: E402

cluster = ray.init(
    address="local",
    num_cpus=2,
    num_gpus=2,
    include_dashboard=False,
    object_store_memory=100 << 20,
    _node_ip_address="127.0.0.1",
)
status = subprocess.run(
    ["sh", "-c", sys.argv[1]], env=os.environ | {"RAY_CLUSTER": cluster.address_info["gcs_address"]}
).returncode
ray.shutdown()
sys.exit(status)
