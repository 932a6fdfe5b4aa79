from e2e.gpu import measure
from e2e.gpu.user import RESNET18


def test_a_shared_trainer_and_its_side_task_work_as_clients_of_one_mps(
    on_gpu, chart, alone, user, node, report
):
    user.delete_all()
    user.start_task("beside-shared", [*RESNET18, "--steps=0"], gpuMemory="8Gi")
    trainer = user.start_trainer("shared", sharing="Shared")

    side_pod = user.await_steps("beside-shared")["pod"]
    trainer.await_done(trainer.done() + 10)

    clients, records = node.mps_clients(), trainer.records()
    report.figures(shared={"iterations": len(records), "side_steps": len(user.kube.json_log(side_pod))})
    of_trainer, of_task = (
        {clients[pid] for pid in node.pids(user.kube.container_id(pod)) & clients.keys()}
        for pod in (trainer.pod, side_pod)
    )
    assert len(of_trainer) == 1
    assert of_task == of_trainer
    assert user.await_steps("beside-shared", 15)["pod"] == side_pod
    assert measure.wrong_losses(records, alone.losses) == []
