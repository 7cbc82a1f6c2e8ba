from miotriage.workers.pool import LocalPool


def test_slot_of_a_device_that_another_slot_found_broken_moves_to_a_working_one():
    pool = LocalPool(server=None)
    pool.add_slots(3)
    pool.retire_slot(pool.slots[0], "device 0 failed")
    assert pool.assign_device(pool.slots[0])
    pool.retire_slot(pool.slots[0], "device 1 failed")
    assert [(pool.assign_device(slot), slot.device) for slot in pool.slots] == [(True, 2)] * 3
    assert [bool(slot.retired) for slot in pool.slots] == [True, True, False]
