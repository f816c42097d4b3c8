import copy
from dataclasses import replace

import pytest
import torch

from ns_splat.training.course import Course, Stage
from ns_splat.training.recipe import CONTINUE
from tests.scenes import course_for, generated


def same(a, b):
    return all(torch.equal(x, y) for x, y in zip(a.parameters().values(), b.parameters().values(), strict=True))


def restored(course):
    again = Course(course.gaussians, course.targets, course.stages, 1, course.budget)
    again.load_state_dict(copy.deepcopy(course.state_dict()))
    return again


def staged(steps, shares):
    first = course_for(*generated())
    stages = [Stage(str(index), CONTINUE, share) for index, share in enumerate(shares)]
    return Course(first.gaussians, first.targets, stages, steps, first.budget)


def names_of_steps(course, count=None):
    return "".join((course.advance(), course.stage.name[0])[1] for _ in range(count or course.steps - course.step))


def test_on_the_cpu_a_seed_gives_one_result_whether_or_not_it_is_resumed():
    whole, interrupted = course_for(*generated(), steps=60), course_for(*generated(), steps=60)
    for _ in range(23):
        interrupted.advance()
    assert same(whole.run(), restored(interrupted).run())
    assert not same(whole.gaussians, course_for(*generated(), steps=60, seed=1).run())


def test_the_given_gaussians_are_not_changed():
    course = staged(3, [1])
    given, copied = course.gaussians, course.gaussians.map(torch.clone)
    assert not same(course.run(), copied)
    assert same(given, copied)


def test_stages_share_the_steps():
    assert names_of_steps(staged(8, [2, 1, 1])) == "00001122"


@pytest.mark.parametrize(("done", "total", "expected"), [(2, 14, "000011112222"), (5, 11, "112222"), (8, 11, "ccc")])
def test_a_new_total_stretches_what_remains(done, total, expected):
    course = staged(8, [2, 1, 1])
    names_of_steps(course, done)
    course = restored(course)
    course.reschedule(total)
    assert names_of_steps(restored(course)) == expected


def test_a_finished_course_can_be_extended_again_and_again():
    course = staged(2, [1])
    for total in (4, 7):
        course.run()
        course = restored(course)
        course.reschedule(total)
    assert names_of_steps(course) == "ccc"


def test_every_stage_is_prepared_even_if_it_gets_no_step():
    course, prepared = staged(2, [1] * 5), []
    course.stages = [
        replace(stage, prepare=lambda g, _: (prepared.append(1), g.map(torch.clone))[1]) for stage in course.stages
    ]
    course.run()
    assert len(prepared) == 5
