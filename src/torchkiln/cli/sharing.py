"""The scheduler and worker tasks."""

from invoke.context import Context

from torchkiln.cli.command import command


@command(flags={"listen": "ADDRESS[:PORT] to listen at. Default: 127.0.0.1:10600, for this machine only."})
def scheduler(context: Context, listen: str | None = None) -> None:
    """Run a cluster's scheduler, with the token in TORCHKILN_CLUSTER_TOKEN."""
    from torchkiln.sharing.serving import run_scheduler

    run_scheduler(listen, dry=context.config.run.dry)


@command(
    flags={"listen": "[ADDRESS][:PORT] to listen at. Default: the one facing the scheduler, port 10501."}
)
def worker(context: Context, listen: str | None = None) -> None:
    """Compile for the cluster in TORCHKILN_CLUSTER, with the token in TORCHKILN_CLUSTER_TOKEN."""
    from torchkiln.sharing.serving import run_worker

    run_worker(listen, dry=context.config.run.dry)


TASKS = [scheduler, worker]
