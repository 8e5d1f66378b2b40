import copy
import threading

import pytest
import torch

from baselines_fl.config.job import Cohorts
from baselines_fl.engines import on_engine
from silo_core.errors import MethodError
from silo_core.seeds import generator
from tests.support import data, training, tweets
from tests.support.ray_cluster import ray_processes
from tests.support.training import trained

# These tests look for Ray's processes, so they must not run beside each other.
pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture
def federation(tmp_path):
    """With batches of 4, some users take one step and some take several."""
    return tweets.load(tweets.write(tmp_path / "a.csv", tweets.rows(10, lambda user: 1 + 2 * user)))


def trainer_for(federation, engine="local", **options):
    settings = {"rounds": 5, "cohort": 6, "batch_size": 4, "learning_rate": 0.5, **options}
    return training.trainer_for(federation, engine=engine, seed=3, **settings)


def plain_loop(trainer):
    """FedAvg as McMahan et al. state it: a copy of the model and an optimiser for each user."""
    federation, model = trainer.federation, copy.deepcopy(trainer.learner)
    for number in range(1, 6):
        states, sizes = [], []
        for user in Cohorts(federation, trainer.job.options, 3)(number):
            own, examples = copy.deepcopy(model), federation.train([user])
            optimiser = torch.optim.SGD(own.parameters(), trainer.job.learning_rate(number))
            order = generator(3, "batches", number, examples.users[0]).permutation(len(examples))
            for rows in torch.tensor(order).split(4):
                batch = examples.take(rows.tolist())
                targets = torch.tensor([label == "positive" for label in batch.labels]).long()
                optimiser.zero_grad()
                torch.nn.functional.cross_entropy(own.logits(batch), targets).backward()
                optimiser.step()
            states.append(own.state_dict())
            sizes.append(len(examples))
        model.load_state_dict(
            {key: sum(n * s[key] for n, s in zip(sizes, states, strict=True)) / sum(sizes) for key in states[0]}
        )
    return model.state_dict()


@pytest.mark.parametrize("engine", ["local", "ray"])
def test_each_engine_ends_where_a_plain_loop_does(federation, engine):
    if engine == "ray":
        pytest.importorskip("ray")
    trainer, running = trainer_for(federation, engine), ray_processes()
    start, expected = copy.deepcopy(trainer.learner.weights()), plain_loop(trainer)
    assert 0 < sum(map(trainer.takes_one_step, range(10))) < 10
    # Starting Ray is slow, so secure aggregation with drop-outs trains in the same session.
    lossy = {"rounds": 2, "cohort": 10, "dropouts": 0.3, "hidden": 8}
    trainers = [trainer, trainer_for(federation, engine, secure=True, **lossy)]
    plain, secure = on_engine(trainer.job.context, lambda connect: [training.served(one, connect) for one in trainers])
    # Half of 1e-5 for each, so that the two engines are within 1e-5 of each other.
    torch.testing.assert_close(trainer.learner.named(plain.weights), dict(expected), atol=5e-6, rtol=0)
    torch.testing.assert_close(secure.weights, trained(trainer_for(federation, **lossy)).weights, atol=5e-7, rtol=0)
    assert secure.usage.dropouts > 0 and secure.usage.key_downloads.any()
    assert (expected["head.weight"] - start["head.weight"]).abs().max() > 1e-3
    assert ray_processes() <= running


def test_one_step_users_share_a_single_pass(federation):
    trainer, passes = trainer_for(federation, batch_size=32), []
    trainer.learner.lstm.register_forward_hook(lambda *call: passes.append(1))
    trained(trainer)
    assert len(passes) == 5


def test_a_cohort_above_the_population_takes_everyone(federation):
    cohorts = []
    trained(trainer_for(federation, cohort=500, rounds=1), lambda number, cohort, weights: cohorts.append(cohort))
    assert cohorts == [list(range(10))]


@pytest.mark.parametrize("batch_size", [1, 32])
def test_a_failing_user_stops_training_by_name_and_round(federation, batch_size):
    trainer = trainer_for(federation, cohort=10, batch_size=batch_size)
    sound = trainer.learner.losses
    trainer.learner.losses = lambda examples: sound(examples) * (torch.nan if "user04" in examples.users else 1)
    with pytest.raises(MethodError, match="user 'user04' failed in round 1: the update is not finite"):
        trained(trainer)


@pytest.mark.slow
def test_every_step_gives_the_same_on_ray(federation):
    pytest.importorskip("ray")
    steps = [
        {"epsilon": 5, "top_k": 0.1, "bits": 8, "dropouts": 0.2, "attack": "random-update", "strategy": "fedavgm"},
        {"strategy": "qfedavg", "client": "ditto", "attack": "model-replacement", "attackers": 0.3},
        {"strategy": "decentralised", "attack": "label-flip"},
    ]

    def results(engine):
        trainers = [trainer_for(federation, engine, rounds=2, cohort=4, hidden=4, **options) for options in steps]
        work = lambda connect: [training.served(trainer, connect, scored=range(8)) for trainer in trainers]  # noqa: E731
        return on_engine(trainers[0].job.context, work)

    on_ray = results("ray")
    for here, there in zip(results("local"), on_ray, strict=True):
        torch.testing.assert_close(here.weights, there.weights, atol=1e-4, rtol=0)
        assert here.usage.upload_bytes.tolist() == there.usage.upload_bytes.tolist()
        for user in range(10):
            torch.testing.assert_close(here.states.get(user), there.states.get(user), atol=1e-4, rtol=0)
    assert any(on_ray[1].states.get(user) for user in range(8))


def test_users_in_threads_end_exactly_where_one_thread_does(tmp_path):
    federation, threads, weights = (
        data.federation(data.picture_folder(tmp_path / "a", users=7)),
        torch.get_num_threads(),
        [],
    )
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            trainer, users = trainer_for(federation, model="cnn", batch_size=2, learning_rate=0.05), set()
            trainer.learner.layers.register_forward_hook(lambda *_, users=users: users.add(threading.get_ident()))
            weights.append(trained(trainer).weights)
            assert (len(users) > 1, torch.get_num_threads()) == (count > 1, count)
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*weights)
