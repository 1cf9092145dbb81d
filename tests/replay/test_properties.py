"""Both HER buffers against a plain list, over random episode lengths, capacities and workers."""

import collections

import numpy as np
import pytest

from goalrl.replay import HERReplayBuffer, OnlineHERBuffer
from tests.replay.corridor import all_transitions, filled, reached, row

EPISODE_WIDTH = 1000
"""Row `t` of episode `e` is at position `e * EPISODE_WIDTH + t`."""


def play(generator, rounds):
    """Interleaved rows. Episodes crash, run out of time, or are cut off by a reset."""
    workers = generator.choice(10**6, generator.integers(1, 5), replace=False).tolist()
    playing, episodes = {}, 0
    for _ in range(rounds):
        worker = workers[generator.integers(len(workers))]
        if first := worker not in playing or generator.random() < 0.02:
            episodes += 1
            position = episodes * EPISODE_WIDTH
            playing[worker] = [position, position + generator.choice([1, 2, 5, 21, 50])]
        position, end = playing[worker]
        playing[worker][0] += 1
        if last := position == end:
            del playing[worker]
        yield (
            worker,
            position,
            row(position, first=first, last=last, terminal=last and generator.random() < 0.5),
        )


@pytest.mark.parametrize("seed", range(24))
def test_online_buffer(seed):
    generator = np.random.default_rng(seed)
    capacity, length = int(generator.choice([1, 3, 17, 64, 200])), int(generator.choice([2, 2, 4]))
    strategy = ["future", "final", "episode", "random"][seed % 4]
    settings = {"strategy": strategy, "prioritized": seed % 3 == 0, "focus": generator.choice([0, 0.5])}
    buffer = filled(OnlineHERBuffer, capacity=capacity, replay_k=2, terminal_fn=reached, **settings)
    buffer.set_window(length)
    live, newest, crashes = collections.deque(maxlen=capacity), {}, set()
    for number, (worker, position, added) in enumerate(play(generator, 600)):
        buffer.add(added, worker)
        if not added["is_first"]:
            live.append(position - 1)
        newest[position // EPISODE_WIDTH] = position
        crashes |= {position} if added["is_terminal"] else set()
        assert buffer.n_transitions_stored == len(live)
        if live and number % 47 == 0:
            assert set(buffer.sample(40 * len(live))["observation"][:, 0, 0]) == set(live)
            batch = buffer.sample(24)
            for window in range(24):
                check(
                    {key: column[window].ravel() for key, column in batch.items()},
                    strategy,
                    live,
                    newest,
                    crashes,
                )


def check(window, strategy, live, newest, crashes):
    start, goal = window["observation"][0], window["desired_goal"][0]
    end = newest[start // EPISODE_WIDTH]
    assert (window["desired_goal"] == goal).all()
    if goal != -9:
        assert goal - 1 in live
        in_episode = goal // EPISODE_WIDTH == start // EPISODE_WIDTH
        assert {"future": start < goal <= end, "final": goal == end, "episode": in_episode}.get(strategy, True)
    assert not window["is_last"][0]
    for step in range(1, len(window["reward"])):
        here = start + step
        terminal = here == goal or here in crashes
        assert (window["observation"][step], window["action"][step - 1]) == (here, here - 1)
        assert window["reward"][step] == (here == goal) - 1
        assert (window["is_terminal"][step], window["is_last"][step]) == (terminal, terminal or here == end)
        if window["is_last"][step]:
            assert window["is_last"][step:].all() and not window["reward"][step + 1 :].any()
            return


@pytest.mark.parametrize("seed", range(10))
def test_buffer_that_relabels_on_insertion(seed):
    generator = np.random.default_rng(seed)
    capacity, replay_k = [3, 40, 5000][seed % 3], int(generator.integers(3))
    buffer = filled(HERReplayBuffer, capacity=capacity, replay_k=replay_k, terminal_fn=reached)
    newest, crashes, made, open_steps = {}, set(), 0, collections.Counter()
    for number, (worker, position, added) in enumerate(play(generator, 400)):
        buffer.add(added, worker)
        made += not added["is_first"]
        open_steps[worker] += not added["is_first"]
        if added["is_first"] or added["is_last"]:
            made += replay_k * max(open_steps.pop(worker) - 1, 0)
        newest[position // EPISODE_WIDTH] = position
        crashes |= {position} if added["is_terminal"] else set()
        assert buffer.n_transitions_stored == min(made, capacity)
        if made and number % 47 == 0:
            stored = all_transitions(buffer)
            starts, goals = stored["observations"][:, 0], stored["observations"][:, 1]
            ends = np.array([newest[start // EPISODE_WIDTH] for start in starts])
            assert len(starts) == min(made, capacity)
            assert (stored["next_observations"] == np.stack([starts + 1, goals, starts + 1], axis=1)).all()
            assert ((goals == -9) | ((starts < goals) & (goals <= ends) & (starts + 1 < ends))).all()
            assert (stored["rewards"][:, 0] == (goals == starts + 1) - 1.0).all()
            assert (stored["terminals"][:, 0] == (goals == starts + 1) | np.isin(starts + 1, list(crashes))).all()


@pytest.mark.parametrize("seed", range(6))
def test_focus_draws_the_steps_up_to_the_last_move(seed):
    generator = np.random.default_rng(seed)
    buffer = filled(OnlineHERBuffer, capacity=60, replay_k=0, focus=1.0)
    live, last_move, achieved = collections.deque(maxlen=60), {}, {}
    for number, (worker, position, added) in enumerate(play(generator, 600)):
        moves = not added["is_first"] and generator.random() < 0.1
        achieved[worker] = 0 if added["is_first"] else achieved[worker] + (1 if moves else 0.001)
        buffer.add(added | {"achieved_goal": np.array([achieved[worker]], float)}, worker)
        live.extend([] if added["is_first"] else [position - 1])
        last_move |= {position // EPISODE_WIDTH: position} if moves else {}
        if live and number % 23 == 0:
            wanted = {start for start in live if start < last_move.get(start // EPISODE_WIDTH, 0)}
            assert set(buffer.sample(1500)["observation"][:, 0, 0]) == (wanted or set(live))
