import pytest

from tests.test_benchmarks import output_of

pytestmark = pytest.mark.warm


def test_nothing_is_left_when_half_of_the_clients_hang_up():
    output = output_of("-m", "benchmarks.web", "--chats", "10", "--samples", "1")
    assert output.count("left after half hung up: nothing") == 2
    assert output.count("'objects of runs': 0, 'unfinished sessions': 0") == 2
