from freeride_sidecar.scheduling.host_work import HostWork

MS, MINUTE = 1_000_000, 60_000_000_000


def test_only_a_young_task_that_has_long_left_its_grants_unused_goes_on():
    work = HostWork()
    assert not work.goes_on(MINUTE, granted_ns=50 * MS, worked_ns=1, wants_gpu=False)
    assert not work.goes_on(MINUTE, granted_ns=140 * MS, worked_ns=1, wants_gpu=False)
    assert work.goes_on(MINUTE, granted_ns=150 * MS, worked_ns=1, wants_gpu=False)
    assert not work.goes_on(MINUTE, granted_ns=150 * MS, worked_ns=1, wants_gpu=True)
    assert work.goes_on(5 * MINUTE, granted_ns=900 * MS, worked_ns=1, wants_gpu=False)
    assert not work.goes_on(7 * MINUTE, granted_ns=900 * MS, worked_ns=1, wants_gpu=False)
