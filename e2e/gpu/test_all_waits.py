from e2e.gpu.user import RESNET18


def test_a_trainer_with_no_pipeline_and_no_sdk_is_harvested_in_its_stalls(on_gpu, chart, user, report):
    user.delete_all()
    user.start_task("beside-stalls", [*RESNET18, "--steps=0"], gpuMemory="8Gi")
    trainer = user.start_trainer("stalls", waits="All")

    user.await_steps("beside-stalls")
    user.wait(lambda: trainer.status()["savings"]["harvestedSeconds"] > 2, "some savings", 30)

    status = trainer.status()
    report.figures(all_waits=status)
    assert {bubble["kind"] for bubble in status["stages"][0]["bubbles"]} == {"idle"}
    assert trainer.is_undisturbed()
