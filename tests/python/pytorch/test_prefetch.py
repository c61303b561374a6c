import pytest
import torch
from models import FOUR, row, small_model
from torch import nn
from torch.utils.data import DataLoader, Dataset

import gradwire as gw
import gradwire.torch as gwt


@pytest.mark.parametrize(("workers", "consistency"), [(1, "async"), (2, "sync")])
def test_prefetching_changes_no_result_and_pulls_no_more(pulls, workers, consistency):
    data, offsets = torch.randint(30, (workers, 20, 8)), torch.tensor([0, 3])

    def work(job, prefetch):
        options = {"optimizer": gw.SGD(lr=0.1), "init": gw.Normal(), "consistency": consistency}
        table = job.sparse_table("t", 2, **options)
        bag, own = gwt.EmbeddingBag(table), data[job.rank]
        for step, ids in enumerate(own):
            if prefetch and step + 1 < len(own):
                bag.prefetch(own[step + 1])
            before = pulls[job]
            output = bag(ids, offsets)
            assert pulls[job] == before + (not prefetch or step == 0)
            output.square().sum().backward()
            job.step()
        assert pulls[job] <= len(own) + 1
        return table.pull(range(30)).tolist()

    results = []
    for prefetch in (False, True):
        with gw.LocalCluster(workers) as cluster:
            results.append(cluster.for_each_worker(lambda job, p=prefetch: work(job, p)))
    assert results[0] == results[1]


def test_a_prefetched_batch_sees_a_later_write(job):
    model = small_model(job).eval()
    model[0].prefetch(FOUR)
    model[0].table.set([4], [7])
    assert model(FOUR).item() == 7


def test_a_batch_that_was_prefetched_in_inference_trains(job):
    model = small_model(job)
    with torch.inference_mode():
        model[0].prefetch(FOUR)
    model(FOUR).backward()
    job.step()
    assert row(model) == -0.1


class Model(nn.Module):
    """It takes ids from a batch whole, as a column, and as a list of slices."""

    def __init__(self, job):
        super().__init__()
        a, b = (job.sparse_table(x, 2, optimizer=gw.SGD(lr=0.1), init=gw.Normal()) for x in "ab")
        self.single, self.bags = gwt.Embedding(a), gwt.EmbeddingBagCollection({"x": a, "y": b})

    def forward(self, batch):
        ids = batch["ids"]
        rows = self.bags({"x": ids[:, :2], "y": ids[:, 2]}).values().sum(1, keepdim=True)
        rows = rows + self.single(batch["user"]) + self.single(ids[:, 0])
        return nn.functional.dropout(rows, 0.3).sin().sum()


class Drawn(Dataset):
    def __len__(self):
        return 42

    def __getitem__(self, index):
        return {"ids": torch.randint(9, (3,)), "user": index % 5, "name": "text"}


def in_one_buffer(job):
    batch = {"ids": torch.zeros(4, 3).long(), "user": torch.zeros(4).long()}
    for _ in range(10):
        batch["ids"].random_(9)
        batch["user"].fill_(job.steps)
        yield batch


LOADERS = {
    "list": lambda job: list(DataLoader(Drawn(), 4)),
    "in this process": lambda job: DataLoader(Drawn(), 4, shuffle=True),
    "with processes": lambda job: DataLoader(Drawn(), 4, shuffle=True, num_workers=1),
    "with processes that share the loop's random numbers": lambda job: DataLoader(
        Drawn(), 4, shuffle=True, num_workers=1, generator=torch.default_generator
    ),
    "generator": in_one_buffer,
}


@pytest.mark.parametrize("kind", LOADERS)
def test_a_wrapped_loader_gives_the_same_bits_and_leaves_forward_nothing_to_ask(pulls, kind):
    def train(wrap):
        torch.manual_seed(0)
        with gw.local() as job:
            model, losses, asked = Model(job), [], []
            loader = wrap(LOADERS[kind](job), model)
            for stop in (3, None):
                for index, batch in enumerate(loader if kind != "generator" or stop else ()):
                    before = pulls[job]
                    losses.append(model(batch))
                    asked.append(pulls[job] > before)
                    losses[-1].backward()
                    if index % 3 != 1:
                        job.step()
                    if index == stop:
                        break
            return [each.item() for each in losses], asked

    (plain, _), (wrapped, asked) = train(lambda loader, _: loader), train(gwt.prefetch)
    assert wrapped == plain
    # The first batch shows where the ids are, and the short last one has other views.
    assert asked[0]
    assert sum(asked) <= 2


def test_ids_that_are_computed_are_announced_by_a_function(job, pulls):
    model = small_model(job).eval()
    data = [torch.tensor([n]) for n in range(5)]
    loader = gwt.prefetch(data, model, lambda batch: {model[0]: batch * 7}, ahead=True)
    assert len(loader) == 5
    for batch in loader:
        before = pulls[job]
        model(batch * 7)
        assert pulls[job] == before
    with pytest.raises(gw.InvalidArgumentError, match="must return a dict"):
        next(iter(gwt.prefetch(data, model, lambda batch: batch)))


def test_a_loaders_failure_comes_in_its_turn(job):
    def failing():
        yield FOUR
        raise OSError

    batches = iter(gwt.prefetch(failing(), small_model(job), ahead=True))
    assert next(batches) is FOUR
    with pytest.raises(OSError, match=r"^$"):
        next(batches)


def test_a_tracked_loader_resumes_with_the_next_batch(job, tmp_path):
    class Counting:
        position = 0

        def __iter__(self):
            while True:
                self.position += 1
                yield torch.tensor([self.position])

        def state_dict(self):
            return {"position": self.position}

        def load_state_dict(self, state):
            self.position = state["position"]

    model = small_model(job)
    loader = gwt.prefetch(Counting(), model)
    job.track(loader=loader)
    for batch in loader:
        model(batch).backward()
        job.step()
        if batch == 3:
            job.save(tmp_path)
        if batch == 5:
            break
    job.restore(tmp_path)
    assert next(iter(loader)) == 4
