import json
import shutil
import sys

import pytest
from support import ROOT, free_port

RUN = ("gradwire", "run", "--workers", "2", "--servers", "2", "--")


@pytest.mark.parametrize("modules", ["gradwire, torch", "torch, gradwire"])
def test_either_order_of_imports(programs, modules):
    use = "print(gradwire.local().dense_table('t', 1).pull(out=torch.ones(1)).item())"
    assert programs.succeeds(sys.executable, "-c", f"import {modules}; {use}") == "0.0\n"


# The loop of docs/pytorch.md. Each argument after the first is RANK:POINT, at which that rank dies
# once. Only a worker 0 that has to write its initial values draws the right ones.
RESTARTING = """
    import contextlib, hashlib, torch, gradwire.torch as gwt
    from torch import nn

    def die_at(point):
        mark = f"{job.rank}:{point}"
        if mark in sys.argv[2:] and not os.path.exists(mark):
            open(mark, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)

    def meeting(name, call):
        die_at(f"before-{name}")
        # This thread gets the GIL only when the main one releases it inside the call.
        go = threading.Event()
        killer = threading.Thread(target=lambda: (go.wait(), die_at(f"in-{name}")))
        killer.start()
        go.set()
        with contextlib.suppress(gw.NotFoundError):
            call("saved")
        killer.join()
        die_at(f"after-{name}")

    def set_in_halves(table, values, whole=gw.DenseTable.set):
        whole(table, values * (torch.arange(len(values)) % 2))
        die_at("writing")
        whole(table, values)

    gw.DenseTable.set = set_in_halves
    torch.set_num_threads(1)
    with gw.connect() as job:
        written = any(name.startswith("0:") and name != "0:writing" for name in os.listdir())
        torch.manual_seed(job.rank + written)
        rule = gw.SGD(lr=0.1, momentum=0.5)
        table = job.sparse_table("rows", 3, optimizer=rule, consistency="sync")
        rows = gwt.Embedding.from_pretrained(table, torch.randn(9, 3), freeze=False)
        model = nn.Sequential(rows, nn.Linear(3, 1))
        optimizer = gwt.Optimizer(job, model, rule, consistency="sync")
        meeting("restore", job.restore)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: 0.9**job.steps)

        while job.steps < int(sys.argv[1]):
            optimizer.zero_grad()
            model(torch.arange(4) * (job.steps + job.rank) % 9).square().mean().backward()
            optimizer.step()
            scheduler.step()
            if job.steps % 4 == 0:
                meeting("save", job.save)

        values = [table.pull(range(9)), *(each.detach().numpy() for each in model.parameters())]
        digest = hashlib.sha256(b"".join(each.tobytes() for each in values)).hexdigest()
        os.write(1, f"{job.steps} {digest}\\n".encode())
"""


@pytest.fixture(scope="module")
def undisturbed():
    return {}


@pytest.mark.parametrize(
    "deaths",
    [
        "0:writing 1:before-restore 0:in-save",
        "0:before-restore 1:in-restore 0:before-save 1:after-save",
        "0:in-restore 1:after-restore 1:before-save 0:after-save",
        "0:after-restore 1:in-save",
    ],
)
@pytest.mark.parametrize("resumes", [False, True], ids=["fresh", "resumed"])
def test_restarted_workers_change_no_result(
    programs, script, tmp_path, undisturbed, resumes, deaths
):
    run = "gradwire", "run", "--workers=2", "--max-restarts=4", "--", *script(RESTARTING)
    if not undisturbed:
        programs.succeeds(*run, 4)
        undisturbed["saved"] = (tmp_path / "saved").rename(tmp_path / "first")
        undisturbed["output"] = programs.succeeds(*run, 12)
        shutil.rmtree(tmp_path / "saved")
    if resumes:
        shutil.copytree(undisturbed["saved"], tmp_path / "saved")
    assert programs.succeeds(*run, 12, *deaths.split()) == undisturbed["output"]
    assert {mark.name for mark in tmp_path.glob("?:*")} == set(deaths.split())
    assert len(set(undisturbed["output"].splitlines())) == 1
    assert json.loads(max(tmp_path.glob("saved/*/manifest.json")).read_text())["step"] == 12


def torchrun(*, colocate=True):
    """Two workers."""
    tasks, flags = (2, ["--colocate"]) if colocate else (3, [])
    launch = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={tasks}"]
    master = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    scheduler = f"--scheduler=127.0.0.1:{free_port()}"
    return *launch, *master, "--no-python", "gradwire", "exec", *flags, scheduler, "--"


@pytest.mark.parametrize("launcher", [lambda: RUN, torchrun], ids=["run", "torchrun"])
def test_the_example_learns_a9a(programs, a9a, launcher):
    example = ROOT / "examples/click_model.py"
    output = programs.succeeds(*launcher(), sys.executable, example, *a9a)
    print(output)
    assert float(output.split()[-1]) >= 0.900


def test_the_resumable_example_goes_on_where_it_stopped(programs):
    example = *RUN, sys.executable, ROOT / "examples/resumable_model.py"
    early = programs.succeeds(*example, "twice", 100)
    late = programs.succeeds(*example, "twice", 200)
    assert late == programs.succeeds(*example, "once", 200)
    assert float(late.split()[-1]) < float(early.split()[-1])


@pytest.mark.parametrize("colocate", [True, False])
def test_dense_layers_on_ddp_match_one_process_on_the_joined_batch(programs, script, colocate):
    command = script("""
        import torch, gradwire.torch as gwt
        from torch import nn

        def train(model, ids, end_step, overflows):
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.3, total_steps=11)
            scaler = torch.amp.GradScaler("cpu")
            for step in range(10):
                optimizer.zero_grad()
                scaler.scale(model(ids).square().mean()).backward()
                if step == 4 and overflows:
                    next(model.parameters()).grad.fill_(torch.inf)
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), 0.1)
                scaler.step(optimizer)
                scaler.update()
                schedule.step()
                end_step()

        torch.distributed.init_process_group("gloo")
        with gw.connect() as job:
            for name, end_step in (("a", job.step), ("b", lambda: None)):
                torch.manual_seed(0)
                plain = nn.Sequential(nn.Embedding(6, 3), nn.Linear(3, 1))
                ids = torch.arange(8) % 6
                table = job.sparse_table(name, 3, optimizer=gw.SGD(lr=0.1), consistency="sync")
                embedding = gwt.Embedding.from_pretrained(table, plain[0].weight, freeze=False)
                model = nn.Sequential(embedding, nn.Linear(3, 1))
                model[1].load_state_dict(plain[1].state_dict())
                parallel = nn.parallel.DistributedDataParallel(model)
                train(parallel, ids[job.rank :: 2], end_step, job.rank == 1)
                train(plain, ids, lambda: None, True)
                with torch.no_grad():
                    torch.testing.assert_close(model(ids), plain(ids), atol=1e-5, rtol=0)

            # Worker 0 runs out of data first, and DDP counts it as giving zeros.
            ours, theirs = (torch.optim.SGD(each.parameters(), lr=0.1) for each in (model, plain))
            with parallel.join():
                for _ in range(3 * job.rank):
                    ours.zero_grad()
                    parallel(ids).square().mean().backward()
                    ours.step()
            for _ in range(3):
                theirs.zero_grad()
                (plain(ids).square().mean() / 2).backward()
                theirs.step()
            torch.testing.assert_close(model(ids), plain(ids), atol=1e-5, rtol=0)

            # Beside an optimizer that is yet to step, a worker ends its data with its step open.
            gwt.Optimizer(job, other := nn.Linear(1, 1), gw.SGD(), consistency="sync")
            other(torch.ones(1)).backward()
            first = job.steps
            with parallel.join():
                for _ in range(1 + 2 * job.rank):
                    ours.zero_grad()
                    parallel(ids).square().mean().backward()
                    ours.step()
            assert job.steps == first + 3
            os.write(1, b"same\\n")
        torch.distributed.destroy_process_group()
    """)
    output = programs.succeeds(
        *torchrun(colocate=colocate), *command, env={"GLOO_SOCKET_IFNAME": "lo"}
    )
    assert output == "same\n" * 2


# Each argument is RANK:STEP:PLACE, at which that rank dies once.
WARMING_UP = """
    import contextlib, hashlib, torch, gradwire.torch as gwt
    from torch import nn

    def die_at(place):
        mark = f"{job.rank}:{job.steps}:{place}"
        if mark in sys.argv[1:] and not os.path.exists(mark):
            open(mark, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)

    torch.set_num_threads(1)
    torch.manual_seed(0)
    with gw.connect() as job:
        rule = gw.AdamW(lr=0.05)
        table = job.sparse_table("rows", 3, optimizer=rule, init=gw.Normal(), consistency="sync")
        model = nn.Sequential(gwt.Embedding(table), nn.BatchNorm1d(3), nn.Linear(3, 1))
        optimizer = gwt.Optimizer(job, model, rule, consistency="sync")
        nn.init.ones_(model[2].weight)
        warm_up = torch.optim.lr_scheduler.LinearLR(optimizer, 0.01, total_iters=25)
        job.track(warm_up=warm_up)
        with contextlib.suppress(gw.NotFoundError):
            job.restore("saved")

        while job.steps < 30:
            optimizer.zero_grad()
            model(torch.arange(6) * (1 + job.steps + job.rank) % 37).sin().sum().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            die_at("clipped")
            optimizer.step()
            die_at("stepped")
            warm_up.step()
            die_at("scheduled")

        values = b"".join(each.numpy().tobytes() for each in model.state_dict().values())
        os.write(1, f"{job.rank} {hashlib.sha256(values).hexdigest()}\\n".encode())
"""


def test_a_killed_run_ends_with_the_bits_of_an_undisturbed_one(programs, script, tmp_path):
    def command(*flags):
        return "gradwire", "run", "--workers=2", *flags, "--", *script(WARMING_UP)

    undisturbed = sorted(programs.succeeds(*command()).splitlines())
    deaths = ["0:7:stepped", "1:13:clipped", "1:19:scheduled"]
    saving = command("--checkpoint-dir=saved", "--checkpoint-interval=20ms")
    for step in (7, 13, 19):
        programs.fails(*saving, *deaths)
        assert json.loads(max(tmp_path.glob("saved/*/manifest.json")).read_text())["step"] == step
    assert sorted(programs.succeeds(*saving, *deaths).splitlines()) == undisturbed

    shutil.rmtree(tmp_path / "saved")
    deaths = ["1:5:stepped", "0:11:clipped"]
    output = programs.succeeds(*command("--max-restarts=2"), *deaths)
    assert sorted(output.splitlines()) == undisturbed
    assert all((tmp_path / mark).exists() for mark in deaths)
