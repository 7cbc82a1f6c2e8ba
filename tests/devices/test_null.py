import pickle

import numpy as np
from devices.harness import open_device

from miotriage.devices.launch import Launch
from miotriage.devices.memory import Buffer
from miotriage.devices.null import NullDevice
from miotriage.devices.target_device import TargetDevice


def test_a_pickled_null_device_records_launches_without_compiling(tmp_path):
    null_device = pickle.loads(pickle.dumps(NullDevice.from_device(open_device("cpu"))))
    device = TargetDevice(null_device, tmp_path)
    with Launch(device, lambda nbytes: Buffer("scratch", 0, 0, nbytes, True, 0, 0)) as launch:
        device.kernel("absent.cu", "k")((1,), (1,), ())
        assert device.scratch(24).shape == (24,)
    assert [kernel.name for kernel in launch.kernels] == ["k"]


def test_share_memory_returns_views_of_the_real_device():
    memory = np.arange(4, dtype=np.uint8)
    null_device = NullDevice.from_device(open_device("cpu"), share_memory=True)
    assert null_device.create_view(memory.ctypes.data, memory.dtype, (4,), (1,)).tolist() == [0, 1, 2, 3]
