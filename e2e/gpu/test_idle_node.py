import time

from e2e.harness.nvidia import PLUGIN


def test_only_nvidias_plugin_keeps_an_idle_gpu_open_so_that_the_driver_can_be_upgraded(
    chart, alone, user, node, report
):
    def released():
        if others := [command for command in node.gpu_users() if PLUGIN not in command]:
            raise LookupError(others)
        return True

    user.delete_all()
    began = time.monotonic()

    user.wait(released, "FreeRide to close the GPU", 30)

    report.figures(seconds_to_close_the_gpu=time.monotonic() - began)
