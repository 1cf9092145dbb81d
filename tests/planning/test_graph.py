import copy

import numpy as np
import pytest

from goalrl.networks.stages import SubgoalPlanner
from goalrl.planning import graph as graphs
from goalrl.planning.atlas import NO_WAY, UNIT
from goalrl.planning.frontier import Scouts
from goalrl.planning.graph import Graph, nearest
from goalrl.planning.openness import straight_share
from goalrl.planning.scales import cell_radius, goals_are_far, usual_travel

U = [(0, 0), (1, 0), (2, 0), (3, 0), (3, 1), (3, 2), (2, 2), (1, 2), (0, 2)]


def walked(*episodes, radius=1.0, **options):
    graph = Graph(radius)
    for episode in episodes:
        graph.add(np.array(episode, float), np.arange(len(episode)) > 0, **options)
    return graph


def edge_costs(graph):
    return {(int(a), int(b)): cost for a, b, cost in zip(*graph.ends, graph.costs(), strict=True)}


class Guide:
    """The planner's stage, with its memory."""

    def __init__(self, graph):
        self.stage, self.memory = SubgoalPlanner(graph), {}

    def waypoints(self, achieved, desired):
        shown, self.memory = self.stage.step({"achieved_goal": achieved, "desired_goal": desired}, self.memory, None)
        return shown["desired_goal"]


def follow(guide, start, goal, steps, can_enter=lambda here, there: True):
    """Walks a cell at a time towards each waypoint."""
    trail = [np.array(start, float)]
    for _ in range(steps):
        gap = guide.waypoints(trail[-1][None], np.array([goal], float))[0] - trail[-1]
        moves = [trail[-1] + np.sign(gap) * axis for axis in np.eye(2)[np.argsort(-abs(gap))] if gap @ axis]
        trail.append(next((move for move in moves if can_enter(tuple(trail[-1]), tuple(move))), trail[-1]))
    return [tuple(point) for point in trail]


def test_edges_are_the_steps_taken_and_cost_less_the_more_often_they_were():
    graph = walked([(0, 0), (0.2, 0), (1, 0), (2, 0)], [(0, 0), (1, 0)], [(5, 5)])
    assert graph.points.tolist() == [[0, 0], [1, 0], [2, 0], [5, 5]]
    assert graph.visits.tolist() == [1, 2, 1, 0]
    assert edge_costs(graph) == {(0, 1): 1.5, (1, 0): 3, (1, 2): 2, (2, 1): 3}


def test_no_edge_joins_one_episode_to_the_next():
    graph = Graph(1)
    graph.add(np.array([[0.0], [1], [7], [8]]), np.array([False, True, False, True]))
    assert set(edge_costs(graph)) == {(0, 1), (1, 0), (2, 3), (3, 2)}


def test_failures_and_crashes_raise_costs():
    graph = walked([(0, 0), (1, 0), (2, 0)], crashed=np.array([False, False, True]))
    graph.fail(np.array([1, 99]))
    assert edge_costs(graph) == pytest.approx({(0, 1): 2 + 30 / 9, (1, 0): 3, (1, 2): 202, (2, 1): 3})


def test_a_full_graph_merges_its_landmarks_and_stays_connected(monkeypatch):
    monkeypatch.setattr(graphs, "MOST_LANDMARKS", 64)
    line = np.arange(3000)[:, None] / 10
    graph = walked(line[:500], line[499:])
    assert 32 < len(graph) <= 64 and graph.visits.sum() == 2999
    assert nearest(graph.points, line)[1].max() < 2 * graph.radius
    assert len(graph.atlas.path(0, len(graph) - 1)) == len(graph)


def test_coordinates_far_from_zero_keep_their_cells():
    assert len(walked(np.array(U) + 5e8)) == len(U)


def test_the_atlas_knows_the_cheapest_ways_in_both_directions_until_the_graph_changes():
    graph = walked([(0, 0), (1, 0), (2, 0)], [(5, 5)])
    atlas, first = graph.atlas, np.array(0)
    assert (atlas.costs_from(first) / UNIT)[:3].tolist() == [0, 2, 4]
    assert (atlas.costs_to(first) / UNIT)[:3].tolist() == [0, 3, 6]
    assert (atlas.path(2, 0), atlas.path(3, 0), atlas.cost(first, np.array(3))) == ([2, 1, 0], [3], np.float32(NO_WAY))
    graph.load(graph.save())
    assert graph.atlas is atlas and "atlas" not in vars(copy.deepcopy(graph))
    graph.load(walked(U).save())
    assert len(graph.atlas) == len(U)


def test_the_guide_leads_round_a_wall_and_then_shows_the_goal():
    guide, goal = Guide(walked(np.repeat(U, 3, axis=0))), np.array([[0.1, 2.1]])
    assert guide.waypoints(np.array([[0.0, 0]]), goal).tolist() == [[2, 0]]
    assert guide.waypoints(np.array([[2.0, 2]]), goal).tolist() == goal.tolist()


def test_only_the_next_landmark_is_shown_where_each_step_crosses_a_cell_or_the_policy_stalls():
    start, goal = np.zeros((1, 2)), np.array([[0.0, 2]])
    assert Guide(walked(U)).waypoints(start, goal).tolist() == [[1, 0]]
    guide = Guide(walked(np.repeat(U, 3, axis=0)))
    assert [guide.waypoints(start, goal)[0, 0] for _ in range(8)] == [2] * 6 + [1] * 2


def test_a_jump_begins_a_new_route():
    guide, goal = Guide(walked([(x, 0) for x in range(9)])), np.array([[8.0, 0]])
    waits = [(guide.waypoints(np.array([[x, 0.0]]), goal), guide.memory["waited"][0])[1] for x in (7, 6, 0)]
    assert waits == [1, 2, 1]


def test_a_scout_heads_for_the_least_visited_landmark_and_pushes_on_from_there():
    graph = walked(np.repeat([(x, 0) for x in range(6)], [99] * 5 + [1], axis=0))
    scouts, ends, generator = Scouts(graph, 100, can_aim=True), np.zeros((100, 2)), np.random.default_rng(0)
    for _ in range(24):
        gaps = scouts.lead(ends, np.full((100, 2), [5.0, 40]), np.zeros(100, bool), generator)[0] - ends
        ends = ends + 0.4 * gaps / np.linalg.norm(gaps, axis=1, keepdims=True)
    assert (nearest(graph.points, ends)[1] > 2).mean() >= 0.7 and np.median(ends, axis=0)[0] > 4


def test_a_scout_tells_of_an_edge_that_fails():
    graph = walked(np.repeat(U, [9] * 8 + [1], axis=0))
    scouts, generator = Scouts(graph, 1, can_aim=True), np.random.default_rng(0)
    for _ in range(graph.horizon + 1):
        graph.fail(scouts.lead(np.zeros((1, 2)), np.array([[0.0, 2]]), np.zeros(1, bool), generator)[1])
    assert graph.failures.tolist() == [1] + [0] * 15


def test_a_thin_wall_that_many_edges_cross_is_walked_round():
    graph = walked(*([(x, y) for y in range(8)] for x in range(4)), *([(x, y) for x in range(4)] for y in range(8)))
    trail = follow(Guide(graph), (0, 0), (3, 0), 150, lambda here, there: {here[0], there[0]} != {1, 2} or here[1] == 7)
    assert (1, 7) in trail and trail[-1] == (3, 0)


@pytest.mark.parametrize(("wall", "beyond", "share"), [(0, 0, 1), (0, 30, 0.5), (9, 0, 0)])
def test_space_is_open_as_far_as_the_graph_knows_straight_ways(wall, beyond, share):
    lines = [[(x, y) for y in range(12)] for x in range(12)]
    lines += [
        [(x, y) for x in part] for y in range(12) for part in ([range(12)] if y >= wall else [range(6), range(6, 12)])
    ]
    starts, goals = np.random.default_rng(0).uniform(0, 11, (2, 100, 2))
    goals[::2] += beyond
    assert straight_share(walked(*lines), starts, goals) == share


def test_an_edge_that_fails_is_left_for_a_longer_way_and_the_graph_is_unchanged():
    graph = walked(U, [(0, 0), (0, 1), (0, 2)])
    before, guide = graph.costs(), Guide(graph)
    assert follow(guide, (0, 0), (0, 2), 40, lambda here, there: there in U)[-1] == (0, 2)
    assert guide.memory["setbacks"].any() and (graph.costs() == before).all()


def test_a_goal_off_the_graph_is_tried_from_the_nearest_landmark_and_then_from_others():
    door = [(4, 0), (5, 0), (5, 1), (5, 2), (5, 3), (5, 4), (4, 4), (3, 4)]
    assert follow(Guide(walked(U)), (0, 0), (0, 6), 14, lambda here, there: there in U or there[1] > 2)[-1] == (0, 6)
    trail = follow(Guide(walked(U, [(3, 0), *door[:6]])), (0, 0), (2, 4), 90, lambda _, to: to in [*U, *door, (2, 4)])
    assert trail.index((2, 2)) < trail.index((5, 4)) and trail[-1] == (2, 4)


def test_each_env_has_its_route_in_arrays_of_numbers_and_a_grown_graph_is_searched_again():
    guide = Guide(graph := walked(U))
    starts, goals = np.array([[0.0, 0], [3, 2]]), np.array([[0.0, 2], [0, 0]])
    assert guide.waypoints(starts, goals).tolist() == [[1, 0], [3, 1]]
    assert all(len(rows) == 2 and rows.dtype.kind in "bif" for rows in guide.memory.values())
    graph.add(np.array([[0.0, 0], [0, 1], [0, 2]]), np.arange(3) > 0)
    assert guide.waypoints(starts, goals)[0].tolist() == [0, 1]


def test_a_graph_comes_back_from_its_state():
    graph, other = walked(U, radius=0.5), Graph()
    other.load(graph.save())
    assert other.radius == 0.5 and edge_costs(other) == edge_costs(graph)


def test_the_radius_is_a_success_or_a_share_of_the_extent_and_at_least_a_step():
    line, follows = np.arange(1001)[:, None] / 10, np.arange(1001) > 0
    assert [cell_radius(line, follows, given) for given in (None, 3.0)] == [2, 3]
    assert cell_radius(line[:11], follows[:11], 0.01) == pytest.approx(0.1)


@pytest.mark.parametrize(("step", "moving", "is_far"), [(0.02, 1, True), (0.5, 1, False), (0.1, 0.003, False)])
def test_goals_are_far_if_chance_moves_towards_them_but_slowly(step, moving, is_far):
    generator = np.random.default_rng(0)
    moves = generator.normal(0, step, (5, 200, 2)) * (generator.random((5, 200, 1)) < moving)
    points = moves.cumsum(axis=1).reshape(-1, 2)
    travel = usual_travel(points, np.arange(1000) % 200 > 0)
    assert goals_are_far(travel, points[::200], np.full((5, 2), 2.0)) is is_far


def test_goals_are_far_though_some_of_a_short_warm_up_lie_near_by_chance():
    assert goals_are_far([0.5, 1], np.zeros((2, 1)), np.array([[0.1], [1.5]]))
